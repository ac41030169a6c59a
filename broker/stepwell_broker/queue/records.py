"""A step's record: all that the scripts need to give it its turn, and to publish it."""

import hashlib

from stepwell_broker.redis.keys import Keys
from stepwell_shared import ids
from stepwell_shared.machine.state import FOLLOW_UPS, Run, Step, StepKind
from stepwell_shared.records.labels import PRIORITIES

# Up to so many model calls, a run's steps go ahead of a crowd: see admission/lines.lua.
_YOUNG = 16


def step_record(run: Run, step: Step) -> str:
    """Return "queue:stage parent root label", and after a tab "tenant:priority:group".

    The parent, root and label are for Flower. What is at its default is left out.
    """
    parent, root, label = flower_names(run, step)
    return f"{step.queue}{_stage(run, step)} {parent} {root} {label}{_place(run)}"


def flower_names(run: Run, step: Step) -> tuple[str, str, str]:
    """Return the ids of a task's parent, if any, and of its root, and the name that it shows."""
    spec = run.spec
    if run.workflow or run.branch:
        parent = ids.step_id(spec.id, ids.FIRST_STEP)
    elif run.iterations:
        parent = ids.step_id(spec.id, ids.model_step(run.iterations))
    else:
        parent = ids.step_id(spec.parent_id, spec.parent_step) if spec.parent_id else ""
    label = f"{run.current_agent}:{step.kind}"
    if step.subject and step.kind not in (StepKind.MODEL, StepKind.SUMMARY):
        label += f":{step.subject}"
    return parent, ids.step_id(spec.root_id, ids.FIRST_STEP), label


def _stage(run: Run, step: Step) -> str:
    """A root's first step is spelt as in format 1."""
    if step.kind in FOLLOW_UPS:
        return ":after"
    # One that is woken has a place kept for it, which must not wait behind a backlog.
    if run.rules is None and not step.waits_for:
        return ":child" if run.spec.ancestors else ":1"
    is_young = 0 < run.iterations <= _YOUNG and not (run.workflow or run.branch)
    return "" if is_young else ":later"


def _place(run: Run) -> str:
    spec, group = run.spec, _group(run)
    if not (spec.tenant or group or spec.priority != "normal"):
        return ""
    tenant = Keys.part(spec.tenant or "")
    return f"\t{tenant}:{PRIORITIES.index(spec.priority)}:{group}"


def _group(run: Run) -> str:
    """A batch is one, and so is a workflow with all below it. The other runs are one together."""
    spec = run.spec
    if spec.batch:
        return hashlib.sha256(spec.batch.encode()).hexdigest()[:12]
    workflows = [one.run_id for one in spec.ancestors if one.is_workflow]
    if run.workflow or run.branch:
        workflows.append(spec.id)
    return spec.bulk or next(iter(workflows), "")[-12:]
