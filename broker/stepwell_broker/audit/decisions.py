"""Decisions as acts. They come from a transition's effects, so none is noted that wasn't made."""

from typing import Any, cast

from stepwell_broker.audit.acts import AuditAction, NoteAct, act_on_run
from stepwell_broker.redis.store import Store
from stepwell_shared import ids
from stepwell_shared.machine.state import Run
from stepwell_shared.records.approvals import Decision


def note_decision(store: Store, run: Run, decision: Decision) -> NoteAct:
    details = {
        "reason": decision.reason,
        "edited": decision.input is not None,
        "voters": [vote.actor for vote in decision.votes],
        "votes_missing": decision.votes_missing,
    }
    action = "vote" if decision.votes_missing else decision.action
    return _note(store, run, action, decision.approval_id, decision.actor, decision.tool, details)


def note_vote(store: Store, run: Run, event: dict[str, Any]) -> NoteAct:
    """For one that leaves its request as it is listed, of which only an event tells."""
    call = run.calls[_step_of(event["id"])]
    votes = [*call.votes.values()]
    details = {
        "reason": votes[-1].reason,
        "voters": [vote.actor for vote in votes],
        "votes_missing": event["missing"],
    }
    return _note(store, run, "vote", event["id"], event["actor"], call.tool, details)


def _note(
    store: Store, run: Run, action: str, id: str, actor: str, tool: str, details: dict[str, Any]
) -> NoteAct:
    act = act_on_run(
        store,
        cast(AuditAction, f"decision.{action}"),
        run.spec,
        actor=actor,
        agent=run.current_agent,
        subject=id,
        tool=tool,
        details={name: value for name, value in details.items() if value},
    )
    return NoteAct(act, f"input:{_step_of(id)}")


def _step_of(approval_id: str) -> str:
    place = ids.place_of_approval(approval_id)
    assert place
    return place[1]
