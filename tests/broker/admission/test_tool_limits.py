"""A tool's max_concurrency and calls_per_minute, across real workers."""

import asyncio
import time

import pytest

from stepwell import Context, Flow, Limits, define_tool, define_workflow
from tests.support import ledger
from tests.support.agents import agent, call, plan
from tests.support.fleet import QUICK
from tests.support.provider_agents import wait_until_waitlisted
from tests.support.waiting import PATIENCE, wait_for


def work(ctx: Context, until: str = "", asks: bool = False) -> str:
    """Work until told to stop."""
    ledger.record("began", ctx)
    if until:
        ledger.hold(until)
    ledger.record("ended", ctx)
    return "done"


def limited(name, **options):
    options = {"effects": "read", "max_concurrency": 1} | options
    return define_tool(work, name=name, **options)


@define_tool(effects="read", max_concurrency=3)
async def crowded(ctx: Context) -> str:
    """Say when it ran."""
    began = time.monotonic()
    await asyncio.sleep(0.005)
    ledger.record("span", ctx, began=began, ended=time.monotonic())
    return "done"


@define_tool(effects="read", max_concurrency=1, timeout=2)
async def dreamy(seconds: float) -> str:
    """Sleep."""
    await asyncio.sleep(seconds)
    return "done"


TOOLS = [
    dreamy,
    limited("single", needs_approval=lambda call: call.asks),
    limited("hasty", timeout=2),
    limited("apart", isolation="process"),
    limited("metered", max_concurrency=None, calls_per_minute=2),
]
clerk = agent("clerk", tools=TOOLS)
colleague = agent("colleague", tools=TOOLS)


@define_workflow(tools=[crowded])
async def crowd(flow: Flow, count: int) -> int:
    """Make many calls side by side."""
    return len(await asyncio.gather(*(flow.call(crowded) for _ in range(count))))


def hold_the_permit(fleet, tool, until):
    run = fleet.submit("clerk", plan(call(tool, until=until)))
    fleet.wait_for_entries("began", run)
    return run


def wait_behind(fleet, tool, **options):
    run = fleet.submit("colleague", plan(call(tool)), **options)
    wait_until_waitlisted(fleet, fleet.store.keys.tool_limit(tool))
    return run


def test_a_workflow_s_calls_never_pass_the_limit(fleet):
    run = fleet.submit("crowd", {"count": 120})
    assert run.result(PATIENCE).output == 120
    spans = [(one["began"], one["ended"]) for one in fleet.ledger("span", run)]
    assert len(spans) == 120
    assert max(sum(began <= at < ended for began, ended in spans) for at, _ in spans) <= 3


def test_waiting_calls_hold_no_worker_and_say_what_they_wait_for(fleet):
    hold_the_permit(fleet, "single", "crowd")
    more_than_the_fleets_slots = 40
    runs = fleet.client.submit_many(
        "colleague", [plan(call("single"))] * more_than_the_fleets_slots
    )
    wait_until_waitlisted(fleet, fleet.store.keys.tool_limit("single"), len(runs))
    assert fleet.run("clerk").status == "succeeded"
    report = runs[0].inspect()
    assert (report.status, [one.kind for one in report.waiting_for]) == ("waiting", ["capacity"])
    assert report.held_up_by == ["a permit under the limits of tool 'single' (max_concurrency=1)"]
    fleet.release("crowd")
    assert {run.result(PATIENCE).output for run in runs} == {'["done"]'}


def test_a_call_that_waits_for_approval_holds_no_permit_and_is_asked_about_once(fleet):
    run = fleet.submit("clerk", plan(call("single", asks=True)))
    [approval] = fleet.approvals(run)
    hold_the_permit(fleet, "single", "approved")
    fleet.client.approvals.approve(approval.id, actor="ana")
    wait_until_waitlisted(fleet, fleet.store.keys.tool_limit("single"))
    fleet.release("approved")
    assert run.result(PATIENCE).output == '["done"]'


def test_the_minute_is_counted_and_a_run_that_waits_too_long_is_told_why(fleet):
    assert fleet.run("clerk", plan(call("metered"), call("metered"))).status == "succeeded"
    late = fleet.run("clerk", plan(call("metered")), limits=Limits(max_duration=2))
    assert late.error.code == "TIMEOUT"
    assert "tool 'metered' (calls_per_minute=2)" in late.error.message
    run = wait_behind(fleet, "metered")
    starts = fleet.store.keys.recent_calls(fleet.store.keys.tool_limit("metered"))
    [(oldest, at)] = fleet.redis.raw.zrange(starts, 0, 0, withscores=True)
    fleet.redis.raw.zadd(starts, {oldest: at - 60_000})
    assert run.result(PATIENCE).output == '["done"]'


def test_a_sync_tool_that_timed_out_keeps_its_permit_while_it_runs(fleet):
    overdue = hold_the_permit(fleet, "hasty", "overdue")
    assert "timed out" in overdue.result(PATIENCE).output
    run = wait_behind(fleet, "hasty")
    permits = fleet.store.keys.permits(fleet.store.keys.tool_limit("hasty"))

    def lasts_until():
        [(_, score)] = fleet.redis.raw.zrange(permits, 0, -1, withscores=True)
        return score

    unrenewed = lasts_until()
    wait_for(lambda: lasts_until() > unrenewed + 1000 * QUICK["lease"], "a lease to pass")
    assert not fleet.ledger("began", run)
    fleet.release("overdue")
    assert run.result(PATIENCE).output == '["done"]'


def test_an_async_tool_that_timed_out_gives_its_permit_back(fleet):
    outcome = fleet.run("clerk", plan(call("dreamy", seconds=999), call("dreamy", seconds=0)))
    assert outcome.output == '["It timed out after 2 s.", "done"]'


@pytest.mark.parametrize("tool", ["single", "apart"])
def test_a_cancelled_call_s_permit_is_free_once_its_code_has_stopped(fleet, tool):
    holder = hold_the_permit(fleet, tool, f"cancelled-{tool}")
    run = wait_behind(fleet, tool)
    holder.cancel()
    assert holder.result(PATIENCE).status == "cancelled"
    if tool == "single":
        assert not fleet.ledger("began", run)
        fleet.release("cancelled-single")
    assert run.result(PATIENCE).output == '["done"]'


def test_a_dead_worker_leaks_no_permit(fleet):
    overdue = hold_the_permit(fleet, "hasty", "never")
    overdue.result(PATIENCE)
    run = wait_behind(fleet, "hasty")
    fleet.worker(fleet.ledger("began", overdue)[0]["pid"]).kill()
    assert run.result(PATIENCE).output == '["done"]'
    fleet.start_workers()
