import json
import os
from functools import partial

from django.db import transaction
from pydantic import BaseModel

from orders.models import Complaint, Order
from orders.tasks import mail_refund_notice
from stepwell import (
    Context,
    HookEvent,
    Hooks,
    Model,
    ModelAdapter,
    ModelRequest,
    ToolCall,
    ToolError,
    define_agent,
    define_tool,
)
from stepwell.testing import scripted_model


class Ticket(BaseModel):
    complaint_id: int


@define_tool(effects="read")
async def read_complaint(ticket: Ticket) -> dict[str, str | int]:
    """Return what the customer wrote, and about which order."""
    complaint = await Complaint.objects.select_related("order").aget(id=ticket.complaint_id)
    order = complaint.order
    return {"text": complaint.text, "order_id": order.id, "dollars": order.dollars}


@define_tool(
    effects="write", needs_approval=lambda call: Order.objects.get(id=call.order_id).dollars > 50
)
@transaction.atomic
def refund(order_id: int) -> str:
    """Refund an order in full."""
    if not Order.objects.filter(id=order_id, is_refunded=False).update(is_refunded=True):
        raise ToolError(f"Order {order_id} was refunded already.")
    transaction.on_commit(partial(mail_refund_notice.delay, order_id))
    return f"Order {order_id} is refunded."


def save_the_answer(event: HookEvent, ctx: Context) -> None:
    answer = event.output or "We could not handle this. Please write to us."
    Complaint.objects.filter(id=event.input["complaint_id"]).update(answer=answer)


def choose_model() -> Model | ModelAdapter:
    """A script, unless SHOP_MODEL names a real model as ALIAS:MODEL."""
    if chosen := os.environ.get("SHOP_MODEL"):
        alias, _, model = chosen.partition(":")
        return Model(model, auth=alias)

    def last(request: ModelRequest) -> str:
        return request.messages[-1].content

    return scripted_model(
        [
            lambda request: ToolCall("read_complaint", json.loads(last(request))),
            lambda request: ToolCall("refund", {"order_id": json.loads(last(request))["order_id"]}),
            last,
        ]
    )


complaints = define_agent(
    name="complaints",
    description="Settles a customer's complaint.",
    model=choose_model(),
    instructions="Read the complaint. Refund the order if it came damaged, and tell the customer.",
    input=Ticket,
    tools=[read_complaint, refund],
    hooks=Hooks(on_finish=save_the_answer),
)
