"""Agents that both releases serve. Under the first, some calls hang, so as to be killed.

An input is a plan: the run's name, and what its model is to do in each reply.
"""

import json
import os
import threading
from pathlib import Path

from stepwell import (
    Context,
    Hooks,
    Limits,
    Memory,
    ModelError,
    ToolCall,
    define_agent,
    define_tool,
    has_tool_call,
)
from stepwell.testing import scripted_model

RELEASE = os.environ.get("RELEASE", "new")
LEDGER = Path(__file__).parents[1] / "ledger"
LIMITS = Limits(max_cost_micros=10_000)


def act(name, what, hangs=False):
    with LEDGER.open("a") as ledger:
        ledger.write(json.dumps([name, what, RELEASE]) + "\n")
    if hangs and RELEASE == "first":
        threading.Event().wait()
    return f"{what} done"


def tool(what, hangs=False, **options):
    def call(name: str, ctx: Context) -> str:
        assert ctx.headers == {"token": "a secret of the submit"}
        return act(name, what, hangs)

    return define_tool(call, name=what, description=f"Do a {what}.", timeout=600, **options)


@define_tool(effects="write")
def broken_write(name: str) -> str:
    """Leave a doubt."""
    act(name, "broken_write")
    raise ConnectionError("the bank hung up")


TOOLS = [
    tool("write", effects="write"),
    tool("refund", effects="write", needs_approval=True),
    tool("last_write", effects="write"),
    tool("gpu_write", effects="write", queue="gpu"),
    tool("slow_read", hangs=True, effects="read"),
    tool("slow_write", hangs=True, effects="write"),
    tool("slow_idempotent", hangs=True, effects="write", idempotent=True),
    tool("dear_write", effects="write", max_call_cost_micros=600),
    tool("slow_dear_write", hangs=True, effects="write", max_call_cost_micros=600),
    broken_write,
]


def follow_the_plan(request):
    start = max(index for index, message in enumerate(request.messages) if message.role == "user")
    opening, *rest = request.messages[start:]
    name, *plan = json.loads(opening.content)
    match plan[sum(message.role == "assistant" for message in rest) :]:
        case ["think"]:
            act(name, "think", hangs=True)
        case ["overload"] if RELEASE == "first":
            act(name, "overload")
            return ModelError("rate limit", "come back later.", retry_after=20, billed=False)
        case [list(delegated), *_]:
            return ToolCall("agent_clerk", {"prompt": json.dumps([name, *delegated])})
        case [what, *_] if what != "overload":
            return ToolCall(what, {"name": name})
    return "; ".join(message.content for message in rest if message.role == "tool") or "no calls"


def agent(name, **options):
    if "model" not in options:
        options["model"] = scripted_model([follow_the_plan] * 30, cost_micros=10)
    return define_agent(name=name, description=name, instructions="Help.", limits=LIMITS, **options)


def tell(event, ctx):
    act(json.loads(event.input)[0], "hook", hangs=True)


clerk = agent(
    "clerk",
    tools=TOOLS,
    agents=["clerk"],
    memory=Memory(scope="user"),
    stop_when=[has_tool_call("last_write")],
    stream=True,
)
careful = agent("careful", tools=TOOLS, on_doubt="ask")
observed = agent("observed", hooks=Hooks(on_finish=tell))
limited = agent("limited", model="slow", auth="one_at_a_time")
unlucky = agent("unlucky", model="down", auth="local")
