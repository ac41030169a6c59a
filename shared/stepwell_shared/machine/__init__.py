"""The rules of a run, as one pure function: (state, what happened) -> (state, effects).

A run alternates between one model step and a batch of calls. `decide` first records each *fact*
(`facts`), which workers, people and timers report. Then it looks once at where the run stands and
owes whatever may go next, or winds the run down if it has been told to end. The *effects*
(`effects`) are data, which the broker writes together with the new state, or not at all.

Facts about a step come only from the holder of its lease, so they are never stale. *Signals* come
from timers and other runs. They may be late, so each is checked against the state.
"""

from collections.abc import Iterable, Sequence
from typing import assert_never

from stepwell_shared.machine import asking, calls, delegation, endings, steps, turns
from stepwell_shared.machine import facts as f
from stepwell_shared.machine.draft import Draft
from stepwell_shared.machine.effects import Effect
from stepwell_shared.machine.state import Run
from stepwell_shared.records.outcomes import RunError


def decide(run: Run, facts: Iterable[f.Fact], now: int) -> tuple[Run, Sequence[Effect]]:
    """Return the state after `facts`, and what must be written with it. `now` is in ms."""
    draft = Draft(run, now)
    for fact in facts:
        _record(draft, fact)
    if draft.run.ending is None:
        calls.start_ready(draft)
        turns.go_on(draft)
    if draft.run.ending is None:
        endings.keep_clock(draft)
    else:
        endings.wind_down(draft)
    return draft.run, draft.effects


def _record(draft: Draft, fact: f.Fact) -> None:
    match fact:
        case f.Opened():
            turns.open_run(draft, fact)
        case f.InputAccepted():
            turns.accept_input(draft, fact)
        case f.ModelStarted():
            turns.start_model(draft, fact)
        case f.ModelReplied():
            turns.finish_model(draft, fact)
        case f.ModelFailed():
            turns.fail_model(draft, fact)
        case f.ModelSkipped():
            turns.fall_back(draft, fact.step)
        case f.Answered():
            turns.accept_answer(draft, fact)
        case f.AnswerInvalid():
            turns.refuse_answer(draft, fact)
        case f.BatchVetted():
            calls.plan(draft, fact)
        case f.ToolStarted():
            calls.start(draft, fact)
        case f.CallReturned():
            calls.finish(draft, fact)
        case f.ToolBroke():
            calls.break_off(draft, fact)
        case f.LateResult():
            calls.keep_late_result(draft, fact)
        case f.AskAgain():
            asking.ask_again(draft, fact)
        case f.Decided():
            asking.decide(draft, fact)
        case f.ApprovalDue():
            asking.expire(draft, fact)
        case f.Delegated():
            delegation.spawn(draft, fact)
        case f.ChildWaits():
            delegation.note_wait(draft, fact)
        case f.ChildEnded():
            delegation.receive(draft, fact)
        case f.Deferred():
            steps.defer(draft, fact)
        case f.Orphaned():
            steps.adopt(draft, fact.step)
        case f.ChoreDone():
            draft.drop(fact.step)
        case f.ChoreFailed():
            steps.retry_chore(draft, fact.step)
        case f.DeadlineDue():
            endings.check_deadline(draft)
        case f.Halt():
            draft.halt(RunError(fact.code, fact.message))
        case _:
            assert_never(fact)
