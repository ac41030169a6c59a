"""The step that summarizes older messages before a model call. It gets one try, and may fail."""

from stepwell_shared import ids
from stepwell_shared.machine import effects as e
from stepwell_shared.machine import facts as f
from stepwell_shared.machine.draft import Draft
from stepwell_shared.machine.drivers import model_calls
from stepwell_shared.machine.state import NewSummary, Step, StepKind


def begin(draft: Draft, model_step: str) -> None:
    draft.drop(model_step)
    draft.set(summarized_for=draft.run.iterations + 1)
    draft.enqueue(ids.summary_step(draft.run.summarized_for), Step(StepKind.SUMMARY))


def end(draft: Draft, fact: f.Summarized) -> None:
    if fact.failure:
        model_calls.emit_failure(draft, fact.step, *fact.failure, fact.bill)
    elif fact.summary:
        model_calls.emit_end(draft, "model.completed", fact.step, fact.bill)
        keep(draft, fact.summary)
    draft.drop(fact.step)


def keep(draft: Draft, summary: NewSummary) -> None:
    draft.do(e.Keep("summary", "", summary))
    draft.set(has_new_summary=True, summarized_for=draft.run.iterations + 1)
