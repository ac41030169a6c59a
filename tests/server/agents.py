"""The agents that the server's tests run."""

import asyncio
from decimal import Decimal
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, Field

from stepwell import (
    Allow,
    Approvers,
    Block,
    Compact,
    Context,
    Flow,
    Memory,
    ModelError,
    ModelReply,
    ToolError,
    Usage,
    Wait,
    ask_user,
    define_tool,
    define_workflow,
)
from stepwell.testing import scripted_model
from stepwell_shared.records.messages import Opaque
from tests.support import ledger
from tests.support.agents import agent, call, obey, plan

FIRST_WORDS = "These words go out while the model is still at work. "
LAST_WORDS = "And these come at the end."


@define_tool(effects="write", needs_approval=True)
def refund(account: int, amount: int, ctx: Context, note: str = "") -> str:
    """Pay money back."""
    ledger.record("refund", ctx, account=account, amount=amount, note=note)
    return f"refunded {amount}"


@define_tool(effects="write")
def wire(ctx: Context) -> str:
    """Send money over a line that drops the first time."""
    ledger.record("wire", ctx)
    if len(ledger.entries("wire", ctx.run_id)) == 1:
        raise ConnectionResetError("the line dropped")
    return "wired"


def within_the_cap(amount):
    if amount > 500:
        raise ValueError("the cap is 500")
    return amount


class Receipt(BaseModel):
    number: int


@define_tool(effects="write", needs_approval=True)
def pay(
    amount: Annotated[float, Field(gt=0), AfterValidator(within_the_cap)],
    ctx: Context,
    line: Literal["good", "drops", "declined"] = "good",
) -> Receipt:
    """Pay, up to a cap that no schema tells of."""
    ledger.record("pay", ctx, amount=amount)
    if line == "drops":
        raise ConnectionResetError("the line dropped")
    if line == "declined":
        raise ToolError("The card was declined.")
    return Receipt(number=91)


def no_thirteen(value, ctx):
    return Block("13 is unlucky") if value == Receipt(number=13) else Allow()


@define_tool(effects="write", timeout=0.05)
def dawdle(ctx: Context, name: str = "dawdle") -> dict:
    """Answer long after the timeout."""
    ledger.record("dawdle", ctx)
    ledger.hold(name)
    return {"receipt": 91}


@define_tool(effects="write", timeout=170)
def linger(name: str, ctx: Context) -> str:
    """Write until released."""
    ledger.record("linger", ctx)
    ledger.hold(name)
    return "written"


@define_tool(effects="read", timeout=170, max_call_cost_micros=250_000)
def costly(name: str, ctx: Context) -> str:
    """Hold a reservation until released."""
    ledger.record("costly", ctx)
    ledger.hold(name)
    ctx.report_cost(100_000)
    return "paid"


@define_tool(effects="none")
def echo(text: str, ctx: Context, fail: bool = False) -> str:
    """Say it back."""
    ledger.record("echo", ctx, headers=dict(ctx.headers or {}))
    if fail:
        raise ToolError(text)
    return text


@define_tool(effects="none", queue="unserved")
def elsewhere() -> str:
    """Run on a queue that has no worker."""
    return "never"


def by_amount(call):
    if call.amount > 5000:
        return Approvers(count=2, group="finance", editable=False, allow_submitter=False)
    return Approvers(count=2 if call.amount > 1000 else 1)


Capped = Annotated[int, AfterValidator(within_the_cap)]


@define_tool(effects="write", approvers=Approvers(count=2, group="finance"))
def transfer(amount: Capped, ctx: Context, drops: bool = False) -> str:
    """Move money, if two people say so."""
    ledger.record("transfer", ctx, amount=amount)
    if drops and len(ledger.entries("transfer", ctx.run_id)) == 1:
        raise ConnectionResetError("the line dropped")
    return f"moved {amount}"


@define_tool(effects="write", approvers=by_amount)
def grant(amount: int, ctx: Context) -> str:
    """Give money, under a rule that depends on how much."""
    ledger.record("grant", ctx, amount=amount)
    return f"granted {amount}"


class Offer(BaseModel):
    amount: Capped
    code: Annotated[str, Field(pattern="^[A-Z]+$")]


@define_tool(effects="none")
def haggle() -> Wait:
    """Ask for an offer."""
    return Wait(question="What do we offer?", output=Offer)


@define_tool(effects="write", needs_approval=lambda call: call.is_gated)
def ship(topic: str, is_gated: bool = False) -> Wait:
    """Wait for the carrier's receipt."""
    return Wait(topic=topic, output=Receipt, timeout=7200)


@define_tool(effects="none")
def nap(seconds: float) -> Wait:
    """Sleep."""
    return Wait(seconds=seconds)


@define_tool(effects="read", available=lambda ctx: True, max_concurrency=2, calls_per_minute=1200)
def track() -> str:
    """Ask the carrier, who is easily overloaded."""
    return "On its way."


class Streaming:
    """Stops in mid-answer until the name that it was given as input is released."""

    id, capabilities, max_call_cost_micros = "streaming", frozenset(), 0

    def generate(self, request):
        raise AssertionError("it is asked to stream")

    def stream(self, request, on_text):
        on_text(FIRST_WORDS)
        ledger.hold(request.messages[0].content)
        on_text(LAST_WORDS)
        return ModelReply(FIRST_WORDS + LAST_WORDS)


class Trip(BaseModel):
    city: str
    nights: int


class Booking(BaseModel):
    trip: Trip
    price: Decimal
    seat: Literal["aisle", "window"]
    guests: list[str]
    extras: dict[str, int]
    is_urgent: bool = False
    note: str | None = None


def billed(request):
    reply = obey(request)
    said = {"text": reply} if isinstance(reply, str) else {"calls": reply}
    return ModelReply(**said, usage=Usage(100, 20, 7, 3, 2), cost_micros=1500)


def refuse_with_the_input(request):
    raise ModelError("rejected", request.messages[0].content, billed=False)


def refund_of(amount, account=7, **more):
    return plan(call("refund", account=account, amount=amount, **more))


def payment(amount=80, **more):
    return plan(call("pay", amount=amount, **more))


WIRE = plan(call("wire"))

clerk = agent(
    "clerk", tools=[refund, wire, dawdle, linger, costly, echo, elsewhere], on_doubt="ask"
)
cashier = agent("cashier", tools=[pay], on_doubt="ask", output_guards=[no_thirteen])
treasurer = agent("treasurer", tools=[transfer, grant], on_doubt="ask")
waiter = agent("waiter", tools=[ask_user, haggle, ship, nap, track])
hasty = agent("hasty", tools=[pay])
broker = agent("broker", agents=["metered"])
manager = agent("manager", agents=["clerk", "waiter"])
chat = agent("team/chat", memory=Memory(scope="user"))
writer = agent("writer", model=Streaming(), stream=True)
planner = agent("planner", [lambda request: request.messages[0].content], input=Trip, output=Trip)
booker = agent("booker", ["Booked."], input=Booking)
parrot = agent("parrot", [lambda request: request.messages[-1].content])
broken = agent("broken", [refuse_with_the_input])
thinker = agent("thinker", [ModelReply("Done.", opaque=Opaque("scripted", "signed reasoning"))])
veteran = agent("veteran", [ModelReply("Done.", usage=Usage(1, 1))])
metered = agent(
    "metered",
    model=scripted_model([billed] * 9, id="lab/model-1", max_call_cost_micros=2000),
    tools=[echo, costly],
)


@define_workflow(tools=[pay], agents=[parrot])
async def settler(lines: list[str], flow: Flow) -> list[int]:
    """Have each line read back, and pay over it."""

    async def settle(line):
        return (await flow.call(pay, amount=80, line=await flow.delegate(parrot, line))).number

    return await asyncio.gather(*map(settle, lines))


@define_workflow(tools=[echo])
async def sweeper(rows: int, flow: Flow, topic: str = "", note: str = "") -> int:
    """Check rows side by side, of which every 40th is bad. Then wait for the topic, if any."""
    checks = (flow.call(echo, f"row {row}", flow.context, row % 40 == 39) for row in range(rows))
    results = await asyncio.gather(*checks, return_exceptions=True)
    if topic:
        await flow.wait(Wait(topic=topic, timeout=3600))
    return sum(isinstance(one, str) for one in results)


def heed(request):
    if any(message.is_steering for message in request.messages):
        return "As you say."
    return [call("ask_user", question="Which?")]


_GIST = scripted_model(["They said much."] * 9, id="summarizer")
_BRIEF = Memory(compact=Compact(at_tokens=1000, keep_turns=1, model=_GIST))
historian = agent("historian", ["Noted."] * 9, memory=_BRIEF)
specialist = agent("specialist", [heed] * 9, tools=[ask_user])
greeter = agent("greeter", [call("transfer_to_specialist")], handoffs=["specialist"])
