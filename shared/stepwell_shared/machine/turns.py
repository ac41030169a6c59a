"""The model's side of the loop: replies, retries, fallbacks and the answer."""

from msgspec import structs

from stepwell_shared import ids
from stepwell_shared.machine import effects as e
from stepwell_shared.machine import facts as f
from stepwell_shared.machine.draft import Draft
from stepwell_shared.machine.state import Ending, Step
from stepwell_shared.records.messages import Message
from stepwell_shared.records.outcomes import RunError
from stepwell_shared.values import as_text

RETRIES_FOR_A_MODEL = 2


def open_run(draft: Draft, fact: f.Opened) -> None:
    draft.set(rules=fact.rules)
    draft.emit("run.started", agent=draft.run.order.agent, version=fact.rules.version)


def accept_input(draft: Draft, fact: f.InputAccepted) -> None:
    draft.set(has_input=True)
    if fact.rewritten:
        draft.do(e.Keep("input", "", fact.value))
    draft.do(e.Append(Message("user", as_text(fact.value))))


def start_model(draft: Draft, fact: f.ModelStarted) -> None:
    draft.begin(fact.step, fact.ceiling, subject=fact.model)
    draft.emit("model.started", step=fact.step, model=fact.model)


def finish_model(draft: Draft, fact: f.ModelReplied) -> None:
    _emit_end(draft, "model.completed", fact.step, fact.bill)
    draft.drop(fact.step)
    draft.set(iterations=draft.run.iterations + 1, model_index=0)


def fail_model(draft: Draft, fact: f.ModelFailed) -> None:
    emit_failure(draft, fact.step, fact.reason, fact.message, fact.bill)
    step = draft.run.steps[fact.step]
    backoff = draft.rules.retry_delay * 2**step.failures * (1 + fact.jitter / 2)
    delay = max(backoff, fact.retry_after or 0)
    in_time = draft.run.deadline is None or draft.now + delay * 1000 < draft.run.deadline
    if fact.retryable and step.failures < RETRIES_FOR_A_MODEL and in_time:
        draft.owe(fact.step, structs.replace(step, failures=step.failures + 1), delay)
    elif fact.has_fallback:
        fall_back(draft, fact.step)
    else:
        problem = f"model {step.subject!r} failed ({fact.reason}): {fact.message.rstrip('.')}."
        draft.halt(RunError("MODEL_FAILED", f"{problem} {fact.cure}".rstrip()))


def emit_failure(draft: Draft, step: str, reason: str, message: str, bill: f.Bill) -> None:
    _emit_end(draft, "model.failed", step, bill, reason=reason, message=message)
    draft.set_step(step, started=False)
    reset_stream(draft)


def fall_back(draft: Draft, step: str) -> None:
    draft.set(model_index=draft.run.model_index + 1)
    draft.owe(step, Step("model", deaths=draft.run.steps[step].deaths))


def accept_answer(draft: Draft, fact: f.Answered) -> None:
    if draft.run.ending is None:
        draft.do(e.Append(fact.message))
        draft.output = fact.output
        draft.set(ending=Ending("succeeded"))


def refuse_answer(draft: Draft, fact: f.AnswerInvalid) -> None:
    reset_stream(draft)
    if draft.run.invalid_answers >= draft.rules.output_retries:
        problem = f"the answer doesn't fit the agent's output: {fact.problem}"
        draft.halt(RunError("INVALID_OUTPUT", f"{problem} Raise output_retries to ask again."))
        return
    draft.set(invalid_answers=draft.run.invalid_answers + 1)
    draft.do(e.Append(fact.message))
    correction = f"That answer is invalid: {fact.problem} Answer again, in the form asked for."
    draft.do(e.Append(Message("user", correction, is_error=True)))


def reset_stream(draft: Draft) -> None:
    if draft.rules.streams:
        draft.emit("output.reset")


def go_on(draft: Draft) -> None:
    """Owe the next model step if the batch is over and nothing says to stop."""
    run = draft.run
    step = ids.model_step(run.iterations + 1)
    if run.calls or step in run.steps:
        return
    if _should_stop(draft):
        draft.set(ending=Ending("stopped"))
    elif run.iterations >= draft.rules.bounds.max_iterations:
        problem = f"no answer after {run.iterations} model calls. Raise Limits.max_iterations."
        draft.halt(RunError("LIMIT_EXCEEDED", problem))
    else:
        draft.owe(step, Step("model"))


def _should_stop(draft: Draft) -> bool:
    counts = {"tool_calls": draft.run.tool_calls, "steps": draft.run.iterations}
    return draft.run.saw_stop_tool or any(
        isinstance(condition.value, int) and counts[condition.kind] >= condition.value
        for condition in draft.rules.stop_when
    )


def _emit_end(draft: Draft, type: str, step: str, bill: f.Bill, **data: str) -> None:
    draft.set(usage=draft.run.usage + bill.usage)
    model = draft.run.steps[step].subject
    usage = structs.asdict(bill.usage)
    draft.emit(type, step=step, model=model, usage=usage, **draft.charge(step, bill), **data)
