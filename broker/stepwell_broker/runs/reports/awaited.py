"""What a run waits for, and until when."""

from collections.abc import Iterator

from stepwell_shared import ids
from stepwell_shared.machine.state import FOLLOW_UPS, Phase, Run, Step, StepKind
from stepwell_shared.records.outcomes import moment
from stepwell_shared.records.waits import Awaited


def awaited_by(run: Run) -> Iterator[Awaited]:
    if run.ended:
        return
    if run.awaits_its_start and run.spec.start_at:
        yield Awaited("start", run.spec.agent, moment(run.spec.start_at))
    for name, call in run.calls.items():
        if wait := call.wait:
            id = wait.id if ids.place_of_approval(wait.id) else None
            yield Awaited(wait.kind, wait.subject or call.tool, moment(wait.expires_at), name, id)
        elif call.delegate and call.phase == Phase.DELEGATED:
            yield Awaited("delegate", call.delegate, None, name, ids.child_id(run.spec.id, name))
    for name, step in run.steps.items():
        if step.spent_budget and run.budget_deadline:
            yield Awaited("budget", step.spent_budget, moment(run.budget_deadline), name)
        elif step.waiting and step.kind not in FOLLOW_UPS and not is_asleep(step):
            until = moment(run.deadline) if run.deadline else None
            yield Awaited("capacity", step.waits_for or "its next try", until, name)
    if run.workflow and run.workflow.timer_due and not run.workflow.open_branches:
        yield Awaited("sleep", run.spec.agent, moment(run.workflow.timer_due))


def is_asleep(step: Step) -> bool:
    """Whether it is a workflow's next step, which waits only for its branches or its timer."""
    return step.kind == StepKind.FLOW and step.waiting and not step.waits_for
