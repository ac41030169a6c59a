"""The rules of a run, as one pure function: (state, what happened) -> (state, effects).

`transition` first records each *fact* (`facts`), which workers, people and timers report. Then it
looks once at where the run stands: its *driver* (`drivers`) enqueues whatever may go next, or the
run is wound down (`endings`) if it has been told to end. The *effects* (`effects`) are data, which
the broker writes together with the new state, or not at all.

Facts about a step come only from the holder of its lease, so they are never stale. *Signals* come
from timers and other runs. They may be late, so each is checked against the state.
"""

from collections.abc import Iterable, Sequence
from typing import assert_never

from stepwell_shared.machine import calls, clocks, delegation, endings, retries, waits
from stepwell_shared.machine import facts as f
from stepwell_shared.machine.draft import Draft, Driver
from stepwell_shared.machine.drivers import agent_loop, branch, model_calls, summaries, workflow
from stepwell_shared.machine.effects import Effect, Inherit
from stepwell_shared.machine.state import Run
from stepwell_shared.machine.waits import approvals, notifications
from stepwell_shared.records.outcomes import RunError


def transition(run: Run, facts: Iterable[f.Fact], now: int) -> tuple[Run, Sequence[Effect]]:
    """Return the state after `facts`, and what must be written with it. `now` is in ms."""
    draft = Draft(run, now, _driver_of)
    for fact in facts:
        _record(draft, fact)
    if draft.run.ending is None and not draft.run.awaits_its_start:
        draft.driver.advance(draft)
    if draft.run.ending is None:
        clocks.keep(draft)
    else:
        endings.wind_down(draft)
    if run.branch:
        branch.close(draft)
    return draft.run, draft.effects


def _driver_of(run: Run) -> Driver:
    if run.rules and run.rules.is_workflow:
        return branch if run.branch else workflow
    return agent_loop


def _take_over(draft: Draft, fact: f.TakenOver) -> None:
    draft.set(has_input=True, tool_calls=fact.tool_calls, has_written=fact.has_written)
    draft.do(Inherit(draft.run.cost, fact.descendants))
    (workflow if draft.rules.is_workflow else agent_loop).take_over(draft, fact)


def _record(draft: Draft, fact: f.Fact) -> None:
    # Cases are tried in turn, so those of a plain step come first.
    match fact:
        case f.ToolStarted():
            calls.start(draft, fact)
        case f.CallReturned():
            calls.finish(draft, fact)
        case f.ModelStarted():
            model_calls.start_model(draft, fact)
        case f.ModelReplied():
            model_calls.finish_model(draft, fact)
        case f.BatchVetted():
            agent_loop.accept_batch(draft, fact)
        case f.FlowAdvanced():
            workflow.go_on(draft, fact)
        case f.Answered():
            agent_loop.accept_answer(draft, fact)
        case f.Opened():
            agent_loop.open_run(draft, fact)
        case f.InputAccepted():
            agent_loop.accept_input(draft, fact)
        case f.HandedOver():
            agent_loop.change_rules(draft, fact.rules)
        case f.Instructed():
            agent_loop.keep_instructions(draft, fact)
        case f.Steered():
            agent_loop.keep_steering(draft, fact)
        case f.SteeringVetted():
            agent_loop.take_steering(draft, fact)
        case f.SummaryDue():
            summaries.begin(draft, fact.step)
        case f.Summarized():
            summaries.end(draft, fact)
        case f.FilesRefused():
            agent_loop.drop_files(draft, fact)
        case f.ModelFailed():
            model_calls.fail_model(draft, fact)
        case f.ModelSkipped():
            model_calls.fall_back(draft, fact.step)
        case f.AnswerInvalid():
            agent_loop.refuse_answer(draft, fact)
        case f.ReplyKept():
            agent_loop.keep_reply(draft, fact.message)
        case f.TakenOver():
            _take_over(draft, fact)
        case f.TimerDue():
            workflow.fire_timer(draft)
        case f.Withdrawn() if draft.run.branch:
            branch.withdraw(draft)
        case f.Withdrawn():
            delegation.withdraw_run(draft)
        case f.ToolBroke():
            calls.fail_try(draft, fact)
        case f.LateResult():
            calls.keep_late_result(draft, fact)
        case f.AskAgain():
            approvals.ask_again(draft, fact)
        case f.Decided():
            waits.decide(draft, fact)
        case f.WaitReturned():
            waits.begin(draft, fact)
        case f.Notified():
            notifications.receive(draft, fact)
        case f.WaitResultRefused():
            waits.go_on(draft, fact)
        case f.WaitExpired():
            waits.expire(draft, fact)
        case f.Delegated():
            delegation.spawn(draft, fact)
        case f.ChildWaits():
            delegation.note_wait(draft, fact)
        case f.ChildEnded():
            delegation.receive(draft, fact)
        case f.Deferred():
            retries.defer(draft, fact)
        case f.NotStarted():
            retries.undo_start(draft, fact)
        case f.Orphaned():
            retries.recover_orphan(draft, fact)
        case f.InternalError():
            retries.recover_from_internal_error(draft, fact)
        case f.FollowUpDone():
            draft.drop(fact.step)
        case f.FollowUpFailed():
            retries.retry_follow_up(draft, fact.step)
        case f.DeadlineDue():
            clocks.check_deadline(draft)
        case f.BudgetWaitOver():
            clocks.check_budget_deadline(draft)
        case f.StartDue():
            clocks.start(draft)
        case f.Halt():
            draft.halt(RunError(fact.code, fact.message), fact.spent_by)
        case _:
            assert_never(fact)
