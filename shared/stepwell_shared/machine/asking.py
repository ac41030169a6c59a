"""Calls that wait for a person: approvals, and calls in doubt."""

from typing import Literal

from stepwell_shared import ids
from stepwell_shared.machine import effects as e
from stepwell_shared.machine import facts as f
from stepwell_shared.machine.draft import Draft
from stepwell_shared.machine.state import Question, Step
from stepwell_shared.records.approvals import Approval, Decision
from stepwell_shared.records.outcomes import RunError, moment

ENGINE = "stepwell"


def ask(
    draft: Draft, name: str, kind: Literal["approval", "doubt"], error: str | None = None
) -> None:
    draft.drop(name)
    order, askings = draft.run.order, draft.run.calls[name].askings + 1
    expires_at = draft.now + round(draft.rules.bounds.approval_timeout * 1000)
    question = Question(ids.approval_id(order.id, name, askings), kind, expires_at)
    call = draft.set_call(name, phase="asking", question=question, askings=askings)
    approval = Approval(
        id=question.approval_id,
        kind=kind,
        run_id=order.id,
        root_run_id=order.root_id,
        agent=order.agent,
        call_id=ids.call_id(order.id, name),
        tool=call.tool,
        tool_version=call.version,
        requested_at=moment(draft.now),
        expires_at=moment(expires_at),
        error=error,
    )
    draft.do(e.Ask(approval))
    draft.do(e.Send(order.id, approval.id, f.ApprovalDue(approval.id, name), expires_at))
    _emit_up(draft, "approval.requested", id=approval.id, kind=kind, tool=call.tool)
    if draft.rules.tells_of_approvals:
        draft.owe(approval.id, Step("notify", "on_approval_requested"))


def ask_again(draft: Draft, fact: f.AskAgain) -> None:
    if draft.run.calls[fact.step].phase == "collecting":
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
    draft.close_call(name, "Nobody knows whether this call took effect. Don't repeat it.", True)


def is_open(draft: Draft, step: str, approval_id: str) -> bool:
    call = draft.run.calls.get(step)
    return bool(call and call.question and call.question.approval_id == approval_id)


def expire(draft: Draft, fact: f.ApprovalDue) -> None:
    decide(draft, f.Decided(fact.approval_id, fact.step, "expire", ENGINE))


def decide(draft: Draft, fact: f.Decided) -> None:
    if not is_open(draft, fact.step, fact.approval_id):
        return
    name = fact.step
    question = draft.run.calls[name].question
    assert question
    if draft.now >= question.expires_at:
        # The timer may be late, with no dispatcher running. The approval is over all the same.
        fact = f.Decided(fact.approval_id, name, "expire", ENGINE)
    record(draft, fact)
    match fact.action:
        case "approve":
            if fact.input is not None:
                draft.do(e.Keep("input", name, fact.input))
                draft.set_call(name, edited=True)
            draft.set_call(name, phase="planned", approved=True)
        case "retry":
            draft.set_call(name, phase="planned", tries=0)
        case "result":
            draft.do(e.Keep("result", name, fact.result))
            call = draft.set_call(name, phase="collecting", uncertain=False)
            draft.owe(name, Step("collect", call.tool))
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


def record(draft: Draft, fact: f.Decided) -> None:
    """Take a question off the queue, with its answer."""
    at = moment(draft.now)
    decision = Decision(fact.approval_id, fact.action, fact.actor, at, fact.reason, fact.input)
    draft.set_call(fact.step, question=None)
    draft.do(e.Answer(decision, fact.request_id))
    draft.do(e.Unsend(fact.approval_id))
    _emit_up(draft, "approval.resolved", id=fact.approval_id, action=fact.action, actor=fact.actor)


def _refuse(draft: Draft, name: str, status: str, content: str) -> None:
    draft.emit_call_end(name, status, f.Bill())
    draft.close_call(name, content, True)


def _emit_up(draft: Draft, type: str, **data: str) -> None:
    # Whoever follows the root must hear of approvals at any depth.
    for run_id in dict.fromkeys((draft.id, draft.run.order.root_id)):
        draft.do(e.Emit(run_id, type, {**data, "run_id": draft.id}))
