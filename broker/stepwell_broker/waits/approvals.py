"""Reading and deciding the requests that wait for a person."""

import hashlib
import secrets
from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from stepwell_broker.commit.commits import try_commit
from stepwell_broker.commit.script import Fenced
from stepwell_broker.redis.formats import check_format
from stepwell_broker.redis.store import Store
from stepwell_broker.runs.records import decode_decision, read_run, read_snapshot
from stepwell_shared import ids
from stepwell_shared.errors import StepwellError
from stepwell_shared.machine.facts import Decided
from stepwell_shared.records.approvals import PAST_TENSE, Action, Approval, Decision

MOST_EARLIER_DECISIONS = 20

_decode_approval = msgspec.json.Decoder(Approval).decode


def get_approval(store: Store, approval_id: str) -> tuple[Approval, Decision | None]:
    for found in read_approvals(store, [approval_id]):
        return found
    raise _no_such_approval(approval_id)


def already_decided(decision: Decision) -> StepwellError:
    return StepwellError(
        "CONFLICT",
        f"approval {decision.approval_id} was already {PAST_TENSE[decision.action]} "
        f"by {decision.actor!r}, at {decision.at:%Y-%m-%d %H:%M:%S} UTC.",
    )


def decide(
    store: Store, approval_id: str, action: Action, actor: str, seen: str | None, **details: Any
) -> Decision:
    """Record a decision, unless there is one already, or the fingerprint is no longer `seen`."""
    place = ids.place_of_approval(approval_id)
    assert place, "the caller has read the approval"
    run_id, step = place
    # If Redis's reply is lost and the script resent, this id shows that the decision is ours.
    request_id = secrets.token_hex(8)
    fact = Decided(approval_id, step, action, actor, request_id, **details)
    store = store.replicated()
    store.read_clock()
    while True:
        snapshot, stored = read_snapshot(store, run_id, f"decision:{approval_id}")
        if stored is not None:
            decision, made_by = decode_decision(stored)
            if made_by != request_id:
                raise already_decided(decision)
            return decision
        if seen is not None:
            # After the snapshot, so that any later change makes the commit stale.
            _require_unchanged(store, approval_id, seen)
        if isinstance(try_commit(store, snapshot, [fact]), Fenced):
            raise _no_such_approval(approval_id)


def read_approvals(
    store: Store, approval_ids: Sequence[str]
) -> list[tuple[Approval, Decision | None]]:
    """Return those that exist, each with its decision if it has one."""
    commands = []
    for approval_id in approval_ids:
        if place := ids.place_of_approval(approval_id):
            run_id, step = place
            kept = (f"{what}:{step}" for what in ("input", "unedited", "late"))
            number = listing_number(approval_id)
            numbers = range(max(1, number - MOST_EARLIER_DECISIONS), number)
            listings = [*(ids.approval_id(run_id, step, one) for one in numbers), approval_id]
            fields = (
                "v",
                f"approval:{approval_id}",
                *kept,
                *(f"decision:{one}" for one in listings),
            )
            commands.append(("HMGET", store.keys.run(run_id), *fields))
    found = []
    for format, stored, input, unedited, late, *earlier, decided in store.pipeline(commands):
        if stored is not None:
            check_format(format, "an approval")
            approval = _decode_approval(stored)
            if b'"user_id":' not in stored:
                # Format 1 kept the user only in the run.
                approval = replace(approval, user_id=read_run(store, approval.run_id).spec.user_id)
            # An approval is about the model's input, and a doubt about the one that ran.
            input = (approval.kind == "approval" and unedited) or input or b"null"
            shown = b"\n".join([approval.id.encode(), input, late or b""])
            approval = replace(
                approval,
                input=msgspec.json.decode(input),
                late_result=msgspec.json.decode(late or "null"),
                earlier_decisions=tuple(decode_decision(one)[0] for one in earlier if one),
                fingerprint=hashlib.sha256(shown).hexdigest()[:32],
            )
            found.append((approval, decode_decision(decided)[0] if decided else None))
    return found


def listing_number(approval_id: str) -> int:
    """Return 1 for a call's first listing, 2 for its second, and so on."""
    return int(approval_id.rpartition("_")[2])


def _require_unchanged(store: Store, approval_id: str, seen: str) -> None:
    approval, decision = get_approval(store, approval_id)
    if decision is None and approval.fingerprint != seen:
        raise StepwellError(
            "CONFLICT",
            f"approval {approval_id} has changed since it was read, so nothing was decided. "
            "Read it again, and then decide.",
        )


def _no_such_approval(approval_id: object) -> StepwellError:
    return StepwellError(
        "NOT_FOUND",
        f"there is no approval {approval_id!r:.80}. `stepwell approvals list` shows those pending.",
    )
