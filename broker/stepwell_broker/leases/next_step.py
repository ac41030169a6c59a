"""The step that a lease's last commit makes ready, which the same worker may keep."""

from msgspec import Struct

from stepwell_broker.commit.commits import Planned
from stepwell_broker.leases.claims import Claim
from stepwell_broker.runs.records import Snapshot
from stepwell_shared import ids
from stepwell_shared.machine import effects as e
from stepwell_shared.machine.state import StepKind
from stepwell_shared.settings import DEFAULT_QUEUE
from stepwell_shared.values import to_json


class Ready(Struct, frozen=True):
    step_id: str
    queue: str


def made_ready(planned: Planned, finished: str, sleeping: str) -> list[Ready]:
    """A step that is put back is not among them: another worker may do better with it."""
    run_id, ready = planned.commit.run.spec.id, []
    for effect in _among(planned, e.Enqueue, e.Spawn, e.MoveBranch):
        match effect:
            case e.Enqueue() if not (effect.delay or effect.waitlist or effect.name == finished):
                ready.append(Ready(ids.step_id(run_id, effect.name), effect.step.queue))
            case e.Spawn():
                ready.append(Ready(ids.step_id(effect.spec.id, ids.FIRST_STEP), DEFAULT_QUEUE))
            case e.MoveBranch() if effect.activity is None and sleeping:
                ready.append(Ready(ids.step_id(run_id, sleeping), DEFAULT_QUEUE))
    return ready


def foreseen_claim(
    planned: Planned, step_id: str, headers: dict[str, str], has_transcript: bool
) -> Claim | None:
    """Return what claiming the step would read, if the commit tells all of that."""
    commit, name = planned.commit, ids.place_of_step(step_id)[1]
    if planned.signals or commit.checks or commit.run.ending:
        return None
    snapshot, input, sleeping = Snapshot(commit.new_revision, commit.run), None, ""
    for effect in _among(planned, e.Keep, e.OpenBranch, e.Sleep, e.Spawn):
        match effect:
            case e.Keep() if (effect.what, effect.step) == ("input", name):
                input = to_json(effect.value).encode()
            case e.OpenBranch() if effect.branch.branch == name:
                snapshot = Snapshot(0, effect.branch)
            case e.Sleep():
                sleeping = effect.name
            case e.Spawn():
                return None
    kind = step.kind if (step := snapshot.run.steps.get(name)) else None
    if (kind == StepKind.TOOL and input) or (kind == StepKind.MODEL and has_transcript):
        return Claim(snapshot, headers, input, sleeping=sleeping)
    return None


def _among(planned: Planned, *kinds: type) -> list[e.Effect]:
    """Most effects are of no interest here, and this passes them over faster than `match` does."""
    return [effect for effect in planned.effects if type(effect) in kinds]
