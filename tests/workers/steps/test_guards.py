"""Guards stand between a value and whoever would see it, and fail closed."""

import asyncio
import json
from typing import Any

import pytest
from pydantic import BaseModel, Field

from stepwell import (
    Allow,
    Block,
    Context,
    Limits,
    Rewrite,
    ToolError,
    blocklist,
    define_tool,
    redact_personal_data,
)
from tests.support import ledger
from tests.support.agents import agent, call, plan
from tests.support.fleet import event_types, results_in
from tests.support.waiting import PATIENCE


class Order(BaseModel):
    item: str
    count: int = Field(gt=0)


def as_told(value, ctx):
    """Give the verdict that the run's headers ask for, on the value that they name."""
    if ctx.headers.get("on", value) != value:
        return Allow()
    match ctx.headers["verdict"]:
        case "block":
            return Block("not today")
        case "raise":
            raise KeyError("lost")
        case "exit":
            raise SystemExit
        case "hang":
            return ledger.hold("never")
        case "sleep":
            return asyncio.sleep(3600)
        case "true":
            return True
        case "nothing":
            return None
        case written:
            return Rewrite(json.loads(written))


def shout(value, ctx):
    return Rewrite(value.upper())


async def sign(value, ctx):
    await asyncio.sleep(0)
    return Rewrite(f"{value}, says {ctx.user_id}")


def watch(value, ctx):
    ledger.record("seen", ctx, type=type(value).__name__)
    return Allow()


@define_tool(effects="read")
def fetch(text: str, fail: bool = False) -> str:
    """Return the text, or fail with it."""
    if fail:
        raise ToolError(text)
    return text


@define_tool(effects="write")
def place(ctx: Context, item: str) -> Order:
    """Place an order."""
    ledger.record("placed", ctx)
    return Order(item=item, count=1)


@define_tool(effects="write")
def crash() -> Any:
    """Fail half way."""
    raise OSError("lost the line")


def repeat(request):
    return request.messages[-1].content


echo = agent("echo", [repeat] * 3)
chained = agent("chained", [repeat] * 3, input_guards=[shout, blocklist(["forbidden"]), sign])
door = agent("door", [repeat], input_guards=[as_told])
typed_door = agent("typed-door", [repeat], input=Order, input_guards=[as_told, watch])
window = agent("window", [repeat], output_guards=[as_told])
typed_window = agent("typed-window", [repeat], output=Order, output_guards=[as_told, watch])
relay = agent("relay", tools=[fetch], output_guards=[as_told])
screened = agent(
    "screened",
    tools=[fetch, place, crash],
    agents=["echo"],
    output_guards=[watch, blocklist(["forbidden"]), redact_personal_data],
    on_doubt="ask",
)

ORDER = {"item": "tea", "count": 1}


def told(verdict, **more):
    return {"headers": {"verdict": verdict, **more}}


def test_each_guard_sees_the_last_rewrite_and_the_record_keeps_only_the_result(fleet):
    run = fleet.submit("chained", "hello", user_id="ana", session_id="kept")
    assert run.result(PATIENCE).output == "HELLO, says ana"
    assert run.inspect().input == "HELLO, says ana"
    assert {one.content for one in fleet.client.sessions.messages("chained", "kept")} == {
        "HELLO, says ana"
    }


def test_blocked_input_reaches_no_model_record_or_session_and_the_next_turn_goes_on(fleet):
    texts = ["one", "the forbidden word", "two"]
    runs = [fleet.submit("chained", text, user_id="ana", session_id="mixed") for text in texts]
    _, blocked, last = (run.result(PATIENCE) for run in runs)
    assert (blocked.status, blocked.error.code) == ("blocked", "GUARD_BLOCKED")
    assert "input guard 'blocklist': it holds term 1" in blocked.error.message
    assert event_types(runs[1]) == ["run.started", "run.completed"]
    assert (runs[1].inspect().input, runs[1].inspect().messages) == (None, [])
    assert last.status == "succeeded"
    stored = [one.content[:3] for one in fleet.client.sessions.messages("chained", "mixed")]
    assert stored == ["ONE", "ONE", "TWO", "TWO"]


def test_the_same_raw_input_gives_the_same_run_after_it_was_rewritten(fleet):
    first = fleet.submit("chained", "hello", idempotency_key="once")
    first.result(PATIENCE)
    assert fleet.submit("chained", "hello", idempotency_key="once").id == first.id


@pytest.mark.parametrize(
    ("verdict", "code", "words"),
    [
        ("block", "GUARD_BLOCKED", "guard 'as_told': not today."),
        ("raise", "GUARD_UNAVAILABLE", "guard 'as_told' raised KeyError"),
        ("exit", "GUARD_UNAVAILABLE", "guard 'as_told' raised"),
        ("nothing", "GUARD_UNAVAILABLE", "Return Allow(), Block(reason) or Rewrite(value)"),
        ("true", "GUARD_UNAVAILABLE", "gave no verdict"),
    ],
)
def test_nothing_passes_a_guard_that_blocks_or_fails(fleet, verdict, code, words):
    result = plan(call("fetch", text="precious"))
    for name, given in (("door", "precious"), ("window", "precious"), ("relay", result)):
        run = fleet.submit(name, given, **told(verdict, on="precious"))
        outcome = run.result(PATIENCE)
        assert (outcome.status, outcome.error.code, outcome.output) == ("blocked", code, None)
        assert words in outcome.error.message
        assert not any("precious" in one.content for one in run.inspect().messages[1:])


def test_a_guard_that_hangs_blocks_its_run_and_no_other(fleet):
    hung = {
        "input_guards": fleet.submit("door", **told("hang")),
        "output_guards": fleet.submit("window", **told("sleep")),
    }
    assert fleet.run("chained").status == "succeeded"
    for setting, run in hung.items():
        error = run.result(PATIENCE).error
        assert error.code == "GUARD_UNAVAILABLE"
        assert "'as_told' took over 5 s" in error.message
        assert setting in error.message


@pytest.mark.parametrize(
    ("name", "given", "code"),
    [("typed-door", ORDER, "INVALID_INPUT"), ("typed-window", json.dumps(ORDER), "INVALID_OUTPUT")],
)
def test_a_rewrite_is_validated_before_the_next_guard_sees_it(fleet, name, given, code):
    good = fleet.submit(name, given, **told('{"item": "cake", "count": "2"}'))
    assert good.result(PATIENCE).status == "succeeded"
    assert json.loads(good.inspect().messages[-1].content) == {"item": "cake", "count": 2}
    assert [one["type"] for one in fleet.ledger("seen", good)] == ["Order"]

    bad = fleet.submit(name, given, **told('{"item": "cake", "count": 0}'))
    error = bad.result(PATIENCE).error
    assert error.code == code
    assert "guard 'as_told' wrote doesn't fit the type: count: greater_than" in error.message
    assert fleet.ledger("seen", bad) == []


@pytest.mark.parametrize("name", ["door", "window"])
def test_a_rewrite_cannot_pass_the_size_limits(fleet, name):
    limits = Limits(max_input_bytes=50, max_output_bytes=50)
    outcome = fleet.run(name, limits=limits, **told(json.dumps("x" * 51)))
    assert outcome.error.code == "LIMIT_EXCEEDED"


def test_results_errors_and_delegates_answers_are_guarded_before_the_model_sees_them(fleet):
    address = "ada@example.com"
    calls = [
        call("fetch", text=address),
        call("fetch", text=address, fail=True),
        call("agent_echo", prompt=address),
        call("place", item=address),
    ]
    run = fleet.submit("screened", plan(*calls))
    assert run.result(PATIENCE).status == "succeeded"
    assert results_in(run) == [*["[email]"] * 3, '{"item":"[email]","count":1}']
    assert [one["type"] for one in fleet.ledger("seen", run)] == [*["str"] * 3, "Order", "str"]


def test_a_write_whose_result_is_blocked_is_recorded_as_done_and_nothing_follows(fleet):
    run = fleet.submit("screened", plan([call("place", item="forbidden"), call("place", item="x")]))
    assert run.result(PATIENCE).error.code == "GUARD_BLOCKED"
    assert len(fleet.ledger("placed", run)) == 1
    done, dropped = results_in(run)
    assert "is over, but a guard withheld its result" in done
    assert "not carried out" in dropped


def test_a_delegates_answer_that_is_blocked_ends_its_parent(fleet):
    run = fleet.submit("screened", plan(call("agent_echo", prompt="forbidden")))
    assert run.result(PATIENCE).error.code == "GUARD_BLOCKED"
    assert "forbidden" not in results_in(run)[0]


def test_the_result_that_an_operator_supplies_is_guarded_too(fleet):
    run = fleet.submit("screened", plan(call("crash")))
    (doubt,) = fleet.approvals(run)
    fleet.client.approvals.resolve(doubt.id, actor="ana", action="result", result="ada@example.com")
    run.result(PATIENCE)
    assert results_in(run) == ["[email]"]


def test_a_cancelled_run_keeps_no_input_that_its_guards_never_saw(new_fleet):
    run = new_fleet().submit("door", "unchecked")
    run.cancel()
    assert run.inspect().input is None
