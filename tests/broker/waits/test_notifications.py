"""Calls that stay open after their tool returns, until a notification or a time settles them."""

from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime, timedelta
from secrets import token_hex
from typing import Literal

import pytest
from pydantic import BaseModel, field_validator

from stepwell import Block, Context, Limits, Receipt, Rewrite, StepwellError, Wait, define_tool
from stepwell_broker.waits.notifications import MOST_KEPT
from tests.support import ledger
from tests.support.agents import agent, call, plan
from tests.support.fleet import event_types, results_in
from tests.support.waiting import PATIENCE, awaited_by, wait_for


class Export(BaseModel):
    rows: int
    day: date = date(2027, 1, 1)

    @field_validator("rows")
    @classmethod
    def _is_even(cls, rows):
        if rows % 2:
            raise ValueError("rows come in pairs")
        return rows


OUTPUTS = {None: None, "model": Export, "list": list[Export | None], "literal": Literal["a", "b"]}


def _export(ctx: Context, topic: str, timeout: float | None = None, output: str | None = None):
    """Start an export."""
    ledger.record("export", ctx)
    return Wait(topic=topic, timeout=timeout, output=OUTPUTS[output])


export = define_tool(name="export", effects="write")(_export)
apart = define_tool(name="apart", effects="write", isolation="process")(_export)
approved = define_tool(name="approved", effects="write", needs_approval=True)(_export)


@define_tool(effects="read")
def sleep(seconds: float = 0, until: datetime | None = None) -> Wait | str:
    """Come back later."""
    return Wait(until=until) if until else Wait(seconds=seconds) if seconds else "awake"


@define_tool(effects="write")
def slow(ctx: Context, topic: str) -> Wait:
    """Take a while to start an export."""
    ledger.record("slow", ctx)
    ledger.hold(ctx.run_id)
    return Wait(topic=topic)


@define_tool(effects="read")
def by_header(ctx: Context) -> Wait:
    """Wait on a topic that has a secret in it."""
    return Wait(topic=f"job:{ctx.headers['token']}")


def censor(value, ctx):
    return Block("no") if value == "forbidden" else Rewrite(value.replace("secret", "..."))


TOOLS = [export, apart, approved, sleep, slow, by_header]
clerk = agent("clerk", tools=TOOLS)
strict = agent("strict", tools=TOOLS, on_tool_error="fail")
guarded = agent("guarded", tools=TOOLS, output_guards=[censor])
manager = agent("manager", agents=["clerk"])


@pytest.fixture
def topic():
    return f"export:{token_hex(4)}"


def parked(fleet, *calls, agent="clerk", **options):
    run = fleet.submit(agent, plan(*calls), **options)
    awaited_by(run)
    return run


def ended(run):
    assert run.result(PATIENCE).status == "succeeded"
    return results_in(run)


@pytest.mark.parametrize("tool", ["export", "apart"])
def test_a_notification_is_the_result_of_a_call_that_holds_no_step(fleet, topic, tool):
    run = parked(fleet, call(tool, topic=topic, timeout=3600))
    report = run.inspect()
    [awaited] = report.waiting_for
    assert (report.status, report.queues, report.pending_approvals) == ("waiting", (), [])
    assert (awaited.kind, awaited.subject) == ("notification", topic)
    assert awaited.until - report.steps[-1].started_at == timedelta(hours=1)
    [listed] = [one for one in fleet.client.runs.list(status="waiting") if one.id == run.id]
    assert listed.waiting_for == (awaited,)

    assert fleet.client.notify(topic, {"rows": 3}) == Receipt("delivered", run.id)

    assert ended(run) == ['{"rows":3}']
    assert len(fleet.ledger("export", run)) == 1
    steps = [(step.kind, step.status) for step in run.inspect().steps]
    assert steps == [("model", "ok"), ("tool", "ok"), ("wait", "ok"), ("model", "ok")]


def test_each_notification_settles_one_wait_and_the_oldest_first(fleet, topic):
    runs = [parked(fleet, call("export", topic=topic)) for _ in range(3)]

    assert [fleet.client.notify(topic, str(n)).run_id for n in range(2)] == [runs[0].id, runs[1].id]

    assert [ended(run) for run in runs[:2]] == [["0"], ["1"]]
    assert runs[2].status() == "waiting"


def test_early_notifications_are_kept_in_order_for_their_ttl(fleet, topic):
    def kept():
        return set(fleet.redis.raw.scan_iter(fleet.store.keys.notification("*"), 10_000))

    before = kept()
    assert fleet.client.notify(topic, "stale", ttl=0.001) == Receipt("kept")
    wait_for(lambda: kept() <= before)
    fleet.client.notify(topic, "first")
    fleet.client.notify(topic, "second")

    run = fleet.submit("clerk", plan(call("export", topic=topic), call("export", topic=topic)))

    assert ended(run) == ["first", "second"]


def test_notifications_that_race_their_waits_are_each_used_once(fleet, topic):
    with ThreadPoolExecutor(4) as threads:
        runs = fleet.client.submit_many("clerk", [plan(call("export", topic=topic))] * 40)
        list(threads.map(lambda number: fleet.client.notify(topic, number), range(40)))

    assert sorted(int(ended(run)[0]) for run in runs) == list(range(40))


def test_a_topic_keeps_only_so_many_and_the_expired_make_room(fleet, topic):
    fleet.client.notify(topic, "first")
    fleet.client.notify(topic, "brief", ttl=0.001)
    for _ in range(MOST_KEPT - 1):
        fleet.client.notify(topic)

    with pytest.raises(StepwellError, match=r"LIMIT_EXCEEDED: .* already keeps 1,000"):
        fleet.client.notify(topic)
    assert ended(fleet.submit("clerk", plan(call("export", topic=topic)))) == ["first"]


def test_a_repeated_key_notifies_once(fleet, topic):
    first, second = (parked(fleet, call("export", topic=topic)) for _ in range(2))
    fleet.client.notify(topic, {"a": 1, "b": 2}, "event-1")

    again = fleet.client.notify(topic, {"b": 2, "a": 1}, "event-1")

    assert again == Receipt("delivered", first.id, duplicate=True)
    with pytest.raises(StepwellError, match="CONFLICT"):
        fleet.client.notify(topic, "other", "event-1")
    assert second.status() == "waiting"
    assert fleet.client.notify(f"{topic}-2", "other", "event-1") == Receipt("kept")


@pytest.mark.parametrize(
    ("output", "wrong", "why", "right", "result"),
    [
        ("model", {"rows": 3}, "in pairs", {"rows": "4"}, '{"rows":4,"day":"2027-01-01"}'),
        ("list", [{"rows": 3}], "in pairs", [None], "[null]"),
        ("literal", "c", "is not one of", "b", "b"),
        (None, "x" * 2000, "max_output_bytes", "short", "short"),
    ],
    ids=["model", "list", "literal", "size"],
)
def test_data_that_does_not_fit_is_used_up_and_the_wait_keeps_its_place(
    fleet, topic, output, wrong, why, right, result
):
    waiting = call("export", topic=topic, output=output)
    run, later = (parked(fleet, waiting, limits=Limits(max_output_bytes=1000)) for _ in range(2))
    [before] = run.inspect().waiting_for

    fleet.client.notify(topic, wrong)

    step = wait_for(lambda: (last := run.inspect().steps[-1]).refusals and last)
    assert why in step.error and run.inspect().waiting_for == (before,)
    assert fleet.client.notify(topic, right).run_id == run.id
    assert ended(run) == [result]
    assert later.status() == "waiting"


def test_guards_see_what_settles_a_wait(fleet, topic):
    passed, blocked = (parked(fleet, call("export", topic=topic), agent="guarded") for _ in "ab")

    fleet.client.notify(topic, "a secret")
    fleet.client.notify(topic, "forbidden")

    assert ended(passed) == ["a ..."]
    assert blocked.result(PATIENCE).error.code == "GUARD_BLOCKED"
    assert "forbidden" not in repr(blocked.inspect())


def test_a_header_in_a_topic_still_matches_and_is_never_shown(fleet):
    token = token_hex(16)
    run = parked(fleet, call("by_header"), headers={"token": token})
    assert token not in repr(run.inspect())

    assert fleet.client.notify(f"job:{token}", f"done with {token}").run_id == run.id

    assert ended(run)[0].startswith("done with ")
    assert token not in repr((run.inspect(), list(run.events()), fleet.keys()))


def test_a_timeout_is_a_tool_error_that_says_not_to_repeat_the_write(fleet, topic):
    waiting = plan(call("export", topic=topic, timeout=0.05))
    run, failing = fleet.submit("clerk", waiting), fleet.submit("strict", waiting)

    [told] = ended(run)

    assert "No notification came in 0.05 s" in told and "don't repeat it" in told
    assert run.inspect().messages[2].is_error and run.inspect().steps[2].status == "expired"
    assert failing.result(PATIENCE).error.code == "TIMEOUT"
    assert fleet.client.notify(topic).status == "kept"


def test_sleeps_end_by_themselves_and_max_wait_bounds_every_wait(fleet, topic):
    soon = (datetime.now(UTC) + timedelta(seconds=0.1)).isoformat()
    sleeps = [call("sleep", seconds=0.05), call("sleep", until=soon), call("sleep")]
    past = call("sleep", until="2001-01-01T00:00:00+02:00")
    endless = [call("sleep", seconds=1e300), call("export", topic=topic)]

    results = ended(fleet.submit("clerk", plan([*sleeps, past])))
    cut = ended(fleet.submit("clerk", plan(*endless), limits=Limits(max_wait=0.05)))

    assert [one.split(".")[0] for one in results] == [
        *["The wait is over"] * 2,
        "awake",
        "The wait is over",
    ]
    assert all("0.05 s (Limits.max_wait)" in one for one in cut)


def test_a_wait_stops_the_clocks_of_its_run_and_of_those_above(fleet, topic):
    below = plan(call("export", topic=topic))
    run = fleet.submit("manager", plan(call("agent_clerk", prompt=below)))
    child = fleet.client.run(awaited_by(run)[0].id)
    awaited_by(child)
    timers = fleet.store.keys.timers

    wait_for(
        lambda: (
            fleet.redis.raw.zmscore(timers, [f"{run.id}:deadline", f"{child.id}:deadline"])
            == [None, None]
        )
    )

    fleet.client.notify(topic, "done")
    assert ended(run) == ['["done"]']


def test_a_cancel_ends_a_wait_with_no_doubt_and_uses_up_no_notification(fleet, topic):
    waiting = parked(fleet, call("export", topic=topic))
    working = fleet.submit("clerk", plan(call("slow", topic=topic)))
    fleet.wait_for_entries("slow", working)

    assert waiting.cancel() and working.cancel()
    assert fleet.client.notify(topic, "news").status == "kept"
    fleet.release(working.id)

    for run in (waiting, working):
        assert run.result(PATIENCE).status == "cancelled"
        assert "was carried out" in results_in(run)[0]
    assert event_types(waiting)[-2:] == ["wait.completed", "run.completed"]
    assert ended(fleet.submit("clerk", plan(call("export", topic=topic)))) == ["news"]


def test_the_model_hears_of_an_edit_when_the_wait_is_over(fleet, topic):
    run = fleet.submit("clerk", plan(call("approved", topic="wrong")))
    fleet.client.notify(topic, "done")

    fleet.client.approvals.approve(fleet.approvals(run)[0].id, actor="ana", input={"topic": topic})

    assert ended(run) == [f'[An approver changed the input to {{"topic":"{topic}"}}]\ndone']


def test_a_wait_outlives_every_worker_and_its_tool_is_not_run_again(new_fleet, topic):
    fleet = new_fleet()
    worker = fleet.start_worker()
    run = parked(fleet, call("export", topic=topic, output="model"))
    expired = parked(fleet, call("export", topic=f"{topic}-2", timeout=3))
    [awaited] = expired.inspect().waiting_for
    worker.kill()

    assert fleet.client.notify(topic, {"rows": 2}).run_id == run.id
    wait_for(lambda: datetime.now(UTC) > awaited.until)
    assert fleet.client.notify(f"{topic}-2").status == "kept"
    fleet.start_worker()

    assert ended(run) == ['{"rows":2,"day":"2027-01-01"}']
    assert "timed out" in ended(expired)[0]
    assert len(fleet.ledger("export")) == 2
    fleet.wait_until_at_rest()


def test_a_notification_in_time_counts_though_a_misfit_before_it_is_checked_late(new_fleet, topic):
    fleet = new_fleet()
    worker = fleet.start_worker()
    topics = [topic, f"{topic}-2"]
    waits = [call("export", topic=one, output="model", timeout=6) for one in topics]
    timely, late = (parked(fleet, one) for one in waits)
    [awaited] = late.inspect().waiting_for
    worker.kill()
    for one in topics:
        assert fleet.client.notify(one, {"rows": 3}).status == "delivered"
    fleet.client.notify(topics[0], {"rows": 2})
    wait_for(lambda: datetime.now(UTC) > awaited.until + timedelta(seconds=0.01))
    fleet.client.notify(topics[1], {"rows": 4})

    fleet.start_worker()

    assert ended(timely) == ['{"rows":2,"day":"2027-01-01"}']
    assert "timed out" in ended(late)[0]
    assert ended(fleet.submit("clerk", plan(call("export", topic=topics[1])))) == ['{"rows":4}']


def test_a_misfit_quotes_no_piece_of_a_header(fleet, topic):
    token = token_hex(150)
    run = parked(fleet, call("export", topic=topic, output="literal"), headers={"token": token})

    fleet.client.notify(topic, token)

    wait_for(lambda: run.inspect().steps[-1].refusals)
    assert token[-20:] not in repr(run.inspect())


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("",), "topic: give valid text"),
        (("t", float("nan")), "data: it holds NaN"),
        (("t", "x" * 2**20 + "x"), "over 1,048,576 bytes. Send less.$"),
        (("t", None, ""), "idempotency_key"),
        (("t", None, None, 0), "ttl: give a number"),
    ],
    ids=["topic", "nan", "size", "key", "ttl"],
)
def test_a_bad_notification_is_refused(fleet, arguments, words):
    with pytest.raises(StepwellError, match=words):
        fleet.client.notify(*arguments)
