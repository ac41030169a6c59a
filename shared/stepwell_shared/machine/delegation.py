"""A call that is another run."""

from typing import Any, Literal

from stepwell_shared import ids
from stepwell_shared.definitions.limits import lowest
from stepwell_shared.machine import calls
from stepwell_shared.machine import effects as e
from stepwell_shared.machine import facts as f
from stepwell_shared.machine.draft import Draft
from stepwell_shared.machine.history import TOO_DEEP
from stepwell_shared.machine.state import Ancestor, Phase, RunSpec, Spending, Step, StepKind
from stepwell_shared.records.outcomes import Outcome, RunError

OVERTAKEN = RunError("CANCELLED", "a run above it is ending.")


def spawn(draft: Draft, fact: f.Delegated) -> None:
    spec, bounds = draft.run.spec, draft.rules.bounds
    if bounds.max_depth < 1:
        calls.finish(draft, f.CallReturned(fact.step, TOO_DEEP, is_error=True))
        return
    draft.require_live()
    if fact.resumes:
        # This run inherited it, and the child's outcome will have it again.
        draft.add_spending(-fact.resumes.spent)
    call = draft.set_call(fact.step, phase=Phase.DELEGATED)
    assert call.delegate
    descendants = bounds.max_descendants if draft.rules.caps_descendants else None
    parent = Ancestor(
        spec.id, spec.agent, bounds.max_cost_micros, descendants, draft.rules.is_workflow
    )
    child = RunSpec(
        id=ids.child_id(spec.id, fact.step),
        agent=call.delegate,
        user_id=spec.user_id,
        budgets=spec.budgets,
        limits=lowest(spec.limits, fact.limits, {"max_depth": bounds.max_depth - 1}),
        grants=_narrowed(spec.grants, fact.grants),
        ancestors=(*spec.ancestors, parent),
        parent_step=fact.step,
        trace=spec.trace,
        submitter=spec.submitter,
        resumes=fact.resumes,
        in_a_fork=spec.in_a_fork,
        batch=spec.batch,
        tenant=spec.tenant,
        tags=spec.tags,
        priority=spec.priority,
        bulk=spec.bulk,
    )
    draft.drop(fact.step)
    draft.do(e.Spawn(child, fact.input))
    draft.emit("delegate.started", step=fact.step, agent=child.agent, run_id=child.id)


def note_wait(draft: Draft, fact: f.ChildWaits) -> None:
    if _awaits_child(draft, fact.step):
        draft.set_call(fact.step, child_waits=fact.is_parked)


def receive(draft: Draft, fact: f.ChildEnded) -> None:
    if not _awaits_child(draft, fact.step):
        return
    name, outcome, run = fact.step, fact.outcome, draft.run
    child_wrote = fact.has_written or run.calls[name].child_wrote
    call = draft.set_call(name, child_waits=False, child_wrote=child_wrote)
    draft.add_spending(Spending(outcome.cost_micros, outcome.unconfirmed_micros, outcome.usage))
    draft.set(overran=run.overran or fact.overran)
    draft.emit(
        "delegate.completed",
        step=name,
        agent=call.delegate,
        run_id=ids.child_id(draft.id, name),
        status=outcome.status,
        cost_micros=outcome.cost_micros,
    )
    error = outcome.error
    if error and error.code == "OUTCOME_UNKNOWN":
        draft.halt(error)
    elif fact.overran:
        problem = f"a call under agent {call.delegate!r} cost more than its ceiling."
        draft.halt(RunError("BUDGET_EXCEEDED", f"{problem} Raise its max_call_cost_micros."))
    elif error and run.branch and fact.spent_by not in ("", ids.child_id(draft.id, name)):
        # Code that caught this would go on to fail each of its other calls in the same way.
        draft.halt(error, fact.spent_by)
    elif error == OVERTAKEN and not run.branch:
        # This run's own cancel is on its way. It must not answer as if the child had failed.
        draft.halt(OVERTAKEN)

    if call.is_withdrawn and outcome.status == "cancelled" and not child_wrote:
        draft.fail_call(name, calls.WITHDRAWN, "withdrawn")
        return
    if outcome.status == "succeeded":
        result, content = outcome.output, draft.rules.content_of(outcome.output)
    else:
        why = f"{error.code}: {error.message}" if error else "it gave no answer."
        result = content = f"Agent {call.delegate!r} ended as {outcome.status}: {why}"
    failure = None if outcome.status == "succeeded" else outcome
    if draft.rules.guards_results or (not draft.rules.is_workflow and ids.file_ids_in(content)):
        # The guards are the agent's code, and a file must be looked up, so they need a worker.
        kept = {"value": result, "failed": bool(failure), "outcome": failure}
        draft.do(e.Keep("result", name, kept))
        draft.set_call(name, phase=Phase.COLLECTING)
        draft.enqueue(name, Step(StepKind.COLLECT, call.tool))
    else:
        calls.finish(draft, child_result(name, content, bool(failure), failure))


def withdraw_run(draft: Draft) -> None:
    """End a child that its workflow no longer wants. One that has begun to write goes on."""
    if draft.run.ending is None:
        draft.do(e.RequireNoWrites())
        draft.halt(RunError("CANCELLED", "its workflow withdrew it."))


def child_result(
    step: str, content: str, failed: bool, outcome: Outcome[Any] | None = None
) -> f.CallReturned:
    code: Literal["TOOL_FAILED"] | None = "TOOL_FAILED" if failed else None
    return f.CallReturned(step, content, code=code, is_error=failed, outcome=outcome)


def _awaits_child(draft: Draft, step: str) -> bool:
    return step in draft.run.calls and draft.run.calls[step].phase == Phase.DELEGATED


def _narrowed(*layers: tuple[str, ...] | None) -> tuple[str, ...] | None:
    given = [set(layer) for layer in layers if layer is not None]
    return tuple(sorted(set.intersection(*given))) if given else None
