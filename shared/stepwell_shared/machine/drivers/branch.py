"""The driver of one call of a workflow, which has a state of its own.

So calls that run side by side never contend for a commit, and no commit grows with their number.
A branch goes through the same rules as any call. Its one result is an entry in the history.
"""

from stepwell_shared import ids
from stepwell_shared.machine import calls, clocks, waits
from stepwell_shared.machine import effects as e
from stepwell_shared.machine import facts as f
from stepwell_shared.machine.draft import Draft
from stepwell_shared.machine.history import TOO_DEEP, TOO_MANY, Entry
from stepwell_shared.machine.state import Activity, Call, Ending, Phase, Run
from stepwell_shared.machine.unfinished import left_by, status_of, took_effect
from stepwell_shared.machine.waits import results
from stepwell_shared.records.outcomes import RunError

_REFUSED_BY = {TOO_DEEP: "max_depth", TOO_MANY: "max_descendants"}


def open_branch(workflow: Draft, new: f.NewCall) -> Activity | None:
    """Add a branch to a workflow's commit, and return what it begins with."""
    run = Run(workflow.run.spec, workflow.run.rules, has_input=True, branch=new.step)
    draft = Draft(run, workflow.now, workflow.driver_of)
    calls.open_call(draft, new)
    advance(draft)
    _store_result(draft)
    workflow.effects += draft.effects
    workflow.do(e.OpenBranch(draft.run, activity_of(draft.run)))
    return activity_of(draft.run)


def withdraw(draft: Draft) -> None:
    name = draft.run.branch
    if (call := draft.run.calls.get(name)) is None or call.is_withdrawn:
        return
    draft.set_call(name, is_withdrawn=True)
    if call.phase == Phase.DELEGATED and not call.child_wrote:
        draft.do(e.SendSignal(ids.child_id(draft.id, name), "withdraw", f.Withdrawn()))


def advance(draft: Draft) -> None:
    name = draft.run.branch
    if (call := draft.run.calls.get(name)) is None:
        return
    # Asked at each turn, since a write that had started may turn out never to have been made.
    if call.may_be_withdrawn and call.phase != Phase.DELEGATED:
        waits.withdraw(draft, name)
        if call.phase == Phase.STARTED:
            draft.emit_call_end(name, "cancelled", f.Bill(None))
        if call.tool_wait:
            results.abandon(draft, name, call.tool_wait, "withdrawn")
        else:
            draft.fail_call(name, calls.WITHDRAWN, "withdrawn")
    elif call.phase == Phase.PLANNED:
        calls.enqueue(draft, name)


def take_result(draft: Draft, call: Call, result: f.CallReturned) -> None:
    draft.result = call, result
    if call.delegate and result.is_error and (limit := _REFUSED_BY.get(result.content)):
        problem = f"delegating to {call.delegate!r} would pass Limits.{limit}. Raise it."
        draft.halt(RunError("LIMIT_EXCEEDED", problem))


def abandon(draft: Draft) -> None:
    """A branch has no step but its call's."""


def close(draft: Draft) -> None:
    """Tell the workflow what has changed. This comes last in each of a branch's transitions."""
    _store_result(draft)
    before, run = draft.before, draft.run
    if activity_of(run) != activity_of(before):
        draft.do(e.MoveBranch(activity_of(run)))
    if run.ended and not run.steps:
        draft.do(e.Retire(None))


def activity_of(branch: Run) -> Activity | None:
    if branch.ended:
        return None
    if branch.ending:
        return Activity.ENDING
    if branch.is_parked:
        return Activity.PARKED
    return Activity.BUSY if branch.status == "running" else Activity.HELD_UP


def _store_result(draft: Draft) -> None:
    if draft.result is None:
        return
    (call, result), run = draft.result, draft.run
    unfinished = left_by(draft.id, call, result)
    entry = Entry(
        "tool",
        result.content,
        call_id=run.spec.call_id(result.step),
        name=call.tool,
        is_error=status_of(result) != "ok",
        at=draft.now,
        step=result.step,
        # What a call ran into while its run was ending is no failure for code to see.
        status="unfinished" if unfinished and run.ending else status_of(result),
        took_effect=took_effect(call, result),
        is_from_a_wait=call.tool_wait is not None,
        outcome=result.outcome,
        unfinished=unfinished,
        spent=run.spending if any((run.cost, run.usage.total_tokens)) else None,
        overran=run.overran,
        ending=run.ending,
    )
    draft.do(e.Append(entry))
    clocks.stop(draft)
    draft.set(ending=run.ending or Ending("succeeded"), ended=True)
    if run.ending and (error := run.ending.error) and error.code != "CANCELLED":
        # The entry says so too, but calls that are queued must not start before it is read.
        _, number = ids.place_of_call(run.branch)
        halt = f.Halt(error.code, error.message, run.ending.spent_by)
        draft.do(e.SendSignal(draft.id, f"halted-by-{number}", halt))
