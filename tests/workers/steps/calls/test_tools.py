"""Tool calls on workers: the failure table, and the order within a batch."""

import asyncio
import json
import sys
from itertools import count
from typing import Annotated

import pytest
from pydantic import AfterValidator, BaseModel, Field

from stepwell import Context, Limits, ToolCall, ToolError, define_tool, redact_personal_data
from tests.support import ledger
from tests.support.agents import agent, call, plan
from tests.support.fleet import results_in
from tests.support.waiting import PATIENCE, wait_for

ROWS = {
    "read": {"effects": "read"},
    "idempotent": {"effects": "write", "idempotent": True},
    "undeclared": {},
    "write": {"effects": "write"},
    "host": {"effects": "host"},
}


def misbehave(how: str, ctx: Context) -> int:
    """Go wrong as told."""
    ledger.record("try", ctx, key=ctx.idempotency_key)
    if how == "relents" and len(ledger.entries("try", ctx.run_id)) < 2:
        raise ConnectionError("the reply was lost")
    if how in ("refuses", "relents"):
        raise ToolError("no such account")
    if how == "hangs":
        wait_for(lambda: ctx.cancelled)
    if how == "exits":
        sys.exit(3)
    if how == "raises" or (how == "falters" and len(ledger.entries("try", ctx.run_id)) < 3):
        raise KeyError("inner detail")
    return "not a number" if how == "misreports" else 1


async def misbehave_async(how: str, ctx: Context) -> int:
    """Go wrong as told."""
    try:
        await asyncio.sleep(3600 if how == "hangs" else 0)
    except asyncio.CancelledError:
        ledger.record("cancelled", ctx)
        raise
    return misbehave(how, ctx)


def timed(name, ctx, hold):
    ledger.record("began", ctx, name=name)
    if hold:
        ledger.hold(ctx.run_id)
    ledger.record("ended", ctx, name=name)
    return name


@define_tool(effects="read")
def look(name: str, ctx: Context, hold: bool = False) -> str:
    """Read."""
    return timed(name, ctx, hold)


@define_tool(effects="write")
def change(name: str, ctx: Context, hold: bool = False) -> str:
    """Write."""
    return timed(name, ctx, hold)


@define_tool(effects="none")
def whoami(ctx: Context) -> dict[str, object]:
    """Report the context, as a tool that this one calls sees it."""
    return inner()


@define_tool
def inner(ctx: Context) -> dict[str, object]:
    """Report the context."""
    return {"run": ctx.run_id, "call": ctx.call_id, "user": ctx.user_id, **ctx.headers}


@define_tool(effects="none", queue="gpu")
def render(ctx: Context) -> str:
    """Run on special workers."""
    ledger.record("rendered", ctx)
    return "rendered"


@define_tool(effects="none")
def anything(kind: str):
    """Return what JSON can't carry, or too much."""
    return {"nan": [float("nan")], "object": object(), "large": "x" * 3000}[kind]


class UnspeakableError(Exception):
    def __str__(self):
        return self.never_set


@define_tool(effects="read")
def mumble() -> int:
    """Raise an error that has no message to give."""
    raise UnspeakableError


@define_tool(effects="read", timeout=5)
async def exit_in_a_task() -> int:
    """Have a task of its own try to end the process."""

    async def leave():
        sys.exit(3)

    return await asyncio.create_task(leave())


def lazily(how: str, ctx: Context):
    """Return an iterator that does the work."""
    return count() if how == "goes on" else (misbehave(how, ctx) for _ in range(2))


class Invoice(BaseModel):
    email: str
    total: int = Field(0, serialization_alias="Total")


@define_tool(effects="read")
def invoice() -> Invoice:
    """Return a type that is written under one name and read by another."""
    return Invoice(email="ada@example.com", total=5)


@define_tool(effects="write", timeout=1)
def stubborn() -> Annotated[str, AfterValidator(lambda _: ledger.hold("validator"))]:
    """Return what is never validated."""
    return "done"


TOOLS = [
    stubborn,
    define_tool(lazily, effects="write"),
    define_tool(lazily, name="brief_lazily", effects="write", timeout=0.2),
    *(mumble, exit_in_a_task),
    *(define_tool(misbehave, name=row, **options) for row, options in ROWS.items()),
    *(define_tool(misbehave, name=f"brief_{row}", timeout=0.2, **ROWS[row]) for row in ROWS),
    define_tool(misbehave_async, name="async_read", effects="read"),
    define_tool(misbehave_async, name="brief_async_read", effects="read", timeout=0.2),
    *(look, change, whoami, render, anything),
]
tolerant = agent("tolerant", tools=TOOLS)
strict = agent("strict", tools=TOOLS, on_tool_error="fail")
serial = agent("serial", tools=TOOLS, parallel_tools=False)
redacting = agent("redacting", tools=[invoice], output_guards=[redact_personal_data])
garbled = agent("garbled", [ToolCall("look", '{"name": '), "done"], tools=TOOLS)

ERROR, AGAIN, DOUBT = ("succeeded", 1), ("outcome_unknown", 3), ("outcome_unknown", 1)
TABLE = {
    "read": (ERROR, ERROR, ERROR),
    "idempotent": (ERROR, AGAIN, AGAIN),
    "undeclared": (ERROR, ERROR, DOUBT),
    "write": (ERROR, DOUBT, DOUBT),
    "host": (ERROR, DOUBT, DOUBT),
}


@pytest.mark.parametrize("row", TABLE)
@pytest.mark.parametrize(("column", "how"), [*enumerate(["refuses", "raises", "hangs"])])
def test_the_failure_table(fleet, row, column, how):
    status, tries = TABLE[row][column]
    tool = f"brief_{row}" if how == "hangs" else row
    run = fleet.submit("tolerant", plan(call(tool, how=how)))
    outcome = run.result(PATIENCE)
    made = fleet.wait_for_entries("try", run, tries)
    assert (outcome.status, len(made)) == (status, tries)
    assert len({one["key"] for one in made}) == 1
    if status == "outcome_unknown":
        assert made[0]["key"] in outcome.error.message
    else:
        assert ("no such account", "inner detail", "timed out")[column] in outcome.output


def test_an_idempotent_tool_may_succeed_on_its_last_try(fleet):
    assert fleet.run("tolerant", plan(call("idempotent", how="falters"))).output == '["1"]'


def test_an_exit_in_a_task_does_not_stop_the_loop_that_async_tools_share(fleet):
    outcome = fleet.run("tolerant", plan(call("exit_in_a_task"), call("async_read", how="well")))
    assert json.loads(outcome.output) == ["RuntimeError: SystemExit(3)", "1"]


def test_an_error_whose_message_raises_is_a_tool_error_and_no_death(fleet):
    assert fleet.run("tolerant", plan(call("mumble"))).output == '["UnspeakableError"]'


def test_a_returned_iterator_is_read_as_part_of_the_call(fleet):
    def run(tool, how):
        return fleet.run(
            "tolerant", plan(call(tool, how=how)), limits=Limits(max_output_bytes=2000)
        )

    assert run("lazily", "well").output == '["[1,1]"]'
    assert "over 2,000 bytes" in run("lazily", "goes on").output
    assert "inner detail" in run("lazily", "raises").error.message
    assert "timed out" in run("brief_lazily", "hangs").error.message


def test_a_rewrite_does_not_reset_an_aliased_field_to_its_default(fleet):
    error = fleet.run("redacting", plan(call("invoice"))).error
    assert error.code == "INVALID_OUTPUT"
    assert "field 'total'" in error.message


def test_a_refusal_cannot_vouch_for_an_earlier_try(fleet):
    run = fleet.submit("tolerant", plan(*[call("idempotent", how="relents")] * 2))
    outcome = run.result(PATIENCE)
    assert outcome.status == "outcome_unknown" and "no such account" in outcome.error.message
    assert len({one["key"] for one in fleet.ledger("try", run)}) == 1


def test_a_validator_that_hangs_on_a_write_s_result_cannot_keep_the_run_from_ending(fleet):
    assert "was carried out" in fleet.run("tolerant", plan(call("stubborn"))).output
    fleet.release("validator")


def test_a_traceback_is_for_the_operator_and_not_the_model(fleet):
    run = fleet.submit("tolerant", plan(call("read", how="raises")))
    assert "Traceback" not in run.result(PATIENCE).output
    assert "in misbehave" in run.inspect().steps[1].traceback
    assert f"{run.id}:t1_1 Tool read raised" in fleet.logs


def test_a_write_with_an_invalid_result_is_reported_as_done(fleet):
    run = fleet.submit("tolerant", plan(call("write", how="misreports")))
    assert "was carried out" in run.result(PATIENCE).output
    assert not run.inspect().messages[2].is_error


@pytest.mark.parametrize("kind", ["nan", "object", "large"])
def test_a_result_that_cannot_be_stored_is_a_tool_error(fleet, kind):
    limits = Limits(max_output_bytes=2000)
    outcome = fleet.run("tolerant", plan(call("anything", kind=kind)), limits=limits)
    assert "The result is invalid" in outcome.output


@pytest.mark.parametrize("tool", ["read", "async_read"])
def test_a_tool_that_exits_ends_neither_the_worker_nor_its_event_loop(fleet, tool):
    run = fleet.submit("tolerant", plan(call(tool, how="exits"), [call(tool, how="fine")] * 4))
    first, *rest = json.loads(run.result(PATIENCE).output)
    assert "SystemExit" in first and rest == ["1"] * 4
    assert all(worker.alive for worker in fleet.workers)


def test_an_async_tool_is_cancelled_at_its_timeout(fleet):
    run = fleet.submit("tolerant", plan(call("brief_async_read", how="hangs")))
    assert "timed out" in run.result(PATIENCE).output
    assert fleet.wait_for_entries("cancelled", run)


@pytest.mark.parametrize(
    ("bad", "code"),
    [
        (call("read", how="refuses"), "TOOL_FAILED"),
        (call("read", how=[]), "INVALID_INPUT"),
        (call("reed"), "NOT_FOUND"),
        (call("read", how="misreports"), "INVALID_OUTPUT"),
        (call("brief_read", how="hangs"), "TIMEOUT"),
    ],
)
def test_a_strict_agent_fails_on_a_tool_error(fleet, bad, code):
    assert fleet.run("strict", plan(bad)).error.code == code


def test_a_bad_call_gets_its_error_and_the_rest_run_unless_the_agent_is_strict(fleet):
    batch = plan([call("change", name="a"), call("lok"), call("look"), call("look", name="b")])
    first, unknown, invalid, last = json.loads(fleet.run("tolerant", batch).output)
    assert (first, last) == ("a", "b")
    assert "Did you mean 'look'" in unknown and "name: Field required" in invalid
    run = fleet.submit("strict", batch)
    assert run.result(PATIENCE).error.code == "NOT_FOUND"
    assert fleet.ledger("began", run) == []


def test_arguments_that_are_not_json_leave_a_history_that_providers_accept(fleet):
    run = fleet.submit("garbled")
    assert run.result(PATIENCE).output == "done"
    _, asked, result, _ = run.inspect().messages
    assert asked.calls[0].arguments == {} and result.is_error


def test_neighbouring_reads_run_side_by_side_and_a_write_runs_alone(fleet):
    reads = [call("look", name=name, hold=True) for name in "abc"]
    run = fleet.submit("tolerant", plan([*reads, call("change", name="d"), call("look", name="e")]))
    assert {one["name"] for one in fleet.wait_for_entries("began", run, 3)} == {*"abc"}
    fleet.release(run.id)
    assert json.loads(run.result(PATIENCE).output) == [*"abcde"]
    moves = [event.type[5:] for event in run.events() if event.type.startswith("tool.")]
    assert moves == ["started"] * 3 + ["completed"] * 3 + ["started", "completed"] * 2


def test_with_parallel_tools_off_reads_take_turns(fleet):
    run = fleet.submit("serial", plan([call("look", name=name) for name in "abc"]))
    moves = [event.type[5:] for event in run.events() if event.type.startswith("tool.")]
    assert moves == ["started", "completed"] * 3


def test_a_cancelled_run_waits_for_its_started_write_and_starts_no_other(fleet):
    batch = [call("change", name="a", hold=True), call("change", name="b")]
    run = fleet.submit("tolerant", plan(batch))
    fleet.wait_for_entries("began", run)
    run.cancel()
    assert run.status() == "running"
    fleet.release(run.id)
    assert run.result(PATIENCE).status == "cancelled"
    assert sorted(results_in(run)) == ["The run ended, so this call was not carried out.", "a"]


def test_the_context_reaches_a_tool_that_another_calls(fleet):
    run = fleet.submit("tolerant", plan(call("whoami")), user_id="u", headers={"locale": "de"})
    run.result(PATIENCE)
    call_id = run.inspect().messages[2].call_id
    seen = json.loads(results_in(run)[0])
    assert seen == {"run": run.id, "call": call_id, "user": "u", "locale": "de"}


def test_a_tool_with_a_queue_waits_for_that_queue_s_worker(fleet):
    run = fleet.submit("tolerant", plan(call("render")))
    assert fleet.run("tolerant", plan(call("look", name="a"))).status == "succeeded"
    special = fleet.start_worker("--queues", "gpu")
    assert run.result(PATIENCE).output == '["rendered"]'
    assert [one["pid"] for one in fleet.ledger("rendered", run)] == [special.pid]
