"""What the workers serve. Every effect is reported to the world before it counts as made."""

import asyncio
import json
import os
import signal
import socket
import time
from contextlib import suppress
from contextvars import ContextVar
from pathlib import Path

from stepwell import (
    Approvers,
    Compact,
    Context,
    File,
    Flow,
    Memory,
    Model,
    ToolError,
    Wait,
    ask_user,
    define_tool,
    define_workflow,
)
from stepwell_broker import faults
from stepwell_broker.commit.script import COMMIT
from stepwell_broker.leases.lease import Lease
from stepwell_shared.machine.facts import ToolStarted
from stepwell_workers.steps.calls.attempts import InTheWorker
from stepwell_workers.telemetry.logs import current_step
from tests.chaos.hostile import HOSTILE_TOOLS
from tests.support.agents import agent
from tests.support.ledger import FOLDER, worker_pid

CEILING, FEE = 20, 7
WORLD_PORT, UNFENCED, AMBUSH = "CHAOS_WORLD_PORT", "CHAOS_UNFENCED", "ambush"
UNLIMITED, REFUNDS_AT_ONCE, STAMP = "CHAOS_UNLIMITED", 1, b", stamped"
# By step, when this worker last set out to record the start of a tool.
_starts = {}


def tell(kind, **data):
    with socket.create_connection(("127.0.0.1", int(os.environ[WORLD_PORT]))) as world:
        world.sendall(json.dumps({"kind": kind, **data}).encode() + b"\n")
        return world.recv(100).decode()


def act(kind, job, ctx):
    began = _starts[current_step.get()]
    said = {"key": ctx.idempotency_key, "tenant": ctx.tenant, "began": began}
    return tell(kind, job=job, run_id=ctx.run_id, **said)


@define_tool(effects="read", timeout=300)
def lookup(job: str) -> str:
    """Read something."""
    time.sleep(0.01)
    return job


@define_tool(effects="write", max_call_cost_micros=FEE, timeout=300)
def ship(job: str, ctx: Context) -> str:
    """Must never be repeated."""
    return act("ship", job, ctx)


@define_tool(
    effects="write",
    needs_approval=True,
    timeout=300,
    max_concurrency=None if os.environ.get(UNLIMITED) else REFUNDS_AT_ONCE,
)
def refund(job: str, ctx: Context) -> str:
    """Must never be repeated, nor done without approval."""
    return act("refund", job, ctx)


@define_tool(effects="write", idempotent=True, timeout=300)
def upsert(job: str, ctx: Context) -> str:
    """May be repeated, under one key."""
    return act("upsert", job, ctx)


@define_tool(effects="write", timeout=300)
def export(job: str, ctx: Context) -> Wait:
    """Must never be repeated, and is over only once the producer says so."""
    act("export", job, ctx)
    return Wait(topic=f"export:{job}", output=str)


@define_tool(effects="write", approvers=Approvers(count=2), timeout=300)
def wire(job: str, ctx: Context) -> str:
    """Must never be repeated, nor done on one vote."""
    return act("wire", job, ctx)


@define_tool(effects="none", timeout=300)
def nap(job: str) -> Wait:
    """Sleep a little."""
    return Wait(seconds=0.3)


@define_tool(effects="none", timeout=300)
def stamp(papers: File) -> File:
    """Make one file of another."""
    return File(papers.data + STAMP)


def _agent(name, more_tools=(), **options):
    first, second = (Model(id, auth="local", max_call_cost_micros=CEILING) for id in "ab")
    tools = [lookup, ship, refund, upsert, export, wire, nap, stamp, ask_user, *more_tools]
    return agent(name, model=first, fallbacks=[second], tools=tools, **options)


clerk = _agent("clerk")
vandal = _agent("vandal", HOSTILE_TOOLS.values())
manager = _agent("manager", agents=["clerk"])
greeter = _agent("greeter", handoffs=["clerk"])
_memory = Memory(max_session_messages=12, compact=Compact(at_tokens=100_000, keep_turns=1))
talker = _agent("talker", stream=True, memory=_memory)


@define_tool(effects="read", timeout=300)
def stumble(job: str, ctx: Context) -> str:
    """Fail, unless this run resumes the one that first made the call."""
    if ctx.run_id.removeprefix("run_") in ctx.call_id:
        raise ToolError("not this time")
    return job


@define_workflow(tools=[ship, refund, upsert, stumble], agents=[clerk])
async def procedure(job: str, budget: str, batches: list, flow: Flow) -> str:
    """Fail among writes that are queued, under way and done, here and in a child."""

    async def in_turn(*tools):
        for tool in tools:
            await flow.call(tool, job=job)

    async def late():
        await asyncio.sleep(flow.random.uniform(0, 0.5))
        await in_turn(stumble)

    below = json.dumps({"job": f"{job}.child", "budget": budget, "batches": batches})
    await asyncio.gather(
        in_turn(ship, refund), in_turn(upsert), flow.delegate(clerk, below), late()
    )
    return f"Finished {job}."


def _note_a_start(point, facts):
    if point == "committing" and isinstance(facts[-1], ToolStarted):
        _starts[current_step.get()] = time.time()


_is_spared = ContextVar("is_spared", default=False)


def _spring_ambush(point, facts):
    """Freeze at the worst moment: holding a write's lease, just before recording its start."""
    if point == "claimed" and os.environ.get(UNFENCED):
        # The workflow has failed by the thaw, which stops the write with no help from the fence.
        _is_spared.set(bool(facts.run.branch or facts.run.is_under_a_workflow))
    if (
        point == "committing"
        and not _is_spared.get()
        # With more facts, it is this very commit that would take the lease.
        and len(facts) == 1
        and isinstance(facts[0], ToolStarted)
        and facts[0].retry_safety == "write"
    ):
        with suppress(FileNotFoundError):
            Path(os.environ[FOLDER], AMBUSH).unlink()
            tell("ambushed", pid=worker_pid(), run_id=current_step.get().partition(":")[0])
            signal.raise_signal(signal.SIGSTOP)


def _take_down_the_fence():
    """Let a worker commit under a lease that it has lost. The product has no switch for that."""
    test = "held ~= proof"
    assert COMMIT.source.count(test) == 1
    COMMIT.source = COMMIT.source.replace(test, f"{test} and not string.find(fence, '^lease:')")
    # No script has this digest, so the source is sent each time.
    COMMIT.sha = "0" * 40
    # Or a thawed worker would often stop itself first, on a renewal's reply or by its clock.
    Lease.mark_lost = lambda lease: None
    InTheWorker._may_start = lambda attempt: True


if WORLD_PORT in os.environ:
    faults.observers += [_note_a_start, _spring_ambush]
    if os.environ.get(UNFENCED):
        _take_down_the_fence()
