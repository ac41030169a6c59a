"""The agents whose runs are frozen. Later releases must go on with those runs, so only add."""

import os

from stepwell import Context, Limits, Memory, define_tool
from stepwell.testing import scripted_model
from tests.support.agents import agent, obey
from tests.support.ledger import hold, record

FREEZING = "FREEZING"
# So that no timer in a frozen record falls due.
FOR_EVER = 90 * 365 * 86_400


def _act(kind, ctx):
    record(kind, ctx)
    if FREEZING in os.environ:
        hold("never")
    return f"{kind} done for {ctx.headers.get('tenant')}"


@define_tool(effects="write", needs_approval=True)
def refund(amount: int, ctx: Context) -> str:
    """Wait for a person."""
    return _act(f"refund of {amount}", ctx)


@define_tool(effects="write", max_call_cost_micros=100)
def ship(ctx: Context) -> str:
    """Be under way when the record is frozen."""
    return _act("ship", ctx)


@define_tool(effects="read")
def lookup(ctx: Context) -> str:
    """Be under way when the record is frozen."""
    return _act("lookup", ctx)


@define_tool(effects="none")
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


clerk = agent(
    "clerk",
    model=scripted_model([obey] * 30, cost_micros=10),
    tools=[refund, ship, lookup, add],
    agents=["clerk"],
    memory=Memory(scope="user"),
    limits=Limits(max_duration=FOR_EVER, approval_timeout=FOR_EVER, max_cost_micros=5000),
)
