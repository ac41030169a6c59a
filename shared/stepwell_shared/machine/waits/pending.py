"""What the waits for a person share: a request in the pending queue, and one decision on it."""

from typing import Any

from stepwell_shared import ids
from stepwell_shared.machine import effects as e
from stepwell_shared.machine import facts as f
from stepwell_shared.machine.draft import Draft
from stepwell_shared.machine.state import Call, OpenWait, Step, StepKind
from stepwell_shared.machine.waits import parking
from stepwell_shared.records.approvals import Action, Approval, ApprovalKind, Decision
from stepwell_shared.records.outcomes import moment

ENGINE = "stepwell"


def next_id(draft: Draft, name: str) -> str:
    return ids.approval_id(draft.id, name, draft.run.calls[name].waits_begun + 1)


def add(
    draft: Draft, name: str, kind: ApprovalKind, wait: OpenWait, again: bool, **details: Any
) -> None:
    """List a call. A request that comes `again`, its answer refused, keeps its place and age."""
    asked_at = (again and draft.run.calls[name].asked_at) or draft.now
    spec, call = draft.run.spec, draft.set_call(name, asked_at=asked_at)
    parking.park(draft, name, wait)
    approval = Approval(
        id=wait.id,
        kind=kind,
        run_id=spec.id,
        root_run_id=spec.root_id,
        agent=draft.run.current_agent,
        call_id=spec.call_id(name),
        tool=call.tool,
        tool_version=call.version,
        requested_at=moment(asked_at),
        expires_at=moment(wait.expires_at),
        user_id=spec.user_id,
        tenant=spec.tenant,
        tags=spec.tags,
        priority=spec.priority,
        **details,
    )
    draft.do(e.AddApproval(approval, keeps_place=again))
    emit_up(draft, "approval.requested", id=approval.id, kind=kind, tool=call.tool)
    if draft.rules.tells_of_approvals:
        draft.enqueue(approval.id, Step(StepKind.HOOK, "on_approval_requested"))


def by_the_engine(name: str, wait: OpenWait, action: Action) -> f.Decided:
    return f.Decided(wait.id, name, action, ENGINE)


def remove(draft: Draft, wait: OpenWait, fact: f.Decided, votes_missing: int = 0) -> None:
    """Take a request off the pending queue, with its decision."""
    decision = decision_of(draft.run.calls[fact.step], fact, draft.now, votes_missing)
    parking.unpark(draft, fact.step, wait)
    draft.do(e.ResolveApproval(decision, fact.request_id))
    emit_up(draft, "approval.resolved", id=fact.approval_id, action=fact.action, actor=fact.actor)


def decision_of(call: Call, fact: f.Decided, now: int, votes_missing: int = 0) -> Decision:
    approved_input = None
    if fact.action in ("approve", "retry"):
        approved_input = fact.listed_input if fact.input is None else fact.input
    return Decision(
        fact.approval_id,
        fact.action,
        fact.actor,
        moment(now),
        fact.reason,
        fact.input,
        call.tool,
        approved_input,
        () if call.tool_wait else tuple(call.votes.values()),
        votes_missing,
    )


def emit_up(draft: Draft, type: str, **data: object) -> None:
    # Whoever follows the root must hear of requests at any depth.
    for run_id in dict.fromkeys((draft.id, draft.run.spec.root_id)):
        draft.do(e.Emit(run_id, type, {**data, "run_id": draft.id}))
