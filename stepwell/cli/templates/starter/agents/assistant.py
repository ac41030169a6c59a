from stepwell import ToolCall, define_agent, define_tool
from stepwell.testing import scripted_model


@define_tool(effects="none")
def add(a: int, b: int) -> int:
    """Add two whole numbers."""
    return a + b


assistant = define_agent(
    name="assistant",
    description="Answers questions, and adds numbers with a tool.",
    # A script, so that it runs with no key. For a real model, put this in its place:
    # model="claude-sonnet-5-5", auth="anthropic",
    model=scripted_model([ToolCall("add", {"a": 2, "b": 3}), "2 + 3 is 5, says my script."]),
    instructions="Answer briefly. Use the add tool for sums.",
    tools=[add],
)
