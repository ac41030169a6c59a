"""The driver of a workflow: give its code the new history, and open a branch for each new call.

Between its steps the workflow's next step sleeps. A branch's result or a timer wakes it.
"""

from msgspec.structs import replace

from stepwell_shared import ids
from stepwell_shared.machine import effects as e
from stepwell_shared.machine import facts as f
from stepwell_shared.machine.draft import Draft
from stepwell_shared.machine.drivers import branch
from stepwell_shared.machine.history import Entry, no_answer
from stepwell_shared.machine.state import Activity, Call, Ending, Step, StepKind, Workflow
from stepwell_shared.records.outcomes import RunError
from stepwell_shared.values import as_text

TIMER = "timer"


def take_over(draft: Draft, fact: f.TakenOver) -> None:
    draft.set(workflow=Workflow(fact.read, fact.fed, fact.branches, has_more=True))
    _replace_step(draft)


def go_on(draft: Draft, fact: f.FlowAdvanced) -> None:
    draft.add_spending(fact.spent)
    has_written = draft.run.has_written or (fact.has_written and draft.run.is_under_a_workflow)
    draft.set(overran=draft.run.overran or fact.overran, has_written=has_written)
    _set(draft, read=fact.read, fed=fact.fed, has_more=fact.has_more)
    if fact.trace:
        draft.do(e.Keep("trace", "", fact.trace))
    opened = _issue(draft, fact)
    now = fact.branches
    _set(
        draft,
        open_branches=now.open + len(opened),
        is_busy=now.busy > 0 or Activity.BUSY in opened,
        is_parked=now.parked > 0 or Activity.PARKED in opened,
    )
    draft.output = fact.output
    if fact.has_returned and draft.run.ending is None:
        draft.set(ending=Ending("succeeded"))
        if _state(draft).open_branches:
            draft.do(e.Keep("result", "", fact.output))
    ended = f.Halt("CANCELLED", f"its workflow {draft.id} ended.")
    for name in fact.to_halt:
        draft.do(e.SendSignal(draft.id, f"halt-{name}", ended))
    _set_timer(draft, None if draft.run.ending else fact.wake_at)
    if draft.run.ending and not draft.run.children_told:
        return
    goes_on_at_once = fact.has_more or fact.to_halt or None in opened
    _replace_step(draft, None if goes_on_at_once else now.moves)


def fire_timer(draft: Draft) -> None:
    flow = _state(draft)
    if flow.wake_at is None or flow.timer_due is None or draft.run.ending:
        return
    if draft.now < flow.timer_due:
        draft.do(e.SendSignal(draft.id, TIMER, f.TimerDue(), flow.timer_due))
    elif draft.now < flow.wake_at:
        problem = f"the workflow has slept for {draft.rules.bounds.max_wait:,.10g} s."
        draft.halt(RunError("TIMEOUT", f"{problem} Raise Limits.max_wait."))
    elif _count_calls(draft, 1):
        _set(draft, wake_at=None, timer_due=None)
        draft.do(e.Append(Entry("assistant", at=draft.now)))
        draft.do(e.Wake())


def advance(draft: Draft) -> None:
    """Only its code says what goes next."""


def take_result(draft: Draft, call: Call, result: f.CallReturned) -> None:
    raise AssertionError("a workflow's calls are in its branches")


def abandon(draft: Draft) -> None:
    """Its step, with no more of its code, is what halts the branches and counts their cost."""
    _set_timer(draft, None)
    if not _state(draft).open_branches:
        draft.drop(_step(draft))
    elif not draft.run.children_told:
        draft.set(children_told=True)
        draft.do(e.Interrupt())
        _replace_step(draft)


def close(draft: Draft) -> None:
    ending = draft.run.ending
    assert ending
    draft.do(e.Discard("result", ""))
    if ending.status == "succeeded":
        draft.do(e.Append(Entry("assistant", as_text(draft.output), at=draft.now)))
    elif draft.run.has_input:
        draft.do(e.Append(no_answer(ending, draft.now)))


def _issue(draft: Draft, fact: f.FlowAdvanced) -> list[Activity | None]:
    if fact.entry is None or fact.entry.issue is None:
        return []
    numbers = [ids.place_of_call(new.step)[1] for new in fact.calls]
    last = max([_state(draft).branches, *numbers])
    if numbers and (draft.run.ending or not _count_calls(draft, last - _state(draft).branches)):
        return []
    _set(draft, branches=last)
    draft.do(e.Append(fact.entry))
    for name in sorted({*fact.entry.issue.withdrawn} - {new.step for new in fact.calls}):
        draft.do(e.SendSignal(draft.id, f"withdraw-{name}", f.Withdrawn()))
    return [branch.open_branch(draft, new) for new in fact.calls]


def _count_calls(draft: Draft, count: int) -> bool:
    """A timer that fires counts too, or a loop that only sleeps would never end."""
    total = draft.run.tool_calls + count
    if total > (most := draft.rules.bounds.max_tool_calls):
        draft.halt(too_many_calls(total, most))
        return False
    draft.set(tool_calls=total)
    return True


def too_many_calls(total: int, most: int) -> RunError:
    problem = f"{total:,} calls and timers would pass the limit of {most:,}."
    return RunError("LIMIT_EXCEEDED", f"{problem} Raise Limits.max_tool_calls.")


def _set_timer(draft: Draft, wake_at: int | None) -> None:
    flow, due = _state(draft), wake_at
    if wake_at is not None and not flow.open_branches:
        # Its clock stands while it only sleeps, so this is all that bounds it.
        due = min(wake_at, draft.now + round(draft.rules.bounds.max_wait * 1000))
    if due is None and flow.timer_due is not None:
        draft.do(e.CancelSignal(TIMER))
    elif due != flow.timer_due:
        draft.do(e.SendSignal(draft.id, TIMER, f.TimerDue(), due))
    _set(draft, wake_at=wake_at, timer_due=due)


def _replace_step(draft: Draft, sleeps_from: int | None = None) -> None:
    """Have the next step done: now, or once the branches have made more than so many moves."""
    draft.drop(_step(draft))
    draft.set(iterations=draft.run.iterations + 1)
    if sleeps_from is None:
        draft.enqueue(_step(draft), Step(StepKind.FLOW))
    elif draft.run.ending is None or _state(draft).open_branches:
        step = Step(StepKind.FLOW, waiting=True)
        draft.set(steps={**draft.run.steps, _step(draft): step})
        draft.do(e.Sleep(_step(draft), step, sleeps_from))


def _step(draft: Draft) -> str:
    return ids.flow_step(draft.run.iterations + 1)


def _state(draft: Draft) -> Workflow:
    return draft.run.workflow or Workflow()


def _set(draft: Draft, **fields: object) -> None:
    draft.set(workflow=replace(_state(draft), **fields))
