"""A shop's agents. Whatever has the word SECRET in it must never reach an end user."""

import json

from pydantic import BaseModel

from stepwell import (
    Approvers,
    Compact,
    Context,
    File,
    Flow,
    Limits,
    Memory,
    ModelError,
    ModelReply,
    Rewrite,
    Stream,
    ToolCall,
    Wait,
    ask_user,
    blocklist,
    define_tool,
    define_workflow,
)
from stepwell.testing import scripted_model
from tests.support import ledger
from tests.support.agents import agent
from tests.support.sample_files import photo

FIRST_WORDS = "These words go out while the model is still at work. "
LAST_WORDS = "And these come at the end."
INTERIM = "Let me look into that for you, which will take a moment."


@define_tool(effects="read")
def track(order: str) -> dict:
    """Find a parcel."""
    return {"order": order, "city": "Oslo"}


@define_tool(effects="read")
def score(formula: str) -> str:
    """Rate the risk of fraud."""
    return "SECRET score"


@define_tool(effects="read")
def crash() -> str:
    """Fail."""
    raise RuntimeError("SECRET exception")


@define_tool(effects="write", needs_approval=True)
def refund(account: str, ctx: Context) -> str:
    """Pay money back."""
    ledger.record("refund", ctx)
    return "SECRET receipt"


@define_tool(effects="write", approvers=Approvers(count=2, allow_submitter=False))
def transfer() -> str:
    """Move money."""
    return "moved"


@define_tool(effects="none")
def ship() -> Wait:
    """Wait for the carrier."""
    return Wait(topic="SECRET-topic")


@define_tool(effects="read")
def photograph() -> File:
    """Show the parcel."""
    return photo("green", "parcel.png")


@define_tool(effects="read")
def scan() -> File:
    """Fetch a passport."""
    return photo("blue", "SECRET.png")


class Address(BaseModel):
    city: str


@define_tool(effects="none")
def locate(why: str) -> Wait:
    """Ask for an address."""
    return Wait(question="Where to?", output=Address)


CALLS = {
    "track": ToolCall("track", {"order": "1042"}),
    "score": ToolCall("score", {"formula": "SECRET formula"}),
    "crash": ToolCall("crash", {}),
    "refund": ToolCall("refund", {"account": "SECRET account"}),
    "transfer": ToolCall("transfer", {}),
    "photograph": ToolCall("photograph", {}),
    "scan": ToolCall("scan", {}),
    "ship": ToolCall("ship", {}),
    "locate": ToolCall("locate", {"why": "SECRET reason"}),
    "ask": ToolCall("ask_user", {"question": "Which colour?", "options": ["red", "blue"]}),
    "delegate": ToolCall("agent_backoffice", {"prompt": "ask SECRET"}),
}


def follow_the_words(request):
    """Make a call for each word of the newest message that names one. `a+b` is one batch."""
    start = max(index for index, one in enumerate(request.messages) if one.role == "user")
    opening, *rest = request.messages[start:]
    batches = [[CALLS.get(one) for one in word.split("+")] for word in opening.content.split()]
    batches = [batch for batch in batches if all(batch)]
    done = sum(message.role == "assistant" for message in rest)
    if done < len(batches):
        return ModelReply(INTERIM, calls=batches[done])
    answers = [one.content for one in rest if one.name == "ask_user"]
    return " ".join(["Done.", *answers])


class Echo:
    """Answers with what the user has said. "hold NAME" stops it in mid-answer until a release."""

    id, capabilities, max_call_cost_micros = "echo", frozenset(), 0

    def generate(self, request):
        raise AssertionError("it is asked to stream")

    def stream(self, request, on_text):
        said = [one.content for one in request.messages if one.role == "user"]
        if not said[-1].startswith("hold "):
            return ModelReply(json.dumps(said))
        on_text(FIRST_WORDS)
        ledger.hold(said[-1].removeprefix("hold "))
        on_text(LAST_WORDS)
        return ModelReply(FIRST_WORDS + LAST_WORDS)


class Flaky(Echo):
    """Its first try breaks in mid-answer, once the name that it was given is released."""

    def stream(self, request, on_text):
        name = request.messages[-1].content
        ledger.record(name)
        if len(ledger.entries(name)) == 1:
            on_text(FIRST_WORDS)
            ledger.hold(name)
            raise ModelError("timeout", "SECRET host", billed=False)
        return ModelReply(LAST_WORDS)


class Held(Echo):
    def stream(self, request, on_text):
        on_text(FIRST_WORDS)
        ledger.hold(request.messages[-1].content)
        return ModelReply(FIRST_WORDS)


def rewrite(value, ctx):
    return Rewrite(LAST_WORDS)


def priced():
    return scripted_model([follow_the_words] * 99, id="SECRET-model", cost_micros=7919)


TOOLS = [track, score, crash, refund, transfer, ship, locate, photograph, scan, ask_user]
helper = agent("helper", model=priced(), tools=TOOLS, agents=["backoffice"])
streaming = agent("team/helper", model=priced(), tools=TOOLS, agents=["backoffice"], stream=True)
cashier = agent("cashier", model=priced(), tools=TOOLS, limits=Limits(max_cost_micros=10**6))
backoffice = agent("backoffice", model=priced(), tools=TOOLS)
echo = agent("echo", model=Echo(), stream=True)
flaky = agent("flaky", model=Flaky(), stream=True)
guarded = agent("guarded", model=Held(), output_guards=[rewrite], stream=Stream(guards=[]))
typed = agent(
    "typed",
    ["SECRET misfit", Address(city="Oslo")],
    output=Address,
    output_retries=1,
    stream=Stream(field="city"),
)
brief = Memory(
    compact=Compact(at_tokens=300, keep_turns=1, model=scripted_model(["SECRET summary"] * 9))
)
triage = agent("triage", [ToolCall("transfer_to_veteran", {})], handoffs=["veteran"], memory=brief)
veteran = agent("veteran", ["Welcome."] * 9, stream=True)
broken = agent("broken", [ModelError("rejected", "SECRET provider", billed=False)])
screened = agent(
    "screened", model=priced(), tools=TOOLS, stream=Stream(guards=[blocklist(["Let me look"])])
)
usher = agent(
    "usher",
    [ModelReply("SECRET aside", calls=[ToolCall("transfer_to_guide", {})])],
    handoffs=["guide"],
)
guide = agent("guide", model=priced(), tools=TOOLS, stream=True)


@define_workflow(tools=[score, track], agents=[backoffice])
async def audit(order: str, flow: Flow) -> str:
    """Look into an order, and fail."""
    await flow.call(track, order=order)
    await flow.call(score, formula="SECRET formula")
    await flow.delegate(backoffice, "SECRET prompt")
    raise ValueError("SECRET bug")
