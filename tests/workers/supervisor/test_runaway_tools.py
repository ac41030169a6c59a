"""Users' code can't take a worker down with it, and nobody has to restart one."""

import asyncio
import ctypes
import re
import signal
import sys
import time

import psutil
import pytest

from stepwell import Allow, Context, define_tool
from stepwell_broker.registry.fleet import live_workers
from tests.support.agents import agent, call, plan
from tests.support.fleet import QUICK, results_in
from tests.support.ledger import hold, record
from tests.support.waiting import PATIENCE, wait_for

LEASE = 2
# Long enough that whatever recovers a step, it is not the end of its lease.
ENDLESS_LEASE = QUICK | {"lease": 3600}
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs each thread's CPU time")


@define_tool(effects="read", timeout=60)
def crunch(ctx: Context) -> str:
    """Keep the GIL for two leases."""
    record("crunch", ctx)
    ctypes.PyDLL(None).sleep(2 * LEASE)
    return "crunched"


@define_tool(effects="read", timeout=0.5)
def search(ctx: Context) -> bool:
    """Keep the GIL for ever."""
    record("search", ctx)
    return bool(re.fullmatch("(a+)+b", "a" * 80))


@define_tool(effects="read", timeout=60)
def parse(ctx: Context) -> str:
    """Crash, as a C library may."""
    record("parse", ctx)
    return ctypes.string_at(0).decode()


@define_tool(effects="read", timeout=0.2)
async def block(ctx: Context) -> str:
    """Block the event loop for ever."""
    record("block", ctx)
    time.sleep(3600)


@define_tool(effects="read", timeout=0.2)
async def spin() -> str:
    """Compute for ever on another thread, which lets the rest run."""

    def compute():
        while True:
            pass

    await asyncio.to_thread(compute)


@define_tool(effects="write", timeout=120)
def pay(ctx: Context) -> str:
    """Pay, and return when the test says so."""
    record("pay", ctx)
    hold("pay")
    return "paid"


@define_tool(effects="write", timeout=1.5 * LEASE)
def ship(ctx: Context) -> str:
    """Return soon after the GIL is free again, which is later than the timeout."""
    record("ship", ctx)
    hold("ship")
    time.sleep(0.2)
    return "shipped"


@define_tool(effects="write", timeout=0.3)
async def wire(ctx: Context) -> str:
    """Pay at once."""
    record("wire", ctx)
    await asyncio.sleep(0)
    return "wired"


async def allow(value, ctx):
    return Allow()


clerk = agent("clerk", tools=[crunch, search, parse, block, spin, pay, ship, wire])
guarded = agent("guarded", input_guards=[allow])


def start(fleet, tool):
    run = fleet.submit("clerk", plan(call(tool)))
    fleet.wait_for_entries(tool, run)
    return run


def test_a_worker_that_is_busy_keeps_its_leases_and_its_neighbours_get_their_time_back(new_fleet):
    fleet = new_fleet(timing=QUICK | {"lease": LEASE}, by_command=True)
    worker = fleet.start_worker()
    dispatcher = fleet.spawn("stepwell", "dispatcher")
    wait_for(lambda: "Dispatching" in dispatcher.log, "the dispatcher")
    children, neighbour = worker.children, start(fleet, "ship")

    busy = start(fleet, "crunch")
    fleet.release("ship")
    wait_for(lambda: not live_workers(fleet.store) or busy.status() == "succeeded", "the end")

    assert [run.result(PATIENCE).status for run in (busy, neighbour)] == ["succeeded"] * 2
    assert len(fleet.ledger("crunch")) == len(fleet.ledger("ship")) == 1
    assert len(live_workers(fleet.store)) == 1
    assert worker.children == children


@on_linux
def test_a_stuck_interpreter_is_named_and_replaced_and_its_tool_gets_a_process(new_fleet):
    fleet = new_fleet(timing=ENDLESS_LEASE, by_command=True)
    worker = fleet.start_worker()
    neighbour = start(fleet, "pay")

    stuck = start(fleet, "search")

    assert stuck.result(PATIENCE).status == "succeeded"
    assert results_in(stuck) == ["It timed out after 0.5 s."]
    assert len(fleet.ledger("search")) == 2
    assert neighbour.result(PATIENCE).status == "outcome_unknown"
    assert len(fleet.ledger("pay")) == 1
    report = re.search(r"(?s)The worker is killed(.*?)of all its threads", worker.log)[1]
    assert f"The cause is tool 'search' in step {stuck.id}:t1_1." in report
    assert "in search" in report
    assert fleet.run("clerk", plan(call("search"))).status == "succeeded"
    assert worker.log.count("The worker is killed") == 1
    assert len(live_workers(fleet.store)) == 1
    assert worker.stop() == 0


@pytest.mark.parametrize(
    "command", [("stepwell", "worker"), ("celery", "-A", "stepwell.celery", "worker")], ids=" ".join
)
def test_a_crash_is_logged_and_can_not_hurt_neighbours_twice(new_fleet, command):
    fleet = new_fleet(timing=ENDLESS_LEASE, by_command=True)
    worker = fleet.spawn(*command)

    error = start(fleet, "parse").result(PATIENCE).error

    assert error.code == "TOOL_FAILED"
    assert "3 tries gave a result. In the last, its process ended (signal 11" in error.message
    assert len(fleet.ledger("parse")) == 3
    assert worker.log.count("The worker died (signal 11") == 1
    assert worker.log.count("in parse\n") == 3
    assert fleet.run("clerk").status == "succeeded"
    assert worker.stop() == 0


def test_a_blocked_loop_gets_its_worker_replaced_and_starts_no_late_write(new_fleet):
    fleet = new_fleet(timing=ENDLESS_LEASE, by_command=True)
    worker = fleet.spawn("celery", "-A", "stepwell.celery", "worker", "--pidfile", "worker.pid")
    fleet.wait_until_listed(worker)
    [first], neighbour = worker.children, start(fleet, "pay")

    blocker = start(fleet, "block")
    late, held_up = fleet.submit("clerk", plan(call("wire"))), fleet.submit("guarded")

    assert late.result(PATIENCE).output == '["wired"]'
    assert late.inspect().steps[1].status == "retrying"
    assert f"The cause is tool 'block' in step {blocker.id}:t1_1." in worker.log
    assert first in worker.children
    fleet.release("pay")
    assert neighbour.result(PATIENCE).status == "succeeded"
    wait_for(lambda: first not in worker.children, "the old worker to go")
    assert len(fleet.ledger("wire")) == 1
    assert held_up.result(PATIENCE).status == "succeeded"
    assert (fleet.folder / "worker.pid").read_text().strip() == str(worker.pid)


@on_linux
def test_a_tool_that_computes_on_after_its_timeout_gets_its_worker_replaced(new_fleet):
    fleet = new_fleet(by_command=True)
    worker = fleet.start_worker()
    [first] = worker.children

    assert fleet.run("clerk", plan(call("spin"))).output == '["It timed out after 0.2 s."]'

    wait_for(lambda: first not in worker.children, "the worker to be replaced")
    assert re.search(r"The cause is tool 'spin'.*\n.*\n.* in compute", worker.log)
    assert fleet.run("clerk").status == "succeeded"


def test_a_worker_does_not_outlive_its_supervisor(new_fleet):
    worker = new_fleet(by_command=True).start_worker()
    [child] = worker.children

    worker.process.kill()

    wait_for(lambda: has_ended(child), "the worker to end")


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_second_ctrl_c_abandons_the_steps_under_way(new_fleet):
    fleet = new_fleet(timing=ENDLESS_LEASE, by_command=True)
    worker = fleet.start_worker()
    run = start(fleet, "pay")

    worker.process.send_signal(signal.SIGINT)
    wait_for(lambda: not live_workers(fleet.store), "the worker to withdraw")
    assert worker.alive
    worker.process.send_signal(signal.SIGINT)

    assert worker.process.wait(PATIENCE) == 130
    fleet.spawn("stepwell", "dispatcher")
    assert run.result(PATIENCE).status == "outcome_unknown"


def test_sighup_replaces_a_worker_and_one_that_does_not_exit_is_killed_when_it_is_done(new_fleet):
    fleet = new_fleet(by_command=True)
    fleet.write("agents/_hangs.py", "import atexit, time; atexit.register(time.sleep, 3600)")
    worker = fleet.start_worker()
    [first], run = worker.children, start(fleet, "pay")

    worker.process.send_signal(signal.SIGHUP)
    wait_for(lambda: len(worker.children) == 2, "a successor")
    fleet.release("pay")

    assert run.result(PATIENCE).status == "succeeded"
    wait_for(lambda: first not in worker.children, "the old worker to go")
    assert "its steps are done, but it does not exit" in worker.log


def test_a_successor_that_can_not_start_is_tried_until_it_can(new_fleet):
    fleet = new_fleet(by_command=True)
    worker = fleet.start_worker()
    fleet.write("agents/broken.py", "import a_module_that_is_not_there")

    worker.children[0].kill()
    wait_for(lambda: worker.log.count("a_module_that_is_not_there") > 1, "two tries")
    (fleet.folder / "agents/broken.py").unlink()

    assert fleet.run("clerk").status == "succeeded"
