"""What stays behind in Redis and in a worker. `make soak` runs the second test far longer."""

import asyncio
import os
import time

import pytest

from stepwell import Context, Hooks, Limits, Memory, StepwellError, define_tool
from stepwell.testing import scripted_model
from stepwell_broker.registry.fleet import count_runs
from tests.support.agents import agent, call, obey, plan
from tests.support.fleet import QUICK
from tests.support.waiting import PATIENCE, wait_for

ROUNDS, RUNS_IN_A_ROUND = (20, 1000) if os.environ.get("SOAK") else (8, 100)
SLOTS = 16
# One of each to a namespace, whatever has run in it.
PERMANENT = {"agents", "budgets", "budget:acme", "sequence", "tallies"}
PERMANENT |= {"dispatcher", "labelling", "lanes", "resend-marks"}


@define_tool(effects="write", needs_approval=True, max_call_cost_micros=1)
def refund() -> str:
    """Wait for a person."""
    return "refunded"


@define_tool(effects="write")
def crash() -> str:
    """Leave the call in doubt."""
    raise OSError("no route")


@define_tool(effects="read", timeout=0.02)
def overrun(ctx: Context) -> str:
    """Return long after the timeout."""
    wait_for(lambda: ctx.cancelled)
    time.sleep(0.2)
    return "x" * 100_000


@define_tool(effects="read", timeout=0.02)
async def hang() -> str:
    """Hold on to memory until cancelled."""
    held = "x" * 100_000 + str(time.time())
    await asyncio.sleep(3600)
    return held


clerk = agent(
    "clerk",
    model=scripted_model([obey] * 30, cost_micros=1),
    tools=[refund, crash],
    agents=["clerk"],
    stream=True,
    memory=Memory(ttl=0.5),
    limits=Limits(max_cost_micros=1000),
    hooks=Hooks(on_finish=lambda event, ctx: None, on_approval_requested=lambda event, ctx: None),
)
idler = agent("idler", tools=[overrun, hang])


def delegated(*batches):
    return plan([call("agent_clerk", prompt=plan(*batches))] * 2)


def stored(fleet):
    keys = fleet.keys() - PERMANENT
    return {key for key in keys if not key.startswith(("worker", "celery:_kombu"))}


def test_after_its_retention_a_tree_leaves_no_key_however_it_ended(new_fleet):
    fleet = new_fleet(settings="retention = 2")
    fleet.client.budgets.set("acme", 10_000)
    never_started = fleet.submit("clerk")
    never_started.cancel()
    fleet.start_worker()
    terms = {"budgets": ["acme"], "headers": {"a": "b"}}
    approved, cancelled, waiting = (
        fleet.submit(
            "clerk", delegated(call("refund")), session_id=key, idempotency_key=key, **terms
        )
        for key in "abc"
    )
    in_doubt = fleet.submit("clerk", delegated(call("crash")), **terms)
    assert in_doubt.result(PATIENCE).status == "outcome_unknown"
    for approval in fleet.approvals(approved, 2):
        fleet.client.approvals.approve(approval.id, actor="ana")
    assert approved.result(PATIENCE).status == "succeeded"
    fleet.approvals(cancelled, 2)
    cancelled.cancel()

    # A live tree is kept for however long it waits.
    pending = fleet.approvals(waiting, 2)
    wait_for(lambda: sum(count_runs(fleet.store).values()) == 3, "the ended trees to go")
    with pytest.raises(StepwellError, match="deleted after its retention"):
        approved.result(0)
    again = fleet.submit("clerk", "another input", idempotency_key="a")
    assert again.id != approved.id
    for approval in pending:
        fleet.client.approvals.reject(approval.id, actor="ana")
    assert waiting.result(PATIENCE).status == "succeeded"

    wait_for(lambda: not any(count_runs(fleet.store).values()), "the last tree to go")
    wait_for(lambda: not stored(fleet), f"these to go: {stored(fleet)}", 10)


def test_tools_that_time_out_cost_a_worker_no_memory_threads_or_files(new_fleet):
    fleet = new_fleet(timing=QUICK | {"lease": 10})
    worker, samples = fleet.start_worker(concurrency=SLOTS).children[0], []
    work = plan([call("overrun"), call("hang")])

    for done in range(1, ROUNDS + 1):
        for run in fleet.client.submit_many("idler", [work] * RUNS_IN_A_ROUND)[:1]:
            assert run.result(PATIENCE).output.count("timed out") == 2
        fleet.wait_until_at_rest()
        samples.append((worker.memory_info().rss / 2**20, worker.num_threads(), worker.num_fds()))
        print(done * RUNS_IN_A_ROUND, "runs: {:.1f} MiB, {} threads, {} files".format(*samples[-1]))

    # The first quarter warms the allocator up. After it come 600 runs or more, in which leaking a
    # result each would add 57 MiB, and a thread each 600.
    warm = samples[ROUNDS // 4 - 1]
    memory, threads, files = (last - first for first, last in zip(warm, samples[-1], strict=True))
    assert memory < 12
    assert threads < 100
    assert files < 2 * SLOTS
