"""Crowds that wait for runs or follow them. SOAK=1 has the sizes that the docs give."""

import asyncio
import os
import resource
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import psutil
import pytest

from stepwell import AsyncClient, Client, StepwellError
from stepwell_broker.per_process import PerProcess
from stepwell_broker.runs import events
from stepwell_broker.runs.following import readers
from tests.faults.links import Link
from tests.faults.test_redis_access import least_rights
from tests.server.deployment import TOKENS, Api
from tests.support.agents import agent
from tests.support.redis_server import RedisServer, free_port
from tests.support.replicated_redis import ReplicatedRedis
from tests.support.waiting import PATIENCE, wait_for

SOAK = bool(os.environ.get("SOAK"))
MOST_CONNECTIONS = 20

echo = agent("echo", [lambda request: request.messages[-1].content], stream=True)


@pytest.fixture
def server(tmp_path):
    with RedisServer(tmp_path) as server:
        yield server


@pytest.fixture
def crowded(monkeypatch):
    """Every reader shares the watcher, as all but a process's first few do."""
    monkeypatch.setattr(readers, "MOST_BLOCKED", 0)
    monkeypatch.setattr(readers, "_shared", PerProcess(readers._Shared))


def watched(fleet, raw=None):
    found = (raw or fleet.redis.raw).scan_iter(f"{fleet.namespace}:*:watchers", count=10_000)
    return len(set(found))


def named(server):
    """A URL whose connections `connections` counts."""
    return f"{server.url}?client_name=crowd"


def connections(server):
    return sum(one["name"] == "crowd" for one in server.raw.client_list())


def calls(server, *commands):
    stats = server.raw.info("commandstats")
    return sum(stats.get(f"cmdstat_{command}", {"calls": 0})["calls"] for command in commands)


def add_events(fleet, run, count):
    entry = events.event_entry("output.delta", {"text": "x"}, 1)
    fleet.store.pipeline([("XADD", fleet.store.keys.events(run.id), "0-*", "e", entry)] * count)


@contextmanager
def waiting(fleet, client, runs, raw=None):
    """Each run has a waiter and a follower, who must see it cancelled within the block."""
    with ThreadPoolExecutor(2 * len(runs)) as threads:
        handles = [client.run(run.id) for run in runs]
        waits = [threads.submit(run.result, PATIENCE) for run in handles]
        follows = [threads.submit(list, run.events(timeout=PATIENCE)) for run in handles]
        wait_for(lambda: watched(fleet, raw) == len(runs), "every run to be watched")
        yield
        assert {wait.result().status for wait in waits} == {"cancelled"}
        assert {tuple(one.type for one in each.result()) for each in follows} == {
            ("run.completed",)
        }


def test_a_crowd_of_waiters_shares_a_few_connections(new_fleet, server):
    fleet, count = new_fleet(redis=server), 10_000 if SOAK else 300
    runs = fleet.client.submit_many("echo", map(str, range(count)))
    client = AsyncClient(named(server), namespace=fleet.namespace)

    async def wait(run):
        await run.status()
        return await run.result()

    async def wait_for_all():
        async with client, asyncio.timeout(10 * PATIENCE if SOAK else PATIENCE):
            return await asyncio.gather(*(wait(client.run(run.id)) for run in runs))

    with ThreadPoolExecutor(1) as thread:
        outcomes, counts = thread.submit(asyncio.run, wait_for_all()), []

        def once(condition):
            return lambda: counts.append(connections(server)) or condition()

        wait_for(once(lambda: watched(fleet) >= count - readers.MOST_BLOCKED), "the watches")
        fleet.start_worker()
        wait_for(once(outcomes.done), "the outcomes", 10 * PATIENCE)
    assert [outcome.output for outcome in outcomes.result()] == [*map(str, range(count))]
    print(f"\n{count:,} waiters held at most {max(counts)} connections")
    assert max(counts) <= MOST_CONNECTIONS
    assert watched(fleet) == 0


def test_a_crowd_of_followers_costs_an_idle_server_little(new_fleet, server):
    fleet, count = new_fleet(redis=server, settings=TOKENS), 2000 if SOAK else 100
    runs = fleet.client.submit_many("echo", ["hi"] * count)
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    if SOAK:
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 8192), most_files))
    with Api(fleet, env={"STEPWELL_REDIS_URL": named(server)}) as api, ExitStack() as stack:
        streams = [
            stack.enter_context(api.raw_request(f"GET /v1/runs/{run.id}/events")) for run in runs
        ]
        wait_for(lambda: watched(fleet) >= count - readers.MOST_BLOCKED, "the watches")
        held = connections(server)
        assert 0 < held <= MOST_CONNECTIONS
        if SOAK:
            process = psutil.Process(api.process.pid)
            process.cpu_percent()
            time.sleep(60)
            used = process.cpu_percent()
            print(f"\n{count:,} followers took {used}% of a core, and {held} connections")
            assert used < 5
            assert all(
                stream.recv(4096, socket.MSG_PEEK).count(b": ping") >= 3 for stream in streams
            )
        for run, stream in zip(runs, streams, strict=True):
            run.cancel()
            with stream.makefile("rb") as lines:
                assert b"event: run.completed\n" in lines


@pytest.mark.usefixtures("crowded")
class TestSharedWaits:
    def test_threads_with_a_client_each_share_them_too_and_nothing_polls(
        self, new_fleet, server, monkeypatch
    ):
        monkeypatch.setattr(events, "LONGEST_BLOCK", 0.05)
        fleet = new_fleet(redis=server)
        runs = fleet.client.submit_many("echo", ["hi"] * 50)

        def wait(run):
            with Client(named(server), namespace=fleet.namespace) as client:
                return client.run(run.id).result(PATIENCE).status

        with ThreadPoolExecutor(len(runs)) as threads:
            statuses = threads.map(wait, runs)
            wait_for(lambda: watched(fleet) == len(runs), "the watches")
            asked, blocks = calls(server, "hmget", "exists"), calls(server, "xread")
            wait_for(lambda: calls(server, "xread") > blocks + 5, "the listener to come up")
            assert calls(server, "hmget", "exists") == asked
            assert connections(server) <= 3
            for run in runs:
                run.cancel()
            assert set(statuses) == {"cancelled"}

    def test_streamed_text_reaches_every_follower_whole_under_the_least_rights(
        self, new_fleet, server
    ):
        server.url = least_rights(server)
        fleet = new_fleet(redis=server, namespace="stepwell")
        runs = fleet.client.submit_many("echo", [f"{n} " * 500 for n in range(10)])
        with ThreadPoolExecutor(30) as threads:
            seen = threads.map(lambda run: list(run.events(timeout=PATIENCE)), runs * 3)
            wait_for(lambda: watched(fleet) == len(runs), "the watches")
            fleet.start_worker()
            for run, happened in zip(runs * 3, seen, strict=True):
                assert [event.number for event in happened] == [*range(1, len(happened) + 1)]
                assert "".join(one.data.get("text", "") for one in happened) == run.result(0).output
        assert {entry["object"] for entry in server.raw.acl_log(100)} <= {"client|setinfo"}

    def test_a_follower_that_stalls_holds_up_nobody_and_is_sent_nothing(self, new_fleet, server):
        fleet = new_fleet(redis=server)
        run = fleet.submit("echo")
        add_events(fleet, run, 5000)
        slow = run.events(timeout=PATIENCE)
        assert next(slow).number == 1
        run.cancel()
        assert len(list(run.events(timeout=PATIENCE))) == 5001
        reads = calls(server, "xread")
        assert [event.number for event in slow] == [*range(2, 5002)]
        assert calls(server, "xread") - reads >= 49, "its backlog had not stayed in Redis"

    def test_no_timeout_hides_an_outcome_a_missing_run_or_a_wrong_url(self, new_fleet):
        fleet = new_fleet()
        run = fleet.submit("echo")
        awaited = AsyncClient(fleet.redis.url, namespace=fleet.namespace).run(run.id)
        for result in (run.result, lambda timeout: asyncio.run(awaited.result(timeout))):
            for timeout in (0, 0.05):
                with pytest.raises(TimeoutError):
                    result(timeout)
        run.cancel()
        assert run.result(0) == run.result(1e300) == asyncio.run(awaited.result(0))
        with pytest.raises(StepwellError, match="NOT_FOUND"):
            fleet.client.run("run_" + "0" * 20).result()
        with pytest.raises(StepwellError, match="can't reach Redis"):
            Client(f"redis://127.0.0.1:{free_port()}").run(run.id).result()

    def test_news_that_a_dropped_connection_swallowed_is_not_lost(self, new_fleet, server):
        fleet = new_fleet(redis=server)
        runs = fleet.client.submit_many("echo", ["hi"] * 10)
        with (
            Link(server) as link,
            waiting(fleet, Client(link.url, namespace=fleet.namespace), runs),
        ):
            link.go_silent()
            for run in runs:
                run.cancel()
            server.raw.client_kill_filter(_type="normal")

    def test_a_restart_that_loses_the_watches_loses_no_waiter(self, new_fleet, server):
        fleet = new_fleet(redis=server)
        runs = fleet.client.submit_many("echo", ["hi"] * 10)
        with waiting(fleet, fleet.client, runs):
            server.raw.delete(*server.raw.keys("*:watchers"))
            server.restart()
            for run in runs:
                run.cancel()

    def test_a_failover_from_a_silent_master_loses_no_waiter(self, new_fleet, tmp_path):
        with ReplicatedRedis(tmp_path) as redis:
            fleet, old = new_fleet(redis=redis), redis.master
            runs = fleet.client.submit_many("echo", ["hi"] * 10)
            with waiting(fleet, fleet.client, runs, old.raw):
                old.freeze()
                fleet.client._store.connections.retry_for = PATIENCE
                for run in runs:
                    run.cancel()

    def test_a_waiter_learns_that_redis_was_emptied(self, new_fleet, server, monkeypatch):
        monkeypatch.setattr(events, "LONGEST_BLOCK", 0.05)
        fleet = new_fleet(redis=server)
        with ThreadPoolExecutor(1) as thread:
            wait = thread.submit(fleet.submit("echo").result, PATIENCE)
            wait_for(lambda: watched(fleet), "the watch")
            server.raw.flushall()
            assert wait.exception().code == "NOT_FOUND"

    def test_an_end_that_the_first_release_writes_is_noticed(self, new_fleet, server, monkeypatch):
        monkeypatch.setattr(events, "LONGEST_BLOCK", 0.05)
        fleet = new_fleet(redis=server)
        run, ended = fleet.client.submit_many("echo", ["hi"] * 2)
        ended.cancel()
        keys = fleet.store.keys
        server.raw.hset(keys.run(run.id), "v", 1)
        with waiting(fleet, fleet.client, [run]):
            ending = [("COPY", keys.events(ended.id), keys.events(run.id))]
            fleet.store.transaction([*ending, ("HSET", keys.run(run.id), "status", "cancelled")])
