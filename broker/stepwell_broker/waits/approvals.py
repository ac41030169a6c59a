"""Reading and deciding the requests that wait for a person."""

import hashlib
import secrets
from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from stepwell_broker.commit.commits import try_commit
from stepwell_broker.commit.script import Fenced, Overtaken
from stepwell_broker.redis.batch import Check, Write
from stepwell_broker.redis.formats import check_format
from stepwell_broker.redis.store import Store
from stepwell_broker.runs.records import (
    Snapshot,
    decode_decision,
    read_fields,
    read_run,
    read_snapshot,
)
from stepwell_shared import ids
from stepwell_shared.errors import StepwellError
from stepwell_shared.machine.facts import Decided
from stepwell_shared.machine.state import Run
from stepwell_shared.machine.waits import votes
from stepwell_shared.machine.waits.pending import decision_of
from stepwell_shared.records.approvals import PAST_TENSE, Action, Approval, Decision, Vote

MOST_EARLIER_DECISIONS = 20

_decode_approval = msgspec.json.Decoder(Approval).decode
_decode_votes = msgspec.json.Decoder(tuple[Vote, ...]).decode


def get_approval(store: Store, approval_id: str) -> tuple[Approval, Decision | None]:
    for found in read_approvals(store, [approval_id]):
        return found
    raise no_such_approval(approval_id)


def already_decided(decision: Decision) -> StepwellError:
    if decision.votes_missing:
        edited = f"approval {decision.approval_id} was edited by {decision.actor!r}"
        listing = next_listing(decision.approval_id)
        return StepwellError("CONFLICT", f"{edited}, and is listed again as {listing}. Read that.")
    return StepwellError(
        "CONFLICT",
        f"approval {decision.approval_id} was already {PAST_TENSE[decision.action]} "
        f"by {decision.actor!r}, at {decision.at:%Y-%m-%d %H:%M:%S} UTC.",
    )


def decide(
    store: Store,
    approval_id: str,
    action: Action,
    actor: str,
    seen: str | None,
    checks: Sequence[Check] = (),
    writes: Sequence[Write] = (),
    **details: Any,
) -> Decision:
    """Record a decision or a vote, unless the request is decided, or is no longer as `seen`."""
    place = ids.place_of_approval(approval_id)
    assert place, "the caller has read the approval"
    run_id, step = place
    # If Redis's reply is lost and the script resent, this id shows that the decision is ours.
    request_id = secrets.token_hex(8)
    fact = asked = Decided(approval_id, step, action, actor, request_id, **details)
    store = store.replicated()
    store.read_clock()
    while True:
        snapshot, stored = read_snapshot(store, run_id, f"decision:{approval_id}", step)
        if stored is not None:
            decision, made_by = decode_decision(stored)
            if made_by == request_id:
                return decision
            raise already_decided(decision)
        if vote := _as_a_vote(snapshot.run, fact):
            return vote
        # After the snapshot, so that any later change makes the commit stale.
        approval, decided = get_approval(store, approval_id)
        if decided:
            continue
        if seen not in (None, approval.fingerprint):
            raise _changed(approval_id)
        # To send back what is listed is no edit, and must not drop the others' votes.
        is_unchanged = approval.approvers and asked.input == approval.input
        fact = replace(
            asked, input=None if is_unchanged else asked.input, listed_input=approval.input
        )
        if refusal := votes.refusal(snapshot.run, fact):
            raise refusal
        match try_commit(store, snapshot, [fact], checks=checks, writes=writes):
            case Fenced():
                raise no_such_approval(approval_id)
            case Overtaken():
                raise StepwellError("CONFLICT", "a repeat of this answer came first.")
            case Snapshot(run=run) if vote := _as_a_vote(run, fact):
                return vote


def _as_a_vote(run: Run, fact: Decided) -> Decision | None:
    """Return this request's vote, if it has been cast and more are awaited."""
    call = run.calls.get(fact.step)
    is_open = call and call.wait and call.wait.id == fact.approval_id
    if call and is_open and (vote := call.votes.get(fact.request_id)):
        return decision_of(call, fact, round(vote.at.timestamp() * 1000), votes.missing(call))
    return None


def read_approvals(
    store: Store, approval_ids: Sequence[str]
) -> list[tuple[Approval, Decision | None]]:
    """Return those that exist, each with its decision if it has one."""
    asked = []
    for approval_id in approval_ids:
        if place := ids.place_of_approval(approval_id):
            run_id, step = place
            kept = (f"{what}:{step}" for what in ("input", "unedited", "late", "votes"))
            number = listing_number(approval_id)
            numbers = range(max(1, number - MOST_EARLIER_DECISIONS), number)
            listings = [*(ids.approval_id(run_id, step, one) for one in numbers), approval_id]
            decisions = (f"decision:{one}" for one in listings)
            asked.append((run_id, [f"approval:{approval_id}", *kept, *decisions]))
    found = []
    for format, stored, input, unedited, late, cast, *earlier, decided in read_fields(store, asked):
        if stored is not None:
            check_format(format, "an approval")
            approval = _decode_approval(stored)
            if b'"user_id":' not in stored:
                # Format 1 kept the user only in the run.
                approval = replace(approval, user_id=read_run(store, approval.run_id).spec.user_id)
            # Once decided, an approval is about the model's input, and the decision has the edit.
            input = (decided and approval.kind == "approval" and unedited) or input or b"null"
            decision = decode_decision(decided)[0] if decided else None
            counted = _decode_votes(cast) if cast and approval.approvers else ()
            shown = b"\n".join([approval.id.encode(), input, late or b""])
            approval = replace(
                approval,
                input=msgspec.json.decode(input),
                late_result=msgspec.json.decode(late or "null"),
                earlier_decisions=tuple(decode_decision(one)[0] for one in earlier if one),
                votes=decision.votes if decision else counted,
                fingerprint=hashlib.sha256(shown).hexdigest()[:32],
            )
            found.append((approval, decision))
    return found


def listing_number(approval_id: str) -> int:
    """Return 1 for a call's first listing, 2 for its second, and so on."""
    return int(approval_id.rpartition("_")[2])


def next_listing(approval_id: str) -> str:
    return f"{approval_id.rpartition('_')[0]}_{listing_number(approval_id) + 1}"


def _changed(approval_id: str) -> StepwellError:
    return StepwellError(
        "CONFLICT",
        f"approval {approval_id} has changed since it was read, so nothing was decided. "
        "Read it again, and then decide.",
    )


def no_such_approval(approval_id: object) -> StepwellError:
    return StepwellError(
        "NOT_FOUND",
        f"there is no approval {approval_id!r:.80}. `stepwell approvals list` shows those pending.",
    )
