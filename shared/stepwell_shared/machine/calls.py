"""A batch of tool calls: what may run when, and the failure table."""

from typing import Literal

from stepwell_shared import ids
from stepwell_shared.definitions.limits import StopCondition
from stepwell_shared.machine import asking, turns
from stepwell_shared.machine import effects as e
from stepwell_shared.machine import facts as f
from stepwell_shared.machine.draft import Draft
from stepwell_shared.machine.state import MAX_TRIES, Call, Hazard, Step
from stepwell_shared.records.outcomes import RunError

Mishap = Literal["raised", "timed out", "lost its worker"]
Remedy = Literal["tool error", "run again", "in doubt"]

FAILURE_TABLE: dict[Hazard, dict[Mishap, Remedy]] = {
    "harmless": {"raised": "tool error", "timed out": "tool error", "lost its worker": "run again"},
    "idempotent": {"raised": "run again", "timed out": "run again", "lost its worker": "run again"},
    "undeclared": {"raised": "tool error", "timed out": "in doubt", "lost its worker": "in doubt"},
    "write": {"raised": "in doubt", "timed out": "in doubt", "lost its worker": "in doubt"},
}


def plan(draft: Draft, fact: f.BatchVetted) -> None:
    turns.reset_stream(draft)
    total = draft.run.tool_calls + len(fact.calls)
    if total > (most := draft.rules.bounds.max_tool_calls):
        problem = f"{total} tool calls would pass the limit of {most}. Raise Limits.max_tool_calls."
        draft.halt(RunError("LIMIT_EXCEEDED", problem))
    for vetted in fact.calls:
        if vetted.error and draft.rules.fails_on_tool_error:
            draft.halt(_failure(vetted.call, vetted.error))
    if draft.run.ending:
        return
    draft.set(tool_calls=total)
    draft.do(e.Append(fact.message))
    for position, (asked, vetted) in enumerate(zip(fact.message.calls, fact.calls, strict=True), 1):
        name = ids.call_step(draft.run.iterations, position)
        draft.set(calls={**draft.run.calls, name: vetted.call})
        if vetted.error:
            finish(draft, f.CallReturned(name, vetted.error.message, is_error=True))
            continue
        draft.do(e.Keep("input", name, asked.arguments))
        if vetted.gated:
            asking.ask(draft, name, "approval")


def start_ready(draft: Draft) -> None:
    """Owe the first unfinished call, with its neighbours if they may all run side by side."""
    for position, (name, call) in enumerate(draft.run.calls.items()):
        if position and not call.side_by_side:
            return
        if call.phase == "planned":
            draft.set_call(name, phase="owed")
            kind: Literal["delegate", "tool"] = "delegate" if call.delegate else "tool"
            draft.owe(name, Step(kind, call.delegate or call.tool, call.queue))
        if not call.side_by_side:
            return


def start(draft: Draft, fact: f.ToolStarted) -> None:
    tries = draft.run.calls[fact.step].tries + 1
    call = draft.set_call(
        fact.step, phase="started", hazard=fact.hazard, version=fact.version, tries=tries
    )
    draft.begin(fact.step, fact.ceiling)
    call_id = ids.call_id(draft.id, fact.step)
    draft.emit("tool.started", step=fact.step, call_id=call_id, tool=call.tool)


def finish(draft: Draft, fact: f.CallReturned) -> None:
    call = draft.run.calls[fact.step]
    if fact.trace:
        draft.do(e.Keep("trace", fact.step, fact.trace))
    if fact.code == "TOOL_FAILED" and call.phase == "started" and call.uncertain and call.tries > 1:
        # Told only of this refusal, the model would ask again, under a new key.
        why = f"an earlier try gave no result, and the last was refused ({fact.content})"
        give_up(draft, fact.step, why, fact.bill, in_doubt=True)
        return
    # A child's end has its own event. A delegate that was refused has no child.
    if not call.delegate or call.phase == "owed":
        draft.emit_call_end(fact.step, "error" if fact.is_error else "ok", fact.bill)
    draft.close_call(fact.step, fact.content, fact.is_error)
    if fact.code and draft.rules.fails_on_tool_error:
        draft.halt(_failure(call, RunError(fact.code, fact.content)))
    if not fact.is_error and StopCondition("tool", call.tool) in draft.rules.stop_when:
        draft.set(saw_stop_tool=True)


def break_off(draft: Draft, fact: f.ToolBroke) -> None:
    if fact.trace:
        draft.do(e.Keep("trace", fact.step, fact.trace))
    mend(draft, fact.step, fact.how, fact.message, fact.bill)


def mend(draft: Draft, name: str, mishap: Mishap, message: str, bill: f.Bill) -> None:
    """Do what the failure table says for a started call that gave no result."""
    call, step = draft.run.calls[name], draft.run.steps[name]
    remedy = FAILURE_TABLE[call.hazard][mishap]
    harmless = call.hazard == "harmless"
    if remedy == "tool error":
        code: Literal["TIMEOUT", "TOOL_FAILED"]
        code = "TIMEOUT" if mishap == "timed out" else "TOOL_FAILED"
        finish(draft, f.CallReturned(name, message, bill, code, is_error=True))
    elif remedy == "run again" and call.tries < MAX_TRIES and step.deaths < MAX_TRIES:
        draft.emit_call_end(name, "retrying", bill)
        draft.set_call(name, phase="owed", uncertain=call.uncertain or not harmless)
        backoff = draft.rules.retry_delay * 2 ** (call.tries - 1)
        draft.owe(name, step, 0 if mishap == "lost its worker" else backoff)
    else:
        give_up(draft, name, message, bill, in_doubt=not harmless)


def give_up(draft: Draft, name: str, message: str, bill: f.Bill, in_doubt: bool) -> None:
    call = draft.run.calls[name]
    if in_doubt or call.uncertain:
        draft.emit_call_end(name, "in_doubt", bill)
        asking.doubt(draft, name, message)
        return
    problem = f"{MAX_TRIES} workers died while running it. Look for what in it ends its process."
    finish(draft, f.CallReturned(name, problem, bill, is_error=True))
    draft.halt(_failure(call, RunError("TOOL_FAILED", problem)))


def keep_late_result(draft: Draft, fact: f.LateResult) -> None:
    draft.do(e.Keep("late", fact.step, fact.content))


def _failure(call: Call, error: RunError) -> RunError:
    return RunError(error.code, f"tool {call.tool!r}: {error.message[:2000]}")
