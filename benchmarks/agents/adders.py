"""The agents that the benchmark's Stepwell workers serve."""

import asyncio
from datetime import datetime

from benchmarks.workload import ADDEND, INSTRUCTIONS, PIPELINE_CALLS
from stepwell import Context, Flow, Limits, Wait, define_agent, define_tool, define_workflow


@define_tool(effects="none")
def add(a: int, b: int) -> int:
    """Add two whole numbers."""
    return a + b


@define_tool(effects="none", needs_approval=True)
def add_if_approved(a: int, b: int) -> int:
    """Add two whole numbers."""
    return a + b


@define_tool(effects="none")
def add_elsewhere(a: int, b: int) -> Wait:
    """Add two whole numbers."""
    return Wait(topic=f"sum:{a}")


@define_tool(effects="none")
def add_later(a: int, b: int, ctx: Context) -> Wait:
    """Add two whole numbers."""
    return Wait(until=datetime.fromisoformat(ctx.headers["due"]))


@define_tool(effects="none")
def add_at_length(a: int, b: int) -> str:
    """Add two whole numbers."""
    return str(a + b).ljust(100_000)


long_adder = define_agent(
    name="long-adder",
    description="Adds numbers, with results of 100 KB.",
    model="stand-in",
    auth="local",
    instructions=INSTRUCTIONS,
    tools=[add_at_length],
    limits=Limits(max_iterations=101, max_tool_calls=100, max_context_bytes=16 * 2**20),
)

adder = define_agent(
    name="adder",
    description="Adds numbers.",
    model="stand-in",
    auth="local",
    instructions=INSTRUCTIONS,
    tools=[add],
    limits=Limits(max_iterations=30),
)

approved_adder = define_agent(
    name="approved-adder",
    description="Adds numbers once a person agrees.",
    model="stand-in",
    auth="local",
    instructions=INSTRUCTIONS,
    tools=[add_if_approved],
)

notified_adder, sleeping_adder = (
    define_agent(
        name=name,
        description="Waits for its sum.",
        model="stand-in",
        auth="local",
        instructions=INSTRUCTIONS,
        tools=[tool],
    )
    for name, tool in (("notified-adder", add_elsewhere), ("sleeping-adder", add_later))
)


@define_workflow(tools=[add])
async def counting(calls: int, side_by_side: bool, flow: Flow) -> int:
    """Add one, so many times."""
    if side_by_side:
        return sum(await asyncio.gather(*(flow.call(add, 0, 1) for _ in range(calls))))
    total = 0
    for _ in range(calls):
        total = await flow.call(add, total, 1)
    return total


@define_workflow(tools=[add])
async def pipeline(total: int, flow: Flow) -> int:
    """Add to a number, in one call after another."""
    for _ in range(PIPELINE_CALLS):
        total = await flow.call(add, total, ADDEND)
    return total


@define_workflow(agents=[adder])
async def delegating(prompts: list[str], flow: Flow) -> list[str]:
    """Have a child answer each prompt."""
    return await asyncio.gather(*(flow.delegate(adder, prompt) for prompt in prompts))
