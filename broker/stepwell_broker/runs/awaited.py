"""What a run waits for, and until when."""

from collections.abc import Iterator

from stepwell_shared import ids
from stepwell_shared.machine.state import FOLLOW_UPS, Phase, Run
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
        elif step.waiting and step.kind not in FOLLOW_UPS:
            until = moment(run.deadline) if run.deadline else None
            yield Awaited("capacity", step.waits_for or "its next try", until, name)
