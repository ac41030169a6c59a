"""One request to a model: its reservation, its retries and its fallbacks."""

from msgspec import structs

from stepwell_shared.machine import facts as f
from stepwell_shared.machine.draft import Draft
from stepwell_shared.machine.state import Step, StepKind
from stepwell_shared.records.outcomes import RunError

RETRIES_FOR_A_MODEL = 2
_TURNED_AWAY = ("authentication", "rate limit", "rejected", "refused")


def start_model(draft: Draft, fact: f.ModelStarted) -> None:
    draft.begin(fact.step, fact.ceiling, subject=fact.model)
    draft.emit("model.started", step=fact.step, model=fact.model)


def finish_model(draft: Draft, fact: f.ModelReplied) -> None:
    emit_end(draft, "model.completed", fact.step, fact.bill)
    draft.drop(fact.step)
    draft.set(iterations=draft.run.iterations + 1, model_index=0, window_bytes=None)


def fail_model(draft: Draft, fact: f.ModelFailed) -> None:
    emit_failure(draft, fact.step, fact.reason, fact.message, fact.bill)
    note_reach(draft, fact.reason not in _TURNED_AWAY)
    step = draft.run.steps[fact.step]
    backoff = draft.rules.retry_delay * 2**step.failures * (1 + fact.jitter / 2)
    delay = max(backoff, fact.retry_after or 0)
    in_time = draft.run.deadline is None or draft.now + delay * 1000 < draft.run.deadline
    if fact.window_bytes is not None:
        draft.set(window_bytes=fact.window_bytes)
        draft.enqueue(fact.step, step)
    elif fact.retryable and step.failures < RETRIES_FOR_A_MODEL and in_time:
        draft.enqueue(fact.step, structs.replace(step, failures=step.failures + 1), delay)
    elif fact.has_fallback:
        fall_back(draft, fact.step)
    else:
        problem = f"model {step.subject!r} failed ({fact.reason}): {fact.message.rstrip('.')}."
        draft.halt(RunError("MODEL_FAILED", f"{problem} {fact.cure}".rstrip()))


def note_reach(draft: Draft, reached: bool) -> None:
    if draft.run.spec.session and not draft.run.iterations:
        draft.set(reached_model=reached)


def emit_failure(draft: Draft, step: str, reason: str, message: str, bill: f.Bill) -> None:
    emit_end(draft, "model.failed", step, bill, reason=reason, message=message)
    draft.set_step(step, started=False)
    if draft.run.steps[step].kind == StepKind.MODEL:
        reset_stream(draft)


def fall_back(draft: Draft, step: str) -> None:
    draft.set(model_index=draft.run.model_index + 1, window_bytes=None)
    last = draft.run.steps[step]
    fresh = Step(StepKind.MODEL, lost_tries=last.lost_tries, internal_error=last.internal_error)
    draft.enqueue(step, fresh)


def reset_stream(draft: Draft) -> None:
    if draft.rules.streams:
        draft.emit("output.reset")


def emit_end(draft: Draft, type: str, step: str, bill: f.Bill, **data: str) -> None:
    draft.set(usage=draft.run.usage + bill.usage)
    model = draft.run.steps[step].subject
    usage = structs.asdict(bill.usage)
    draft.emit(type, step=step, model=model, usage=usage, **draft.charge(step, bill), **data)
