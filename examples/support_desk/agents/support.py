from agents._model import model_for
from agents._shop import POLICY, find_order, pay_back
from pydantic import PositiveInt

from stepwell import Memory, define_agent, define_tool


@define_tool(effects="read")
def read_order(order: str) -> str:
    """Look up an order, and the refund policy that covers it."""
    return f"{find_order(order)} {POLICY}"


@define_tool(effects="write", needs_approval=lambda call: call.amount > 50)
def refund(order: str, amount: PositiveInt) -> str:
    """Refund an amount of an order, in dollars."""
    return pay_back(order, amount)


researcher = define_agent(
    name="researcher",
    description="Finds out what an order cost, and what the policy allows for it.",
    model=model_for("researcher"),
    instructions="Read the order. Answer in two sentences.",
    tools=[read_order],
)

support = define_agent(
    name="support",
    description="Helps customers with their orders.",
    model=model_for("support"),
    instructions="Ask the researcher about the order. Refund only when the customer asks you to.",
    tools=[refund],
    agents=["researcher"],
    memory=Memory(scope="user"),
    stream=True,
    on_doubt="ask",
)
