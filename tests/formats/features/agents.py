"""The agents of the frozen runs that use what came with format 2. Only add to them."""

import asyncio
import os

from pydantic import BaseModel

from stepwell import (
    Approvers,
    Compact,
    Context,
    File,
    Flow,
    Limits,
    Memory,
    Model,
    ModelError,
    Wait,
    ask_user,
    define_agent,
    define_tool,
    define_workflow,
)
from stepwell.testing import scripted_model
from tests.formats.agents import FOR_EVER, FREEZING, add, lookup, refund, ship
from tests.support.agents import agent, call, obey
from tests.support.ledger import hold, record

LIMITS = Limits(
    max_duration=FOR_EVER, approval_timeout=FOR_EVER, max_wait=FOR_EVER, max_cost_micros=5000
)


class Export(BaseModel):
    url: str


@define_tool(effects="write")
def export(job: str, ctx: Context) -> Wait:
    """Wait for a notification."""
    record("export", ctx)
    return Wait(topic=job, output=Export)


@define_tool(effects="none")
def nap() -> Wait:
    """Wait for a time."""
    return Wait(seconds=FOR_EVER // 2)


@define_tool(effects="write", approvers=Approvers(count=2, group="finance"))
def pay(amount: int, ctx: Context) -> str:
    """Wait for two people."""
    record("pay", ctx)
    return f"paid {amount}"


@define_tool(effects="write", max_call_cost_micros=100)
def stamp(ctx: Context) -> File:
    """Cost money, and give a file."""
    record("stamp", ctx)
    return File(b"Stamped.", "stamp.txt")


@define_tool(effects="read", max_concurrency=1, calls_per_minute=100, available=lambda ctx: True)
def geocode(ctx: Context) -> str:
    """Hold the only permit when the record is frozen."""
    record("geocode", ctx)
    if FREEZING in os.environ:
        hold("never")
    return "found"


desk = define_agent(
    name="desk",
    description="Obeys.",
    instructions=lambda ctx: f"Help {ctx.tenant}.",
    model=scripted_model([obey] * 30, cost_micros=10),
    tools=[add, ask_user, export, geocode, lookup, nap, pay, refund, ship, stamp],
    agents=["desk"],
    limits=LIMITS,
)
triage = agent("triage", [call("transfer_to_billing")], handoffs=["billing"], limits=LIMITS)
billing = agent(
    "billing",
    [call("ask_user", question="Which invoice?"), lambda request: request.messages[-1].content],
    tools=[ask_user],
    limits=LIMITS,
)


def summarize(request):
    return "Shorter still." if "In short." in repr(request.messages) else "In short."


forgetful = agent(
    "forgetful",
    [lambda request: request.messages[0].content[-80:]],
    memory=Memory(
        max_session_messages=4,
        compact=Compact(at_tokens=10_000, keep_turns=1, model=scripted_model([summarize])),
        ttl=FOR_EVER,
    ),
)
own_key = agent(
    "own_key", model=lambda ctx: Model("slow", auth="local", api_key="sk-acme"), limits=LIMITS
)
patient = agent(
    "patient", [ModelError("rate limit", "later.", retry_after=FOR_EVER // 2)], limits=LIMITS
)
unlucky = agent("unlucky", model="down", auth="local")


@define_workflow(tools=[add, refund, ship], agents=[desk], limits=LIMITS, on_doubt="ask")
async def orders(flow: Flow) -> list[str]:
    """Have finished calls, and one each under way, unapproved and waiting, under a timer."""
    total = await flow.call(add, a=flow.random.randint(1, 9), b=0)
    await flow.delegate(desk, f"Count to {total}.")
    await asyncio.sleep(0.01)
    async with asyncio.timeout(FOR_EVER // 2):
        return await asyncio.gather(
            flow.call(ship, ctx=flow.context),
            flow.call(refund, amount=5 if flow.changed("five") else 4, ctx=flow.context),
            flow.wait(Wait(topic="orders")),
        )
