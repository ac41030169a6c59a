from agents._model import chosen_model

from stepwell import Context, ask_user, define_agent, define_tool


@define_tool(effects="read")
def track_order(ctx: Context) -> str:
    """Find the customer's latest order."""
    # A real shop would look it up by ctx.user_id, which comes from the token and not the model.
    return "Order 1042, a desk lamp for $80, arrives on Friday."


@define_tool(effects="write", needs_approval=True)
def refund(order: str, to: str) -> str:
    """Refund an order, to the card or as store credit."""
    return f"Refunded order {order} from the account 'goodwill'."


support = define_agent(
    name="support",
    description="Helps customers with their orders.",
    model=chosen_model(),
    instructions="Help with orders. Before a refund, ask whether it goes to Card or Store credit.",
    tools=[track_order, refund, ask_user],
    stream=True,
)
