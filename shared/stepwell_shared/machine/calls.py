"""One call, from its start to its result, and the failure table for a try that gives none."""

from typing import Literal

from stepwell_shared.machine import effects as e
from stepwell_shared.machine import facts as f
from stepwell_shared.machine import waits
from stepwell_shared.machine.draft import Draft
from stepwell_shared.machine.state import MAX_TRIES, Call, Phase, RetrySafety, Step, StepKind
from stepwell_shared.machine.waits import approvals, results
from stepwell_shared.records.outcomes import RunError

Recovery = Literal["tool error", "run again", "in doubt"]

WITHDRAWN = "The workflow withdrew this call, so it was not carried out."

FAILURE_TABLE: dict[RetrySafety, dict[f.Failure, Recovery]] = {
    "harmless": {"raised": "tool error", "timed out": "tool error", "lost its worker": "run again"},
    "idempotent": {"raised": "run again", "timed out": "run again", "lost its worker": "run again"},
    "undeclared": {"raised": "tool error", "timed out": "in doubt", "lost its worker": "in doubt"},
    "write": {"raised": "in doubt", "timed out": "in doubt", "lost its worker": "in doubt"},
}


def open_call(draft: Draft, new: f.NewCall) -> None:
    """Add a call to the run. Unless something must come first, its driver then enqueues it."""
    name, vetted = new.step, new.vetted
    draft.set(calls={**draft.run.calls, name: vetted.call})
    if vetted.error:
        finish(draft, f.CallReturned(name, vetted.error.message, is_error=True))
        return
    draft.do(e.Keep("input", name, new.input if vetted.edit is None else vetted.edit))
    if vetted.edit is not None:
        draft.do(e.Keep("unedited", name, new.input))
    if vetted.late_result is not None:
        draft.do(e.Keep("late", name, vetted.late_result))
    if vetted.call.uncertain:
        approvals.ask(draft, name, "doubt", "it was in doubt when the run that this resumes ended")
    elif vetted.call.may_be_withdrawn:
        draft.fail_call(name, WITHDRAWN, "withdrawn")
    elif vetted.wait:
        waits.park(draft, f.WaitReturned(name, vetted.wait, is_checked=vetted.wait_is_checked))
    elif vetted.needs_approval:
        approvals.ask(draft, name, "approval", vetted.warning)


def enqueue(draft: Draft, name: str) -> None:
    call = draft.set_call(name, phase=Phase.QUEUED)
    kind = StepKind.DELEGATE if call.delegate else StepKind.TOOL
    draft.enqueue(name, Step(kind, call.delegate or call.tool, call.queue))


def start(draft: Draft, fact: f.ToolStarted) -> None:
    call = draft.set_call(
        fact.step,
        phase=Phase.STARTED,
        tries=draft.run.calls[fact.step].tries + 1,
        retry_safety=fact.retry_safety,
        version=fact.version,
        approvers=fact.approvers,
    )
    draft.begin(fact.step, fact.ceiling)
    draft.require_live(writes=fact.retry_safety != "harmless")
    call_id = draft.run.spec.call_id(fact.step)
    draft.emit("tool.started", step=fact.step, call_id=call_id, tool=call.tool)


def finish(draft: Draft, fact: f.CallReturned) -> None:
    call = draft.run.calls[fact.step]
    if call.settling:
        results.close(draft, fact)
        return
    if fact.trace:
        draft.do(e.Keep("trace", fact.step, fact.trace))
    if (
        fact.code == "TOOL_FAILED"
        and call.phase == Phase.STARTED
        and call.uncertain
        and call.tries > 1
    ):
        # Told only of this refusal, the model would ask again, under a new key.
        why = f"an earlier try gave no result, and the last was refused ({fact.content})"
        give_up(draft, fact.step, why, fact.bill, in_doubt=True)
        return
    # A child's end has its own event. A delegate that was refused has no child.
    if not call.delegate or call.phase == Phase.QUEUED:
        draft.emit_call_end(fact.step, "error" if fact.is_error else "ok", fact.bill)
    draft.close_call(fact)


def fail_try(draft: Draft, fact: f.ToolBroke) -> None:
    if fact.trace:
        draft.do(e.Keep("trace", fact.step, fact.trace))
    if fact.stalls_its_worker:
        _isolate(draft, fact.step)
    follow_failure_table(draft, fact.step, fact.how, fact.message, fact.bill)


def follow_failure_table(
    draft: Draft, name: str, failure_kind: f.Failure, message: str, bill: f.Bill
) -> None:
    """Do what the failure table says for a started call that gave no result."""
    call, step = draft.run.calls[name], draft.run.steps[name]
    recovery = FAILURE_TABLE[call.retry_safety][failure_kind]
    harmless = call.retry_safety == "harmless"
    if failure_kind == "lost its worker" and not step.internal_error:
        _isolate(draft, name)
    if recovery == "tool error":
        code: Literal["TIMEOUT", "TOOL_FAILED"]
        code = "TIMEOUT" if failure_kind == "timed out" else "TOOL_FAILED"
        finish(draft, f.CallReturned(name, message, bill, code, is_error=True, broke=True))
    elif recovery == "run again" and call.tries < MAX_TRIES and step.lost_tries < MAX_TRIES:
        draft.emit_call_end(name, "retrying", bill)
        draft.set_call(name, phase=Phase.QUEUED, uncertain=call.uncertain or not harmless)
        backoff = draft.rules.retry_delay * 2 ** (call.tries - 1)
        draft.enqueue(name, step, 0 if failure_kind == "lost its worker" else backoff)
    else:
        give_up(draft, name, message, bill, in_doubt=not harmless)


def _isolate(draft: Draft, name: str) -> None:
    if (tool := draft.run.calls[name].tool) not in draft.run.isolated_tools:
        draft.set(isolated_tools=(*draft.run.isolated_tools, tool))


def give_up(draft: Draft, name: str, message: str, bill: f.Bill, in_doubt: bool) -> None:
    call = draft.run.calls[name]
    if in_doubt or call.uncertain:
        draft.emit_call_end(name, "in_doubt", bill)
        approvals.doubt(draft, name, message)
        return
    step = draft.run.steps[name]
    if step.lost_tries >= MAX_TRIES:
        what_happened = f"{MAX_TRIES} workers died while running it."
    else:
        what_happened = f"none of {MAX_TRIES} tries gave a result. In the last, {message}."
    problem = f"{what_happened} Look for what in it ends its process."
    error = internal_failure(step) or RunError("TOOL_FAILED", problem)
    draft.halt(failure(call, error))
    finish(draft, f.CallReturned(name, error.message, bill, is_error=True, status="unfinished"))


def internal_failure(step: Step) -> RunError | None:
    """Return the error of a step that has run out of tries, if Stepwell itself is to blame."""
    if not step.internal_error:
        return None
    cure = "That is a bug in Stepwell: report it with the traceback from the worker's log."
    return RunError("INTERNAL_ERROR", f"{step.internal_error}. {cure}")


def keep_late_result(draft: Draft, fact: f.LateResult) -> None:
    draft.do(e.Keep("late", fact.step, fact.content))


def failure(call: Call, error: RunError) -> RunError:
    return RunError(error.code, f"tool {call.tool!r}: {error.message[:2000]}")
