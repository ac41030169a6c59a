"""A workflow that fails half way and is resumed, with its worker killed at every seam of both."""

import asyncio
import re

import pytest

from stepwell import Context, Flow, ToolError, define_tool, define_workflow
from tests.faults import tripwires
from tests.faults.links import LossyLink
from tests.support.agents import agent
from tests.support.fleet import Fleet
from tests.support.ledger import record
from tests.support.waiting import PATIENCE, wait_for

tripwires.install()

# Between these the engine can't know whether a payment was made.
IN_DOUBT = re.compile(r"payroll/t0_[13]/(called|committing/CallReturned|\w+ed/ToolStarted)")


@define_tool(effects="write")
def pay(ctx: Context, vendor: str) -> str:
    """Pay, but refuse the second vendor until the run is resumed."""
    if vendor == "second" and ctx.run_id.removeprefix("run_") in ctx.call_id:
        raise ToolError("the bank is closed")
    record("pay", ctx, harm=ctx.user_id, vendor=vendor)
    return vendor


reader = agent("reader", ["second"])


@define_workflow(tools=[pay], agents=[reader])
async def payroll(flow: Flow) -> list[str]:
    """Pay, read, pay and sleep."""
    first = await flow.call(pay, "first")
    second = await flow.call(pay, await flow.delegate(reader, "Who?"))
    await asyncio.sleep(0.01)
    return [first, second]


def play(fleet, harms, tend=lambda: None):
    """Return the line of runs for each harm: the first, and its resume if it failed."""

    def until_at_rest():
        wait_for(lambda: tend() or not fleet.busy_keys(), "every run to end", 2.5 * PATIENCE)

    lines = {harm: [fleet.submit("payroll", {}, user_id=harm)] for harm in harms}
    until_at_rest()
    for line in lines.values():
        line += [line[0].resume()] if line[0].status() == "failed" else []
    until_at_rest()
    return lines


def check(fleet, harm, line, in_doubt=False):
    paid = [entry["vendor"] for entry in fleet.ledger("pay") if entry["harm"] == harm]
    if in_doubt:
        assert line[-1].status() == "outcome_unknown" and len(set(paid)) == len(paid), harm
    else:
        assert line[-1].result(0).output == paid == ["first", "second"], harm


@pytest.fixture(scope="module")
def seams(redis_server, tmp_path_factory):
    """Those of the workflow's own steps and of its branches, in the first run and in its resume."""
    folder, module = tmp_path_factory.mktemp("fleet"), "tests.faults.test_workflow_seams"
    with Fleet(folder, redis_server, module) as fleet:
        fleet.start_worker()
        [(harm, line)] = play(fleet, ["count everywhere"]).items()
        check(fleet, harm, line)
        found = {entry["seam"] for entry in fleet.ledger("tripped")}
    assert found >= {
        "resumed-payroll/m1/committed/TakenOver",
        "payroll/flow/committed/FlowAdvanced",
    }
    return sorted(seam for seam in found if "payroll/" in seam)


def test_a_worker_killed_at_any_seam_makes_no_write_twice(new_fleet, seams):
    fleet = new_fleet()
    fleet.start_workers(4, concurrency=1)

    lines = play(fleet, [f"kill {seam}" for seam in seams], lambda: fleet.keep_up(4, concurrency=1))

    assert sorted(entry["seam"] for entry in fleet.ledger("tripped")) == seams
    for seam, (harm, line) in zip(seams, lines.items(), strict=True):
        check(fleet, harm, line, bool(IN_DOUBT.search(seam)))


def test_a_reply_that_is_lost_repeats_nothing(new_fleet, redis_server):
    with LossyLink(redis_server) as link:
        fleet = new_fleet(redis=link, timing={"lease": 10, "resend_grace": 0.1})
        fleet.start_worker()

        for harm, line in play(fleet, ["first", "second"]).items():
            check(fleet, harm, line)
            assert not [step for run in line for step in run.inspect().steps if step.late_result]
    assert link.lost["resume"] and link.lost["copy_history"]
