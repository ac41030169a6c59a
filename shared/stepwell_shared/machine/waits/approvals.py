"""Calls that wait for a person: approvals, and calls in doubt."""

from stepwell_shared import ids
from stepwell_shared.machine import effects as e
from stepwell_shared.machine import facts as f
from stepwell_shared.machine.draft import Draft
from stepwell_shared.machine.state import Phase, Step, StepKind, Wait
from stepwell_shared.machine.waits import parking
from stepwell_shared.records.approvals import Approval, ApprovalKind, Decision
from stepwell_shared.records.outcomes import RunError, moment

ENGINE = "stepwell"
NOBODY_KNOWS = "Nobody knows whether this call took effect. Don't repeat it."


def ask(
    draft: Draft, name: str, kind: ApprovalKind, error: str | None = None, again: bool = False
) -> None:
    """List a call. A request that comes `again`, its answer refused, keeps its place and age."""
    asked_at = (again and draft.run.calls[name].asked_at) or draft.now
    spec, call = draft.run.spec, draft.set_call(name, asked_at=asked_at)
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
        requested_at=moment(asked_at),
        expires_at=moment(expires_at),
        error=error,
        user_id=spec.user_id,
    )
    draft.do(e.AddApproval(approval, keeps_place=again))
    _emit_up(draft, "approval.requested", id=approval.id, kind=kind, tool=call.tool)
    if draft.rules.tells_of_approvals:
        draft.enqueue(approval.id, Step(StepKind.HOOK, "on_approval_requested"))


def ask_again(draft: Draft, fact: f.AskAgain) -> None:
    name, call = fact.step, draft.run.calls[fact.step]
    if call.phase == Phase.COLLECTING:
        draft.do(e.Discard("result", name))
        doubt(draft, name, fact.error or "its result was refused", again=True)
        return
    # An edit that was made under format 1, with no `asked_at`, replaced the input for good.
    if call.edited and call.asked_at:
        draft.do(e.Move("unedited", "input", name))
        draft.set_call(name, edited=False)
    draft.set_call(name, approved=False, version=fact.version or call.version)
    ask(draft, name, "approval", fact.error, again=call.edited)


def doubt(draft: Draft, name: str, why: str, again: bool = False) -> None:
    draft.set_call(name, uncertain=True)
    if draft.rules.asks_on_doubt and draft.run.ending is None:
        ask(draft, name, "doubt", why, again)
    else:
        end_in_doubt(draft, name, why)


def end_in_doubt(draft: Draft, name: str, why: str) -> None:
    call = f"call {ids.call_id(draft.id, name)} to {draft.run.calls[name].tool!r}"
    problem = f"{call} may or may not have taken effect: {why[:2000].rstrip('.')}."
    draft.halt(RunError("OUTCOME_UNKNOWN", f"{problem} Check the system that it touches."))
    draft.fail_call(name, NOBODY_KNOWS)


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
                draft.do(e.Move("input", "unedited", name))
                draft.do(e.Keep("input", name, fact.input))
                asked_at = draft.run.calls[name].asked_at or draft.now
                draft.set_call(name, edited=True, asked_at=asked_at)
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
