"""Tools with isolation="process" behave as others do, and can be killed."""

import asyncio
import logging
import os
import re
import subprocess
import time
from datetime import date

import psutil
import pytest
from pydantic import BaseModel

from stepwell import Context, Limits, Rewrite, StepwellError, ToolError, define_tool
from tests.support.agents import agent, call, plan
from tests.support.fleet import results_in
from tests.support.ledger import hold, record
from tests.support.waiting import PATIENCE, wait_for
from tests.workers.supervisor.test_runaway_tools import has_ended

SETTINGS = "isolated_processes = 2"
TOKEN = "Tk0f9d8c7b6a5e4d3c"


def isolated(**options):
    return define_tool(**{"isolation": "process", "effects": "read"} | options)


class Invoice(BaseModel):
    due: date


@isolated(max_call_cost_micros=100)
async def postpone(invoice: Invoice, ctx: Context) -> Invoice:
    """Use all that a tool is given."""
    await asyncio.sleep(0)
    ctx.report_cost(7)
    logging.getLogger("shop").warning("For %s, with %s", ctx.user_id, ctx.headers.get("token"))
    return Invoice(due=invoice.due.replace(year=2031))


@isolated()
def fail(how: str, ctx: Context) -> int:
    """Go wrong."""
    if how == "refuse":
        raise ToolError("No such order.")
    if how == "exit":
        raise SystemExit(3)
    return "text" if how == "mistype" else int(ctx.headers["token"])


@isolated()
def whoami(ctx: Context) -> int:
    """Return when the test says so."""
    record("whoami", ctx)
    hold(ctx.user_id)
    return os.getpid()


def _search(ctx: Context) -> bool:
    """Start a program, and keep the GIL for ever."""
    record("search", ctx, processes=[os.getpid(), subprocess.Popen(["sleep", "600"]).pid])
    return bool(re.fullmatch("(a+)+b", "a" * 80))


search = isolated(name="search", timeout=2)(_search)
search_long = isolated(name="search_long", timeout=170)(_search)
search_and_pay = isolated(name="search_and_pay", timeout=2, effects="write")(_search)


@isolated(effects="write")
def crash(ctx: Context) -> str:
    """End the process."""
    record("crash", ctx)
    os._exit(9)


@isolated(effects="write", timeout=170)
def pay(ctx: Context) -> str:
    """Return once the run is cancelled."""
    record("pay", ctx, processes=[os.getpid()])
    while not ctx.cancelled:
        time.sleep(0.01)
    return "paid"


_earlier = []


@isolated(max_call_cost_micros=100)
def litter(ctx: Context) -> str:
    """Report a cost for the call before, and fork."""
    for earlier in _earlier:
        earlier.report_cost(777)
    _earlier.append(ctx)
    if (child := os.fork()) == 0:
        raise SystemExit
    os.waitpid(child, 0)
    return str(os.getpid())


def only_the_year(value, ctx):
    return Rewrite(Invoice(due=date(value.due.year, 1, 1)) if isinstance(value, Invoice) else value)


TOOLS = [postpone, fail, whoami, search, search_long, search_and_pay, crash, pay, litter]
clerk = agent("clerk", tools=TOOLS, limits=Limits(max_cost_micros=1000))
guarded = agent("guarded", tools=TOOLS, limits=clerk.limits, output_guards=[only_the_year])


def processes_of(fleet, kind, run):
    [entry] = fleet.wait_for_entries(kind, run)
    return [psutil.Process(pid) for pid in entry["processes"] if psutil.pid_exists(pid)]


def test_types_context_cost_and_log_cross_over_and_secrets_stay_out(fleet):
    asked = plan(call("postpone", due="2030-05-06"))

    outcome = fleet.run("clerk", asked, user_id="u1", headers={"token": TOKEN})

    assert (outcome.output, outcome.cost_micros) == (r'["{\"due\":\"2031-05-06\"}"]', 7)
    assert re.search(r":t1_1 For u1, with \[secret\]", fleet.logs)
    assert "2031-01-01" in fleet.run("guarded", asked).output


def test_what_goes_wrong_is_reported_as_from_a_thread(fleet):
    failures = [call("fail", how=how) for how in ("refuse", "raise", "mistype", "exit")]
    run = fleet.submit("clerk", plan(*failures), headers={"token": TOKEN})

    assert run.result(PATIENCE).status == "succeeded"
    refused, raised, mistyped, exited = results_in(run)
    assert refused == "No such order."
    assert raised == "ValueError: invalid literal for int() with base 10: '[secret]'"
    assert mistyped.startswith("The result is invalid: Input should be a valid integer")
    assert exited == "SystemExit: 3"
    assert any("in fail" in (step.traceback or "") for step in run.inspect().steps)
    assert TOKEN not in fleet.logs


def test_a_timeout_kills_the_call_and_what_it_started_and_says_where_it_was(fleet):
    workers = [worker.children for worker in fleet.workers]
    run = fleet.submit("clerk", plan(call("search")))
    processes = processes_of(fleet, "search", run)

    assert run.result(PATIENCE).output == '["It timed out after 2 s."]'
    wait_for(lambda: all(map(has_ended, processes)), "its processes to end")
    assert any("in _search" in (step.traceback or "") for step in run.inspect().steps)
    assert [worker.children for worker in fleet.workers] == workers


@pytest.mark.parametrize(("tool", "entry"), [("search_and_pay", "search"), ("crash", "crash")])
def test_a_write_that_is_killed_or_crashes_is_in_doubt_and_is_not_repeated(fleet, tool, entry):
    run = fleet.submit("clerk", plan(call(tool)))
    assert run.result(PATIENCE).status == "outcome_unknown"
    assert len(fleet.ledger(entry, run)) == 1


def test_a_cancel_kills_a_read_and_only_tells_a_write(fleet):
    read, write = (fleet.submit("clerk", plan(call(tool))) for tool in ("search_long", "pay"))
    processes = processes_of(fleet, "search", read)
    fleet.wait_for_entries("pay", write)

    read.cancel()
    write.cancel()

    wait_for(lambda: all(map(has_ended, processes)), "the read's processes to end")
    assert [run.result(PATIENCE).status for run in (read, write)] == ["cancelled"] * 2
    assert results_in(write) == ["paid"]


def test_calls_wait_for_a_full_pool_and_use_its_processes_again(new_fleet):
    fleet = new_fleet(settings=SETTINGS)
    worker = fleet.start_worker()
    run = fleet.submit("clerk", plan([call("whoami")] * 6), user_id="crowd")
    fleet.wait_for_entries("whoami", count=2)
    fleet.release("crowd")

    assert run.result(PATIENCE).status == "succeeded"
    pool = worker.children[0].children()
    assert set(results_in(run)) == {str(process.pid) for process in pool}
    assert len(pool) == 2

    pool += processes_of(fleet, "search", fleet.submit("clerk", plan(call("search_long"))))
    worker.kill()
    wait_for(lambda: all(map(has_ended, pool)), "the pool to end with its worker")


def test_what_a_call_leaves_behind_does_not_speak_for_the_next(new_fleet):
    fleet = new_fleet()
    fleet.start_worker()
    run = fleet.submit("clerk", plan(call("litter"), call("litter")))

    assert (run.result(PATIENCE).status, run.result().cost_micros) == ("succeeded", 200)
    first, second = results_in(run)
    assert first == second and first.isdigit()


def test_a_tool_that_no_process_can_load_is_never_run_in_the_worker(new_fleet):
    fleet = new_fleet()
    fleet.start_worker()
    fleet.write("agents/broken.py", "import a_module_that_is_not_there")

    outcome = fleet.run("clerk", plan(call("crash")), limits=Limits(max_duration=6))

    assert outcome.error.code == "TIMEOUT"
    assert "a_module_that_is_not_there" in outcome.error.message
    assert fleet.ledger("crash") == []


def test_an_unknown_isolation_is_refused():
    with pytest.raises(StepwellError, match=r"isolation.*'thread'.*'process'"):
        isolated(name="search", isolation="container")(_search)
