"""The agents that the commands are tried on."""

import asyncio

from pydantic import BaseModel

from stepwell import (
    Context,
    Flow,
    Limits,
    Memory,
    ModelError,
    ModelReply,
    ToolCall,
    ToolError,
    Usage,
    Wait,
    define_agent,
    define_tool,
    define_workflow,
    usd,
)
from stepwell.testing import scripted_model
from tests.support import ledger

OPENING = "This much of the answer goes out before the model has finished. "


class Sum(BaseModel):
    a: int
    b: int


@define_tool(effects="write", needs_approval=True)
def pay(to: str, amount: int, ctx: Context) -> str:
    """Pay somebody."""
    ledger.record("paid", ctx, amount=amount)
    return f"paid {to} {amount}"


@define_tool(effects="write")
def wire() -> str:
    """Lose the connection half way."""
    raise ConnectionError("reset by the bank")


class Halting:
    id, capabilities, max_call_cost_micros = "halting", (), 0

    def generate(self, request):
        raise AssertionError("it must be streamed")

    def stream(self, request, on_text):
        on_text(OPENING)
        ledger.hold(request.messages[-1].content)
        on_text("The end.")
        return ModelReply(f"{OPENING}The end.", cost_micros=0)


def repeat(request):
    return request.messages[-1].content


def add(request):
    given = Sum.model_validate_json(repeat(request))
    return {"sum": given.a + given.b}


def _agent(name, model, **options):
    model = scripted_model(model) if isinstance(model, list) else model
    return define_agent(
        name=name, description=f"The {name}.", model=model, instructions="Work.", **options
    )


def _priced(*replies):
    return scripted_model(replies, id="priced", cost_micros=usd("0.01"))


echo = _agent("echo", [repeat], memory=Memory(scope="user"))
adder = _agent("adder", [add], input=Sum, output=dict[str, int])
broken = _agent("broken", [ModelError("rejected", "no such model", billed=False)])
teller = _agent("teller", Halting(), stream=True)
payer = _agent("payer", [ToolCall("pay", {"to": "bo", "amount": 80}), repeat], tools=[pay])
banker = _agent("banker", [ToolCall("wire", {}), repeat], tools=[wire], on_doubt="ask")
manager = _agent("manager", [ToolCall("agent_payer", {"prompt": "pay"}), repeat], agents=["payer"])
clerk = _agent("clerk", _priced(ModelReply("filed", usage=Usage(100, 20))))
boss = _agent(
    "boss",
    _priced(
        ModelReply(calls=[ToolCall("agent_clerk", {"prompt": "file"})], usage=Usage(1000, 5)),
        ModelReply("done", usage=Usage(2000, 7)),
    ),
    agents=["clerk"],
    limits=Limits(max_cost_micros=usd(1)),
)


@define_tool(effects="write")
def post(text: str, ctx: Context) -> str:
    """Post a letter. One that is "bad" is turned away the first time."""
    ledger.record("post", ctx, key=ctx.idempotency_key)
    if text == "bad" and [one["key"] for one in ledger.entries("post")].count(ctx.call_id) == 1:
        raise ToolError("the box is full")
    return text


@define_workflow(tools=[post], agents=[echo])
async def mailer(texts: list[str], flow: Flow, topic: str | None = None) -> int:
    """Have letters read back and posted, and wait for a reply."""

    async def send(text):
        return await flow.call(post, await flow.delegate(echo, text))

    sent = await asyncio.gather(*map(send, texts), return_exceptions=True)
    for failure in (one for one in sent if isinstance(one, Exception)):
        raise failure
    if topic:
        await flow.wait(Wait(topic=topic, timeout=0.05 if topic == "never" else None))
    return len(sent)
