"""Redis away for longer than a lease, full, behind a password, and over TLS."""

import os
import subprocess
import time

import pytest

from stepwell import Client, Context, StepwellError, define_tool
from tests.faults.links import Link
from tests.support.agents import agent, call, plan
from tests.support.keyspace import Keyspace
from tests.support.ledger import hold, record
from tests.support.redis_server import RedisServer, free_port
from tests.support.waiting import PATIENCE, wait_for

PASSWORD = "correct-horse"


@define_tool(effects="write", timeout=120)
def refund(ctx: Context) -> str:
    """Refund, and return when the test says so."""
    record("refund", ctx)
    hold("refund")
    return "refunded"


clerk = agent("clerk", tools=[refund])


def test_a_write_under_way_survives_an_outage_longer_than_its_lease(new_fleet, own_redis):
    fleet = new_fleet(redis=own_redis)
    workers = fleet.start_workers(2)
    run = fleet.submit("clerk", plan(call("refund")))
    fleet.wait_for_entries("refund")

    own_redis.kill()
    time.sleep(fleet.store.settings.timing.lease + 1)
    own_redis.start()
    assert fleet.run("clerk").status == "succeeded"
    fleet.release("refund")

    assert run.result(PATIENCE).status == "succeeded"
    assert len(fleet.ledger("refund")) == 1
    assert all(worker.alive for worker in workers)


def test_a_result_that_comes_during_an_outage_is_committed_after_it(new_fleet, own_redis):
    fleet = new_fleet(redis=own_redis)
    worker = fleet.start_worker()
    run = fleet.submit("clerk", plan(call("refund")))
    fleet.wait_for_entries("refund")

    own_redis.kill()
    fleet.release("refund")
    wait_for(lambda: "The dispatcher is waiting" in worker.log, "the worker to notice")
    own_redis.start()

    assert run.result(PATIENCE).output == '["refunded"]'


@pytest.mark.skipif(not os.environ.get("SOAK"), reason="waits out socket timeouts: `make soak`")
def test_a_worker_whose_connections_die_in_silence_makes_new_ones(new_fleet, redis_server):
    with Link(redis_server) as link:
        fleet = new_fleet()
        fleet.start_worker(env={"STEPWELL_REDIS_URL": link.url})
        assert fleet.run("clerk").status == "succeeded"

        link.go_silent()

        assert fleet.submit("clerk").result(40).status == "succeeded"


def test_steps_whose_messages_were_all_deleted_are_resent(new_fleet):
    fleet = new_fleet()
    runs = fleet.client.submit_many("clerk", ["go"] * 250)
    space = Keyspace(fleet.store, fleet.redis.raw)
    assert all(space.take() for _ in runs)

    fleet.start_worker()

    assert {run.result(PATIENCE).status for run in runs} == {"succeeded"}


def limit_memory(server, headroom):
    server.raw.config_set("maxmemory", server.raw.info("memory")["used_memory"] + headroom)


def test_a_filling_redis_refuses_whole_submits_and_finishes_those_it_took(new_fleet, own_redis):
    fleet, accepted = new_fleet(redis=own_redis), []
    limit_memory(own_redis, 1_500_000)

    with pytest.raises(StepwellError, match=r"out of memory.*maxmemory") as refusal:
        for _ in range(100):
            before = fleet.keys()
            accepted += fleet.client.submit_many("clerk", ["x" * 2000] * 20)

    assert refusal.value.code == "LIMIT_EXCEEDED"
    assert fleet.keys() == before
    assert len(list(fleet.client.runs.list())) == len(accepted) > 0
    # A finished run takes more than a queued one, so these go past maxmemory.
    fleet.start_worker()
    assert {run.result(PATIENCE).status for run in accepted} == {"succeeded"}


def test_past_maxmemory_a_new_worker_starts_and_accepted_runs_end(new_fleet, own_redis):
    fleet = new_fleet(redis=own_redis)
    fleet.release("refund")
    run = fleet.submit("clerk", plan(call("refund")))
    limit_memory(own_redis, -500_000)

    worker = fleet.start_worker()

    assert run.result(PATIENCE).status == run.inspect().status == "succeeded"
    with pytest.raises(StepwellError, match="out of memory"):
        fleet.submit("clerk")
    own_redis.raw.config_set("maxmemory", 0)
    assert fleet.run("clerk").status == "succeeded"
    wait_for(own_redis.raw.pubsub_numpat, "the worker to listen for remote control")
    assert worker.alive
    assert "Traceback" not in worker.log


def test_a_password_is_used_and_never_shown(new_fleet, tmp_path):
    with RedisServer(tmp_path, password=PASSWORD) as server:
        fleet = new_fleet(redis=server)
        fleet.start_worker()

        assert fleet.run("clerk").status == "succeeded"
        assert PASSWORD not in fleet.logs
        for url in (server.url.replace(PASSWORD, "wrong-horse"), server.url.replace(PASSWORD, "")):
            with Client(url) as client, pytest.raises(StepwellError, match="password") as refusal:
                client.submit("clerk", "go")
            assert "horse" not in str(refusal.value)


def certificate(folder, name):
    files = folder / f"{name}.crt", folder / f"{name}.key"
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
    subject = "-subj /CN=localhost -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(
        [*command.split(), *subject.split(), "-out", files[0], "-keyout", files[1]],
        check=True,
        capture_output=True,
    )
    return files


def test_over_tls_the_certificate_is_verified_and_a_restart_is_survived(new_fleet, tmp_path):
    (ours, key), (theirs, _), port = (
        certificate(tmp_path, "a"),
        certificate(tmp_path, "b"),
        free_port(),
    )
    tls = f"--tls-port {port} --tls-cert-file {ours} --tls-key-file {key} --tls-auth-clients no"
    with RedisServer(tmp_path, *tls.split(), password=PASSWORD) as server:
        place = f"rediss://:{PASSWORD}@127.0.0.1:{port}/0"
        server.url = f"{place}?ssl_ca_certs={ours}"
        fleet = new_fleet(redis=server)
        fleet.start_worker()
        fleet.release("refund")

        assert fleet.run("clerk", plan(call("refund"))).status == "succeeded"
        server.restart()
        assert fleet.run("clerk", plan(call("refund"))).status == "succeeded"
        for url in (place, f"{place}?ssl_ca_certs={theirs}"):
            with Client(url) as client, pytest.raises(StepwellError, match="certificate verify"):
                client.submit("clerk", "go")
