"""The way from being told to end to having ended."""

from stepwell_shared import ids
from stepwell_shared.machine import clocks, waits
from stepwell_shared.machine import effects as e
from stepwell_shared.machine import facts as f
from stepwell_shared.machine.draft import Draft
from stepwell_shared.machine.state import Ending, Phase, Step, StepKind
from stepwell_shared.machine.waits import approvals, results
from stepwell_shared.records.outcomes import Outcome

# In bytes. A longer turn is copied to its session by a step, a slice at a time.
MOST_COPIED_IN_A_COMMIT = 512 * 1024


def wind_down(draft: Draft) -> None:
    """Start nothing new, and end once no write and no child is under way."""
    if not draft.run.ended:
        draft.driver.abandon(draft)
        for name in draft.run.calls:
            _abandon_call(draft, name)
        run = draft.run
        if run.calls:
            if not run.children_told:
                _tell_those_under_way(draft)
        elif not (run.branch or (run.workflow and run.workflow.open_branches)):
            _finish(draft)
    if draft.run.ended and not draft.run.branch:
        _clear_up(draft)


def _abandon_call(draft: Draft, name: str) -> None:
    call = draft.run.calls[name]
    if call.phase == Phase.DELEGATED or (
        call.phase == Phase.STARTED and call.retry_safety != "harmless"
    ):
        return
    waits.withdraw(draft, name)
    if call.phase == Phase.STARTED:
        draft.emit_call_end(name, "cancelled", f.Bill(None))
    if call.tool_wait:
        results.abandon(draft, name, call.tool_wait)
    elif call.uncertain:
        approvals.end_in_doubt(draft, name, "the run ended before that was settled")
    elif call.phase == Phase.COLLECTING:
        draft.fail_call(name, "This call is over, but the run ended before its result.")
    else:
        draft.fail_call(name, "The run ended, so this call was not carried out.")


def _tell_those_under_way(draft: Draft) -> None:
    draft.set(children_told=True)
    draft.do(e.Interrupt())
    cancel = f.Halt("CANCELLED", f"its parent run {draft.id} ended.")
    for name, call in draft.run.calls.items():
        if call.phase == Phase.DELEGATED:
            draft.do(e.SendSignal(ids.child_id(draft.id, name), "cancel", cancel))


def _finish(draft: Draft) -> None:
    run, ending = draft.run, draft.run.ending
    assert ending
    if not run.has_input:
        _put_away_input(draft, ending)
    draft.driver.close(draft)
    output = draft.output if ending.status == "succeeded" else None
    outcome = Outcome(
        ending.status, output, ending.error, run.cost, run.unconfirmed, run.usage, run.current_agent
    )
    draft.set(ended=True)
    clocks.stop(draft)
    draft.emit("run.completed", status=ending.status, error=ending.error, cost_micros=run.cost)
    draft.do(e.Finish(outcome))
    draft.tell_parent(
        f.ChildEnded(run.spec.parent_step, outcome, run.overran, run.has_written, ending.spent_by)
    )
    # A run that no worker has seen may have the hook, for all that is known of it.
    if run.rules is None or run.rules.tells_of_finish:
        draft.enqueue(ids.FINISH_STEP, Step(StepKind.HOOK, "on_finish"))
    if run.spec.in_schedule_line:
        draft.do(e.LeaveScheduleLine())
    if (session := run.spec.session) and not run.awaits_its_start:
        # Whatever had a turn refused before a model saw it would have every later turn refused.
        joins = run.iterations > 0 or run.reached_model or run.replaced_messages > 0
        if joins and (session.external or draft.run.turn_bytes > MOST_COPIED_IN_A_COMMIT):
            draft.enqueue(ids.SAVE_TURN_STEP, Step(StepKind.SAVE_TURN))
        else:
            draft.do(e.EndTurn(copy=joins))


def _put_away_input(draft: Draft, ending: Ending) -> None:
    """No guard has passed it, so nobody is shown it. Only a resume may still need it."""
    is_refused = ending.error and ending.error.code in ("GUARD_BLOCKED", "INVALID_INPUT")
    if is_refused or draft.run.spec.ancestors:
        draft.do(e.Discard("input", ""))
    else:
        draft.do(e.Move("input", "unaccepted", ""))


def _clear_up(draft: Draft) -> None:
    before, run = draft.before, draft.run
    if ids.SAVE_TURN_STEP in before.steps and ids.SAVE_TURN_STEP not in run.steps:
        draft.do(e.EndTurn(copy=False))
    if not run.steps and (before.steps or not before.ended):
        draft.do(e.Retire(run.rules.retention if run.rules else None))
