"""How long each script and command holds Redis, at ten times the usual size or more.

This only measures: the tests beside each script hold it to its bound on work.
"""

import os
from contextlib import closing
from statistics import median

import pytest

from stepwell_broker.admission.money.budgets import list_budgets, set_budget
from stepwell_broker.commit.commits import commit, try_commit
from stepwell_broker.dispatcher.loop import Dispatcher
from stepwell_broker.history.wanted import WantedRuns
from stepwell_broker.leases.claims import Claims, Renewal, renew_leases
from stepwell_broker.redis.store import Store
from stepwell_broker.registry.counters import read_counters
from stepwell_broker.runs import events
from stepwell_broker.runs.lists.listing import list_runs
from stepwell_broker.runs.records import read_snapshot
from stepwell_broker.runs.reports import runs as reports
from stepwell_broker.sessions.managed import RedisSessions
from stepwell_broker.submit.submissions import submit
from stepwell_shared import ids
from stepwell_shared.definitions.limits import Bounds
from stepwell_shared.machine import facts as f
from stepwell_shared.machine.state import Call, Rules, RunSpec
from stepwell_shared.records.messages import Message, ToolCall
from stepwell_shared.records.outcomes import STATUSES
from stepwell_shared.settings import load_settings
from tests.support import bulk
from tests.support.keyspace import RUN, Keyspace
from tests.support.lua import SCRIPTS
from tests.support.redis_server import RedisServer

pytestmark = pytest.mark.skipif(not os.environ.get("SOAK"), reason="a measurement: `make soak`")

MB = 1_000_000
ROUNDS = 3
CANCEL = f.Halt("CANCELLED", "stop")
NAMES = {script.sha.encode(): script.name for script in SCRIPTS.values()}
TRIALS = {}


def trial(name, *arguments):
    """Register a generator, which seeds Redis, yields, and then does what is measured."""

    def register(function):
        TRIALS[name] = lambda space: function(space, *arguments)
        return function

    return register


def sweep(space):
    dispatcher = Dispatcher(space.store)
    while dispatcher.sweep():
        pass


@trial("purge 1 tree of 20,000 runs", 1, 20_000)
@trial("purge 200 trees of 111 runs", 200, 111)
@trial("purge 20,000 single runs", 20_000, 1)
def purge(space, trees, size):
    bulk.retired_trees(space, trees, size)
    yield
    sweep(space)
    assert not space.store.call("EXISTS", space.key("retained"))


@trial("1,000 lanes of 20 lost steps")
def lanes(space):
    bulk.lanes_of_lost_steps(space, 1000, 20)
    yield
    sweep(space)


@trial("100 waitlists of 300 waiters")
def waitlists(space):
    bulk.waitlists_with_room(space, 100, 300)
    yield
    sweep(space)


@trial("10,000 each of due leases, timers and idle sessions")
def overdue(space):
    indexes = ("leases", "timers", "idle-sessions")
    bulk.send(
        space, [("ZADD", key, 1, f"{run}:a b") for run in bulk.run_ids(10_000) for key in indexes]
    )
    yield
    sweep(space)


@trial("10,000 dead permits, 100,000 calls a minute ago")
def permits(space):
    commands = [("ZADD", "gate:openai:slots", 1, f"{run}:m1 t") for run in bulk.run_ids(10_000)]
    commands += [("ZADD", "gate:openai:starts", 1, run) for run in bulk.run_ids(100_000)]
    bulk.send(space, commands)
    yield
    permit = bulk.permit(space, max_concurrency=10_000, requests_per_minute=100_000)
    with permit:
        assert not permit.is_rate_limited()


@trial("claim, inspect, copy, read and delete 10,000 messages of 4 KB", 10_000, 4000)
@trial("claim, inspect, copy, read and delete 40 messages of 1 MB", 40, MB)
def transcript(space, count, size):
    bulk.long_turn(space, count, size)
    yield
    store, sessions = space.store, RedisSessions(space.store)
    Claims(store).claim(f"{RUN}:m1", "token", "stepwell", 1)
    reports.inspect(store, RUN)
    sessions.append(bulk.SESSION, RUN)
    commit(store, RUN, CANCEL)
    assert len(sessions.tail(bulk.SESSION, count, RUN)) == count
    assert sessions.delete(bulk.SESSION)


@trial("end the longest turn that a commit copies: 250 messages of 1 KB")
def end_turn(space):
    bulk.long_turn(space, 250, 1000)
    commit(space.store, RUN, f.ModelStarted("m1", "big"))
    yield
    commit(space.store, RUN, CANCEL)
    assert space.store.call("LLEN", space.key("session:clerk::s1:messages")) == 250


@trial("cancel the last of 100,000 queued turns")
def last_turn(space):
    bulk.long_turn(space, 0, 0)
    bulk.send(space, [("LPUSH", "session:clerk::s1:turns", run) for run in bulk.run_ids(100_000)])
    yield
    commit(space.store, RUN, CANCEL)


def open_a_batch(space, call, budgets=()):
    (run,) = submit(space.store, RunSpec("", "clerk", budgets=budgets), ['"go"'], {})
    steps = [ids.call_step(1, position) for position in range(1, 129)]
    asked = tuple(ToolCall(call.tool, {}, ids.call_id(run, step)) for step in steps)
    rules = Rules(bounds=Bounds(max_tool_calls=128, max_descendants=128, max_cost_micros=MB))
    for fact in (f.Opened(rules), f.InputAccepted("go"), f.ModelStarted("m1", "big")):
        commit(space.store, run, fact)
    batch = f.BatchVetted(Message("assistant", calls=asked), (f.VettedCall(call),) * 128)
    snapshot, _ = read_snapshot(space.store, run)
    try_commit(space.store, snapshot, [f.ModelReplied("m1", f.Bill()), batch])
    return run, steps


@trial("start and cancel 128 children")
def wide_tree(space):
    yield
    run, steps = open_a_batch(space, Call("agent_a", delegate="a", side_by_side=True))
    for step in steps:
        commit(space.store, run, f.Delegated(step, "go", {}, None))
    commit(space.store, run, CANCEL)
    assert reports.inspect(space.store, run).status == "cancelled"


@trial("start and cancel 128 paid calls on 3 budgets", 3)
@trial("start and cancel 128 paid calls on 16 budgets", 16)
def paid_calls(space, count):
    budgets = tuple(set_budget(space.store, f"b{n}", MB, "day").name for n in range(count))
    yield
    run, steps = open_a_batch(space, Call("look", side_by_side=True), budgets)
    for step in steps:
        commit(space.store, run, f.ToolStarted(step, "harmless", ceiling=10))
    assert commit(space.store, run, CANCEL).cost == 1280


@trial("commit a result of 1 MB", MB)
@trial("commit a result of 16 MB", 16 * MB)
def result(space, size):
    run, (step, *_) = open_a_batch(space, Call("look"))
    commit(space.store, run, f.ToolStarted(step, "harmless"))
    yield
    commit(space.store, run, f.CallReturned(step, "x" * size))


@trial("submit 10,000 runs of 100 bytes", 10_000, 100, 0)
@trial("submit 1,000 runs of 32 KB, with 16 KB of headers", 1000, 32_000, 16_000)
@trial("submit 40 runs of 1 MB", 40, MB, 0)
def submits(space, count, size, headers):
    yield
    inputs = [f'"{number:<{size}}"' for number in range(count)]
    submit(space.store, RunSpec("", "clerk"), inputs, {"a": "x" * headers} if headers else {})


def queue_for_tenants(space, tenants, batches):
    for number in range(tenants * batches):
        spec = RunSpec("", "clerk", tenant=f"t{number % tenants}", bulk=f"b{number}")
        submit(space.store, spec, ['"go"'] * (20_000 // tenants // batches), {})


@trial("feed 256 slots from a line of 10,000 tenants", 10_000, 1)
@trial("feed 256 slots from a line of 10 tenants with 1,000 batches each", 10, 1000)
def lines(space, tenants, batches):
    queue_for_tenants(space, tenants, batches)
    yield
    sweep(space)
    space.store.run(SCRIPTS["queue/feed"], 256, "stepwell")
    assert space.store.call("LLEN", space.key("celery:stepwell")) > 100


@trial("give a tenant with 20,000 queued runs a max_running, and take it away")
def seats(space):
    queue_for_tenants(space, 1, 10)
    yield
    space.seed({"tenant:t0": {"max_running": 1}})
    while space.store.call("EXISTS", space.key("backlog:stepwell")):
        space.take()
    space.store.call("HDEL", space.key("tenant:t0"), "max_running")
    space.store.call("ZADD", space.key("waitlists"), 1, space.key("tenant:t0"))
    sweep(space)
    assert space.store.call("ZCARD", space.key("backlog:stepwell")) > 19_000


@trial("renew 2,560 leases")
def renew(space):
    runs = bulk.run_ids(2560)
    bulk.send(space, [("HSET", f"run:{run}", "lease:m1", "t") for run in runs])
    yield
    renew_leases(space.store, [Renewal(f"{run}:m1", "t", space.key("gate:a")) for run in runs])


@trial("list 1,000 of 100,000 runs, and 1,000 budgets")
def lists(space):
    runs = enumerate(bulk.run_ids(100_000))
    bulk.send(space, [("ZADD", f"runs:{STATUSES[n % len(STATUSES)]}", n, run) for n, run in runs])
    for number in range(1000):
        set_budget(space.store, f"b{number}", 1, "day")
    yield
    list_runs(space.store, WantedRuns(), None, 1000)
    list_budgets(space.store, None, 1000)


@trial("read 100,000 counters, and a run's 100,000 events")
def counters(space):
    bulk.long_turn(space, 0, 0)
    delta = events.event_entry("output.delta", {"text": "x" * 500}, 1)
    commands = [("HSET", "tallies", f"ms tool clerk t{n}", n) for n in range(100_000)]
    bulk.send(space, commands + [("XADD", f"run:{RUN}:events", "0-*", "e", delta)] * 100_000)
    yield
    read_counters(space.store)
    reports.inspect(space.store, RUN)
    events.read(space.store, RUN, 0, 0)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    options = (
        "--appendonly",
        "no",
        "--slowlog-log-slower-than",
        "100",
        "--slowlog-max-len",
        "100000",
    )
    with RedisServer(tmp_path_factory.mktemp("redis"), *options) as server:
        for script in SCRIPTS.values():
            server.raw.script_load(script.source)
        yield server


def longest_commands(server, space, name):
    """Return the longest time in ms for each script or command of one round."""
    server.raw.flushall()
    steps = TRIALS[name](space)
    next(steps)
    server.raw.slowlog_reset()
    next(steps, None)
    longest = {}
    for entry in server.raw.slowlog_get(-1):
        command, subject, *_ = [*entry["command"].split(), b""]
        # With no address, it was a part of a script.
        if command == b"SLOWLOG" or entry["client_address"] in (b"", b"?:0"):
            continue
        what = NAMES[subject] if command == b"EVALSHA" else command.decode()
        longest[what] = max(longest.get(what, 0), entry["duration"] / 1000)
    return longest


@pytest.mark.parametrize("name", TRIALS)
def test_how_long_redis_is_held(server, tmp_path, name):
    with closing(Store(load_settings(tmp_path), server.url)) as store:
        space = Keyspace(store, server.raw)
        rounds = [longest_commands(server, space, name) for _ in range(ROUNDS)]
    times = {what: [one.get(what, 0) for one in rounds] for what in set().union(*rounds)}
    assert times
    ranked = sorted(times.items(), key=lambda pair: -median(pair[1]))
    shown = [f"{what} {median(ms):.1f} ({max(ms):.1f})" for what, ms in ranked[:5] if median(ms)]
    print(f"\n{name}: {', '.join(shown)} ms, as the median (and worst) of {ROUNDS} rounds' longest")
