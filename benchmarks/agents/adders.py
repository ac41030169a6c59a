"""The agents that the benchmark's Stepwell workers serve."""

from benchmarks.workload import INSTRUCTIONS
from stepwell import Limits, define_agent, define_tool


@define_tool(effects="none")
def add(a: int, b: int) -> int:
    """Add two whole numbers."""
    return a + b


@define_tool(effects="none", needs_approval=True)
def add_if_approved(a: int, b: int) -> int:
    """Add two whole numbers."""
    return a + b


adder = define_agent(
    name="adder",
    description="Adds numbers.",
    model="stand-in",
    auth="local",
    instructions=INSTRUCTIONS,
    tools=[add],
    limits=Limits(max_iterations=30),
)

gated_adder = define_agent(
    name="gated-adder",
    description="Adds numbers once a person agrees.",
    model="stand-in",
    auth="local",
    instructions=INSTRUCTIONS,
    tools=[add_if_approved],
)
