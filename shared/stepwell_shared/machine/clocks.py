"""A run's times: its start, `Limits.max_duration`, and `Limits.max_wait` at spent budgets."""

from stepwell_shared import ids
from stepwell_shared.machine import effects as e
from stepwell_shared.machine import facts as f
from stepwell_shared.machine.draft import Draft
from stepwell_shared.machine.state import A_BUDGET, Step, StepKind
from stepwell_shared.records.outcomes import RunError, moment

# The names of their signals.
START, DEADLINE, BUDGET_DEADLINE = "start", "deadline", "budget"


def start(draft: Draft) -> None:
    if draft.run.awaits_its_start and draft.run.ending is None:
        first = Step(StepKind.MODEL)
        draft.set(awaits_its_start=False, steps={ids.FIRST_STEP: first})
        draft.do(e.TakeTurn(first))


def keep(draft: Draft) -> None:
    if draft.run.rules is None:
        return
    _keep_budget_clock(draft)
    if draft.run.branch:
        return
    _keep_run_clock(draft)
    if draft.run.spec.ancestors and (is_parked := draft.run.is_parked) != draft.before.is_parked:
        draft.tell_parent(f.ChildWaits(draft.run.spec.parent_step, is_parked))


def stop(draft: Draft) -> None:
    run = draft.run
    if not run.branch:
        draft.do(e.CancelSignal(DEADLINE))
    if run.budget_deadline is not None:
        draft.do(e.CancelSignal(_budget_signal(draft)))
    if run.awaits_its_start:
        draft.do(e.CancelSignal(START))
    draft.set(deadline=None, time_left=None, budget_deadline=None, budget_time_left=None)


def _keep_run_clock(draft: Draft) -> None:
    """It runs from the first step on, except while the run is parked or awaits its first permit.

    The line for permits always moves on. A breaker may never close, so that wait counts.
    """
    run = draft.run
    is_paused = run.is_parked or run.waits_for_its_first_permit
    if is_paused and run.deadline is not None:
        draft.set(deadline=None, time_left=max(0, run.deadline - draft.now))
        draft.do(e.CancelSignal(DEADLINE))
    elif not is_paused and run.deadline is None:
        time_left = run.time_left
        if time_left is None:
            time_left = round(draft.rules.bounds.max_duration * 1000)
        draft.set(deadline=draft.now + time_left, time_left=None)
        draft.do(e.SendSignal(draft.id, DEADLINE, f.DeadlineDue(), draft.run.deadline))


def _keep_budget_clock(draft: Draft) -> None:
    run, budget = draft.run, _spent_budget(draft)
    if budget and run.budget_deadline is None:
        time_left = run.budget_time_left
        if time_left is None:
            time_left = round(draft.rules.bounds.max_wait * 1000)
        deadline = draft.now + time_left
        draft.set(budget_deadline=deadline, budget_time_left=None)
        draft.do(e.SendSignal(draft.id, _budget_signal(draft), f.BudgetWaitOver(), deadline))
        draft.emit("run.paused", budget=budget, until=moment(deadline))
    elif not budget and run.budget_deadline is not None:
        draft.set(budget_deadline=None, budget_time_left=max(0, run.budget_deadline - draft.now))
        draft.do(e.CancelSignal(_budget_signal(draft)))
        draft.emit("run.unpaused")


def _budget_signal(draft: Draft) -> str:
    return f"{BUDGET_DEADLINE}-{draft.run.branch}" if draft.run.branch else BUDGET_DEADLINE


def _spent_budget(draft: Draft) -> str:
    for step in draft.run.steps.values():
        if step.spent_budget:
            return step.spent_budget
    return ""


def check_deadline(draft: Draft) -> None:
    if not _is_due(draft, draft.run.deadline, DEADLINE, f.DeadlineDue()):
        return
    problem = f"no answer after {draft.rules.bounds.max_duration:g} s"
    for step in draft.run.steps.values():
        if step.waits_for:
            problem += f": it was waiting for {step.waits_for}"
    draft.halt(RunError("TIMEOUT", f"{problem}. Raise Limits.max_duration."))


def check_budget_deadline(draft: Draft) -> None:
    if _is_due(draft, draft.run.budget_deadline, _budget_signal(draft), f.BudgetWaitOver()):
        waited = f"{draft.rules.bounds.max_wait:,.10g} s"
        problem = f"budget {_spent_budget(draft)!r} is spent, and the run has waited {waited}."
        error = RunError("BUDGET_EXCEEDED", f"{problem} Raise the budget, or Limits.max_wait.")
        draft.halt(error, A_BUDGET)


def _is_due(draft: Draft, deadline: int | None, name: str, signal: f.Signal) -> bool:
    """A signal that comes early is put back on its timer."""
    if deadline is None or draft.run.ending:
        return False
    if draft.now < deadline:
        draft.do(e.SendSignal(draft.id, name, signal, deadline))
    return draft.now >= deadline
