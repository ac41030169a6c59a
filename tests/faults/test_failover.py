"""A master that dies, or is replaced and goes on answering, and replicas that go missing."""

import asyncio
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import pytest

from stepwell import AsyncClient, Context, Hooks, Message, StepwellError, define_tool
from stepwell_broker import faults
from stepwell_broker.commit.commits import commit
from stepwell_broker.leases.holder import Leases
from stepwell_broker.leases.lease import PutBack
from stepwell_broker.redis.store import Store
from stepwell_broker.runs.records import read_run
from stepwell_shared.machine import facts as f
from stepwell_shared.machine.state import Call, Rules
from stepwell_shared.settings import DEFAULT_QUEUE, Settings, Timing
from stepwell_workers.steps.slots import Slot, Slots
from tests.broker.leases.test_keeping import ask_for
from tests.cli.project.test_doctor import findings, says
from tests.support.agents import agent, call, plan
from tests.support.fleet import QUICK
from tests.support.keyspace import Keyspace
from tests.support.ledger import hold, record
from tests.support.replicated_redis import SERVICE, ReplicatedRedis
from tests.support.waiting import PATIENCE, wait_for


@define_tool(effects="write", timeout=120)
def pay(ctx: Context) -> str:
    """Pay, and return when the test says so."""
    record("pay", ctx)
    hold("pay")
    return "paid"


@define_tool(effects="write", needs_approval=True)
def refund(ctx: Context) -> str:
    """Refund."""
    record("refund", ctx)
    return "refunded"


clerk = agent("clerk", tools=[pay, refund])
herald = agent("herald", hooks=Hooks(on_finish=lambda event, ctx: record("finished", ctx)))


@pytest.fixture(scope="module")
def shared_set(tmp_path_factory):
    with ReplicatedRedis(tmp_path_factory.mktemp("replicated")) as redis:
        yield redis


@pytest.fixture
def bare_set(tmp_path):
    with ReplicatedRedis(tmp_path, sentinels=0) as redis:
        yield redis


@contextmanager
def promoted(redis, replica):
    """As in a manual failover: the master takes writes, and its other replica acknowledges them."""
    master = redis.master
    replica.raw.replicaof("NO", "ONE")
    try:
        yield
    finally:
        replica.raw.replicaof("127.0.0.1", master.port)


def impatient(fleet):
    fleet.client._store.connections.retry_for = 0
    return fleet.client


def refused(action, *arguments, **options):
    with pytest.raises(StepwellError, match=r"UNAVAILABLE.*not safe from a failover"):
        action(*arguments, **options)


def test_a_master_that_one_replica_has_left_starts_no_write_and_tells_nothing(
    new_fleet, shared_set
):
    fleet = new_fleet(redis=shared_set)
    worker = fleet.start_worker()
    asking = fleet.submit("clerk", plan(call("refund")))
    [approval] = fleet.approvals(asking)
    fleet.release("pay")
    worker.freeze()
    paying, ending = fleet.submit("clerk", plan(call("pay"))), fleet.submit("herald")

    with promoted(shared_set, shared_set.replicas[0]):
        worker.thaw()
        client = impatient(fleet)
        wait_for(lambda: read_run(fleet.store, ending.id).ended, "the run to end")
        refused(ending.status)
        refused(client.submit, "clerk", "go")
        refused(client.approvals.approve, approval.id, actor="ana")
        with pytest.raises(TimeoutError):
            ending.result(timeout=0)
        for run in (paying, ending):
            wait_for(lambda run=run: is_put_off(fleet.store, run), "its step to be put off")
        assert fleet.ledger("pay") == fleet.ledger("finished") == []

    client._store.connections.retry_for = PATIENCE
    assert paying.result(PATIENCE).output == '["paid"]'
    assert [step.status for step in paying.inspect().steps if step.kind == "tool"] == ["ok"]
    fleet.wait_for_entries("finished", ending)
    client.approvals.approve(approval.id, actor="ana")
    assert asking.result(PATIENCE).output == '["refunded"]'
    assert len(list(client.runs.list())) == 3
    assert worker.log.count("are put off") == 1


def is_put_off(store, run):
    return any("replicas" in step.waits_for for step in read_run(store, run.id).steps.values())


def test_doctor_knows_a_sound_set_and_one_whose_writes_do_not_wait(shared_set, tmp_path):
    env = {"STEPWELL_REDIS_URL": shared_set.url}
    assert says(findings(tmp_path, "ok", env=env, status=1), "2 replicas", "replicated in")
    found = findings(tmp_path, "problem", env=env | {"STEPWELL_REPLICAS": "0"}, status=1)
    assert says(found, "no write waits")


def test_a_write_and_its_readers_outlast_a_silent_master_and_go_on_with_one_replica(
    new_fleet, shared_set
):
    """The last to use the set, which it leaves without its master."""
    shared_set.wait_until_whole()
    fleet = new_fleet(redis=shared_set)
    worker = fleet.start_worker()
    run = fleet.submit("clerk", plan(call("pay")))
    fleet.wait_for_entries("pay")

    async def result():
        async with AsyncClient(shared_set.url, namespace=fleet.namespace) as client:
            return await client.run(run.id).result(PATIENCE)

    # Were it not hung up on, this would outlast the test.
    blocked = fleet.store.connections.endpoint.connection()
    blocked.send_command("BLPOP", "nothing", 0)
    with ThreadPoolExecutor() as threads:
        readers = [threads.submit(run.result, PATIENCE), threads.submit(asyncio.run, result())]
        old = shared_set.master
        wait_for(lambda: [one["cmd"] for one in old.raw.client_list()].count("xread") == 2)
        old.freeze()
        fleet.release("pay")

        with pytest.raises(Exception, match="closed by server"):
            blocked.read_response(timeout=PATIENCE)
        assert [reader.result().output for reader in readers] == ['["paid"]'] * 2
    shared_set.sentinels.pop().process.kill()
    assert fleet.run("clerk", plan(call("pay"))).status == "succeeded"
    assert len(fleet.ledger("pay", run)) == 1
    assert worker.alive and "Traceback" not in worker.log


def test_the_one_sentinel_that_a_url_names_is_no_majority_of_three(tmp_path):
    """It is on the master's side of a partition, and the other two promote the far replica."""
    with ReplicatedRedis(tmp_path) as redis:
        (near, *far), replica = redis.sentinels, redis.replicas[0]
        url = re.sub(r",[^/]*", "", redis.url)
        found = findings(tmp_path, "problem", env={"STEPWELL_REDIS_URL": url}, status=1)
        assert says(found, "names 1 of the 3 Sentinels", "writes stop")
        for sentinel in far:
            sentinel.process.kill()
        redis.cut_off(replica)
        replica.raw.replicaof("NO", "ONE")
        wait_for(lambda: any(one["is_sdown"] for one in near.raw.sentinel_slaves(SERVICE)))

        with closing(Store(Settings(), url)) as store:
            refused(store.replicated(1).call, "SET", "a", 1)


def test_behind_one_address_a_missing_replica_is_waited_for_until_its_grace_is_over(bare_set):
    def store(grace):
        settings = Settings(replicas=2, timing=Timing(replica_grace=grace))
        return closing(Store(settings, bare_set.url))

    first, second = bare_set.replicas
    with store(grace=1) as one, store(grace=1) as other, store(grace=600) as strict:
        strict.replicated().call("SET", "a", 1)
        assert first.raw.get("a") == second.raw.get("a") == b"1"

        first.kill()
        refused(strict.replicated(0).call, "SET", "a", 2)
        one.replicated().call("SET", "a", 3)
        # Another process doesn't begin the grace again.
        other.replicated(0).call("SET", "a", 4)
        assert second.raw.get("a") == b"4"

        second.kill()
        refused(one.replicated(0).call, "GET", "a")


@pytest.fixture
def counted(new_fleet, bare_set, monkeypatch):
    """A fleet with no worker, whose test does the steps."""
    monkeypatch.setenv("STEPWELL_REPLICAS", "2")
    return new_fleet(redis=bare_set, timing=QUICK | {"lease": 0.5})


def claim_first_step(store, run):
    return Leases(store).claim(f"{run.id}:m1", "token", DEFAULT_QUEUE, 0)


OPENING = (f.Opened(Rules()), f.InputAccepted("go"))


def test_a_start_that_was_written_and_not_replicated_is_taken_back_for_nothing(
    counted, monkeypatch
):
    counted.client.budgets.set("acme", 100)
    run, replica = counted.submit("clerk", budgets=["acme"]), counted.redis.replicas[0]
    lease = claim_first_step(counted.store, run)

    def at_the_worst_moments(point, facts):
        if point == "committing" and isinstance(facts[-1], f.ModelStarted):
            replica.freeze()
        elif point == "committing" and isinstance(facts[-1], f.NotStarted):
            replica.thaw()

    monkeypatch.setattr(faults, "observers", [at_the_worst_moments])
    with pytest.raises(PutBack):
        lease.begin(*OPENING, f.ModelStarted("m1", "model", 60))

    step, budget = read_run(counted.store, run.id).steps["m1"], counted.client.budgets.get("acme")
    assert (step.started, step.lost_tries, step.failures) == (False, 0, 0)
    assert (budget.reserved_micros, budget.spent_micros) == (0, 0)
    assert [step.status for step in run.inspect().steps] == ["error"]


def test_a_call_whose_start_the_new_master_lacks_commits_over_nothing_else(counted):
    run, raw = counted.submit("clerk"), counted.redis.raw
    lease, key = claim_first_step(counted.store, run), counted.store.keys.run(run.id)
    claimed = raw.dump(key)
    lease.begin(*OPENING, f.ModelStarted("m1", "model"))
    # The new master has only the claim, and then takes as many commits as it lost.
    raw.restore(key, 0, claimed, replace=True)
    raw.delete(counted.store.keys.transcript(run.id), counted.store.keys.events(run.id))
    commit(counted.store, run.id, f.DeadlineDue())

    lease.finish(f.ModelReplied("m1", f.Bill()), f.Answered(Message("assistant", "done"), "done"))

    assert run.result(PATIENCE).output == "done"
    assert [message.content for message in run.inspect().messages] == ["go", "done"]


def lose_the_next_commit(raw, monkeypatch):
    """Return the keys that the new master will have, which are used up when it takes over."""
    started = {key: raw.dump(key) for key in raw.scan_iter()}

    def fail_over(point, facts):
        if point == "committed" and started:
            raw.flushdb()
            while started:
                key, value = started.popitem()
                raw.restore(key, 0, value)

    monkeypatch.setattr(faults, "observers", [fail_over])
    return started


def test_a_paid_call_s_result_that_the_new_master_lacks_is_committed_again(counted, monkeypatch):
    counted.client.budgets.set("acme", 100)
    run, raw = counted.submit("clerk", budgets=["acme"]), counted.redis.raw
    lease = claim_first_step(counted.store, run)
    lease.begin(*OPENING, f.ModelStarted("m1", "model", 60))
    started = lose_the_next_commit(raw, monkeypatch)
    lease.finish(f.ModelReplied("m1", f.Bill(7)), f.Answered(Message("assistant", "done"), "done"))

    assert not started and run.status() == "succeeded"
    assert counted.client.budgets.get("acme").spent_micros == 7


def test_a_step_that_only_the_old_master_granted_is_not_kept(counted, monkeypatch):
    counted.client.budgets.set("acme", 100)
    run, slots = counted.submit("clerk", budgets=["acme"]), Slots(Leases(counted.store))
    slots.queues, slots.count = [DEFAULT_QUEUE], 8
    lease = Slot(slots).claim(f"{run.id}:m1", DEFAULT_QUEUE, 0)
    lease.begin(*OPENING, f.ModelStarted("m1", "model", 60))
    lose_the_next_commit(counted.redis.raw, monkeypatch)
    kept = []
    faults.observers.insert(0, lambda point, facts: kept.append(lease.next))

    assert ask_for(lease, Call("pay")) is None

    assert [one.name for one in kept if one] == ["t1_1"]
    assert Keyspace(counted.store, counted.redis.raw).ready() == [f"{run.id}:t1_1"]
    assert read_run(counted.store, run.id).steps.keys() == {"t1_1"}


def test_a_submit_that_was_stored_and_failed_is_safe_to_repeat(counted, monkeypatch):
    client, replica = impatient(counted), counted.redis.replicas[0]
    # The replica goes between the check and the write.
    monkeypatch.setattr(client._store, "require_replicas", replica.freeze)
    refused(client.submit, "clerk", "keyless")
    for _ in range(2):
        refused(client.submit, "clerk", "keyed", idempotency_key="ticket-1")
    monkeypatch.setattr(client._store, "require_replicas", replica.thaw)
    client._store.connections.retry_for = PATIENCE

    again = client.submit("clerk", "keyed", idempotency_key="ticket-1")

    assert [(run.id == again.id, run.status) for run in client.runs.list()] == [
        (True, "queued"),
        (False, "cancelled"),
    ]
