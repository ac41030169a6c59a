"""Calls that wait for a person: approvals, and calls in doubt."""

from typing import Literal

from stepwell_shared import ids
from stepwell_shared.machine import effects as e
from stepwell_shared.machine import facts as f
from stepwell_shared.machine.draft import Draft
from stepwell_shared.machine.state import Phase, Step, StepKind, Wait
from stepwell_shared.machine.waits import parking
from stepwell_shared.records.approvals import Approval, Decision
from stepwell_shared.records.outcomes import RunError, moment

ENGINE = "stepwell"


def ask(
    draft: Draft, name: str, kind: Literal["approval", "doubt"], error: str | None = None
) -> None:
    spec, call = draft.run.spec, draft.run.calls[name]
    expires_at = draft.now + round(draft.rules.bounds.approval_timeout * 1000)
    wait = Wait(ids.approval_id(spec.id, name, call.waits_begun + 1), kind, expires_at)
    parking.park(draft, name, wait)
    approval = Approval(
        id=wait.id,
        kind=kind,
        run_id=spec.id,
        root_run_id=spec.root_id,
        agent=spec.agent,
        call_id=ids.call_id(spec.id, name),
        tool=call.tool,
        tool_version=call.version,
        requested_at=moment(draft.now),
        expires_at=moment(expires_at),
        error=error,
    )
    draft.do(e.AddApproval(approval))
    _emit_up(draft, "approval.requested", id=approval.id, kind=kind, tool=call.tool)
    if draft.rules.tells_of_approvals:
        draft.enqueue(approval.id, Step(StepKind.HOOK, "on_approval_requested"))


def ask_again(draft: Draft, fact: f.AskAgain) -> None:
    if draft.run.calls[fact.step].phase == Phase.COLLECTING:
        draft.do(e.Discard("result", fact.step))
        doubt(draft, fact.step, fact.error or "its result was refused")
    else:
        version = fact.version or draft.run.calls[fact.step].version
        draft.set_call(fact.step, approved=False, version=version)
        ask(draft, fact.step, "approval", fact.error)


def doubt(draft: Draft, name: str, why: str) -> None:
    draft.set_call(name, uncertain=True)
    if draft.rules.asks_on_doubt and draft.run.ending is None:
        ask(draft, name, "doubt", why)
    else:
        end_in_doubt(draft, name, why)


def end_in_doubt(draft: Draft, name: str, why: str) -> None:
    call = f"call {ids.call_id(draft.id, name)} to {draft.run.calls[name].tool!r}"
    problem = f"{call} may or may not have taken effect: {why[:2000].rstrip('.')}."
    draft.halt(RunError("OUTCOME_UNKNOWN", f"{problem} Check the system that it touches."))
    draft.fail_call(name, "Nobody knows whether this call took effect. Don't repeat it.")


def decide(draft: Draft, fact: f.Decided) -> None:
    if (wait := parking.open_wait(draft, fact.step, fact.approval_id)) is None:
        return
    if draft.now >= wait.expires_at:
        # The timer may be late, with no dispatcher running. The approval is over all the same.
        expire(draft, fact.step, wait)
    else:
        _carry_out(draft, wait, fact)


def expire(draft: Draft, name: str, wait: Wait) -> None:
    _carry_out(draft, wait, f.Decided(wait.id, name, "expire", ENGINE))


def withdraw(draft: Draft, name: str, wait: Wait) -> None:
    _record(draft, wait, f.Decided(wait.id, name, "withdraw", ENGINE))


def _carry_out(draft: Draft, wait: Wait, fact: f.Decided) -> None:
    name = fact.step
    _record(draft, wait, fact)
    match fact.action:
        case "approve":
            if fact.input is not None:
                draft.do(e.Keep("input", name, fact.input))
                draft.set_call(name, edited=True)
            draft.set_call(name, phase=Phase.PLANNED, approved=True)
        case "retry":
            draft.set_call(name, phase=Phase.PLANNED, tries=0)
        case "result":
            draft.do(e.Keep("result", name, fact.result))
            call = draft.set_call(name, phase=Phase.COLLECTING, uncertain=False)
            draft.enqueue(name, Step(StepKind.COLLECT, call.tool))
        case "end":
            end_in_doubt(draft, name, f"{fact.actor} ended the run")
        case "reject" if draft.run.calls[name].uncertain:
            end_in_doubt(draft, name, f"{fact.actor} rejected another try")
        case _ if draft.run.calls[name].uncertain:
            end_in_doubt(draft, name, "nobody resolved it in time")
        case "reject":
            reason = f" Reason: {fact.reason}" if fact.reason else ""
            _refuse(draft, name, "rejected", f"An approver rejected this call.{reason}")
        case _:
            _refuse(draft, name, "expired", "The approval expired, so this call did not run.")


def _record(draft: Draft, wait: Wait, fact: f.Decided) -> None:
    """Take an approval off the pending queue, with its decision."""
    at = moment(draft.now)
    decision = Decision(fact.approval_id, fact.action, fact.actor, at, fact.reason, fact.input)
    parking.unpark(draft, fact.step, wait)
    draft.do(e.ResolveApproval(decision, fact.request_id))
    _emit_up(draft, "approval.resolved", id=fact.approval_id, action=fact.action, actor=fact.actor)


def _refuse(draft: Draft, name: str, status: str, content: str) -> None:
    draft.emit_call_end(name, status, f.Bill())
    draft.fail_call(name, content)


def _emit_up(draft: Draft, type: str, **data: str) -> None:
    # Whoever follows the root must hear of approvals at any depth.
    for run_id in dict.fromkeys((draft.id, draft.run.spec.root_id)):
        draft.do(e.Emit(run_id, type, {**data, "run_id": draft.id}))
