"""A call that is another run."""

from stepwell_shared import ids
from stepwell_shared.definitions.limits import lowest
from stepwell_shared.machine import calls
from stepwell_shared.machine import effects as e
from stepwell_shared.machine import facts as f
from stepwell_shared.machine.draft import Draft
from stepwell_shared.machine.state import Ancestor, Phase, RunSpec, Step, StepKind
from stepwell_shared.records.outcomes import RunError
from stepwell_shared.values import as_text

TOO_DEEP = '{"error": "delegation_depth_exceeded"}'
TOO_MANY = '{"error": "delegation_descendants_exceeded"}'


def spawn(draft: Draft, fact: f.Delegated) -> None:
    spec, bounds = draft.run.spec, draft.rules.bounds
    if bounds.max_depth < 1:
        calls.finish(draft, f.CallReturned(fact.step, TOO_DEEP, is_error=True))
        return
    call = draft.set_call(fact.step, phase=Phase.DELEGATED)
    assert call.delegate
    descendants = bounds.max_descendants if draft.rules.caps_descendants else None
    parent = Ancestor(spec.id, spec.agent, bounds.max_cost_micros, descendants)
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
    call = draft.set_call(name, child_waits=False)
    draft.set(
        cost=run.cost + outcome.cost_micros,
        unconfirmed=run.unconfirmed + outcome.unconfirmed_micros,
        usage=run.usage + outcome.usage,
        overran=run.overran or fact.overran,
    )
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

    if outcome.status == "succeeded":
        result, content = outcome.output, as_text(outcome.output)
    else:
        why = f"{error.code}: {error.message}" if error else "it gave no answer."
        result = content = f"Agent {call.delegate!r} ended as {outcome.status}: {why}"
    failed = outcome.status != "succeeded"
    if draft.rules.guards_results:
        # The guards are the agent's code, so they need a worker.
        draft.do(e.Keep("result", name, {"value": result, "failed": failed}))
        draft.set_call(name, phase=Phase.COLLECTING)
        draft.enqueue(name, Step(StepKind.COLLECT, call.tool))
    else:
        calls.finish(draft, child_result(name, content, failed))


def child_result(step: str, content: str, failed: bool) -> f.CallReturned:
    return f.CallReturned(step, content, code="TOOL_FAILED" if failed else None, is_error=failed)


def _awaits_child(draft: Draft, step: str) -> bool:
    return step in draft.run.calls and draft.run.calls[step].phase == Phase.DELEGATED


def _narrowed(*layers: tuple[str, ...] | None) -> tuple[str, ...] | None:
    given = [set(layer) for layer in layers if layer is not None]
    return tuple(sorted(set.intersection(*given))) if given else None
