"""Steps that did not run their course: put off, lost with their worker, or failed."""

from msgspec.structs import replace

from stepwell_shared.machine import calls
from stepwell_shared.machine import facts as f
from stepwell_shared.machine.draft import Draft
from stepwell_shared.machine.drivers import model_calls
from stepwell_shared.machine.state import MAX_TRIES, Phase, StepKind
from stepwell_shared.records.outcomes import RunError

MAX_HOOK_TRIES = 20
MAX_FOLLOW_UP_DELAY = 300
_ASK_A_MODEL = (StepKind.MODEL, StepKind.SUMMARY)


def defer(draft: Draft, fact: f.Deferred) -> None:
    draft.set_step(fact.step, unserved_since=fact.unserved_since, waits_for=fact.waits_for)
    draft.enqueue(fact.step, draft.run.steps[fact.step], fact.delay, fact.waitlist, fact.need)


def undo_start(draft: Draft, fact: f.NotStarted) -> None:
    name = fact.step
    if draft.run.steps[name].kind in _ASK_A_MODEL:
        why = f"not started: it waits for {fact.waits_for}"
        model_calls.emit_failure(draft, name, "unavailable", why, f.Bill())
    else:
        draft.emit_call_end(name, "retrying", f.Bill())
        draft.set_call(name, phase=Phase.QUEUED, tries=draft.run.calls[name].tries - 1)
    defer(draft, f.Deferred(name, fact.delay, waits_for=fact.waits_for))


def recover_orphan(draft: Draft, signal: f.Orphaned) -> None:
    if signal.step in draft.run.steps:
        _recover(draft, signal.step, "its worker died")


def recover_from_internal_error(draft: Draft, fact: f.InternalError) -> None:
    """Go on as if the worker had died: a cause such as a lack of memory may pass."""
    if fact.step in draft.run.steps:
        why = f"Stepwell's own code raised {fact.error}"
        draft.set_step(fact.step, internal_error=why)
        _recover(draft, fact.step, why)


def _recover(draft: Draft, name: str, why: str) -> None:
    """Deal with a try that will never report how far it got."""
    draft.set_step(name, lost_tries=draft.run.steps[name].lost_tries + 1)
    step = draft.run.steps[name]
    if step.kind == StepKind.TOOL and step.started:
        calls.follow_failure_table(draft, name, "lost its worker", why, f.Bill(None))
        return
    if step.kind in _ASK_A_MODEL and step.started:
        model_calls.emit_failure(draft, name, "unavailable", why, f.Bill(None))
    if step.kind == StepKind.SUMMARY:
        draft.drop(name)
    elif step.lost_tries < MAX_TRIES:
        draft.enqueue(name, step)
    elif step.kind == StepKind.MODEL:
        problem = f"{MAX_TRIES} workers died in this model step. Their logs say what it ran."
        draft.halt(calls.internal_failure(step) or RunError("MODEL_FAILED", problem))
    elif step.kind == StepKind.FLOW and draft.run.ending is None:
        problem = f"{MAX_TRIES} workers died in this workflow's code. Their logs say where."
        draft.halt(calls.internal_failure(step) or RunError("WORKFLOW_FAILED", problem))
    elif step.kind in (StepKind.FLOW, StepKind.SAVE_TURN):
        retry_follow_up(draft, name)
    elif step.kind in (StepKind.HOOK, StepKind.PROBE):
        draft.drop(name)
    else:
        calls.give_up(draft, name, why, f.Bill(), in_doubt=False)


def retry_follow_up(draft: Draft, name: str) -> None:
    """A hook is given up in the end. A turn's messages never are, nor a workflow's end."""
    step = draft.run.steps[name]
    if step.kind == StepKind.HOOK and step.failures + 1 >= MAX_HOOK_TRIES:
        draft.drop(name)
        return
    delay = min(draft.rules.retry_delay * 2 ** min(step.failures, 20), MAX_FOLLOW_UP_DELAY)
    draft.enqueue(name, replace(step, failures=step.failures + 1), delay)
