"""The pending queue, across all runs."""

import secrets
from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from stepwell_broker.commit.commits import try_commit
from stepwell_broker.commit.script import Fenced
from stepwell_broker.redis.formats import check_format
from stepwell_broker.redis.pages import Page, read_index
from stepwell_broker.redis.store import Store
from stepwell_broker.runs.records import decode_decision, read_snapshot
from stepwell_shared import ids
from stepwell_shared.errors import StepwellError
from stepwell_shared.machine.facts import Decided
from stepwell_shared.records.approvals import PAST_TENSE, Action, Approval, Decision
from stepwell_shared.records.outcomes import moment

_decode_approval = msgspec.json.Decoder(Approval).decode


def list_pending(
    store: Store, run_id: str | None, agent: str | None, cursor: str | None, limit: int
) -> Page[Approval]:
    index = store.keys.approvals(run_id=run_id, agent=agent)
    page = read_index(store, [index], "oldest", cursor, limit)
    listed = page.items
    if run_id and agent and listed:
        places = store.call("ZMSCORE", store.keys.approvals(agent=agent), *listed)
        listed = [one for one, place in zip(listed, places, strict=True) if place is not None]
    now = moment(store.read_clock())
    found = _read(store, listed)
    return Page([one for one, decided in found if not decided and one.expires_at > now], page.next)


def count_pending(store: Store) -> int:
    return int(store.call("ZCARD", store.keys.approvals()))


def get_approval(store: Store, approval_id: str) -> tuple[Approval, Decision | None]:
    for found in _read(store, [approval_id]):
        return found
    raise _no_such_approval(approval_id)


def already_decided(decision: Decision) -> StepwellError:
    return StepwellError(
        "CONFLICT",
        f"approval {decision.approval_id} was already {PAST_TENSE[decision.action]} "
        f"by {decision.actor!r}, at {decision.at:%Y-%m-%d %H:%M:%S} UTC.",
    )


def decide(store: Store, approval_id: str, action: Action, actor: str, **details: Any) -> Decision:
    """Record a decision, unless there is one already."""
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
        if isinstance(try_commit(store, snapshot, [fact]), Fenced):
            raise _no_such_approval(approval_id)


def _read(store: Store, approval_ids: Sequence[str]) -> list[tuple[Approval, Decision | None]]:
    commands = []
    for approval_id in approval_ids:
        if place := ids.place_of_approval(approval_id):
            run_id, step = place
            fields = (f"approval:{approval_id}", f"decision:{approval_id}")
            commands.append(
                ("HMGET", store.keys.run(run_id), "v", *fields, f"input:{step}", f"late:{step}")
            )
    found = []
    for format, stored, decided, input, late in store.pipeline(commands):
        if stored is not None:
            check_format(format, "an approval")
            approval = replace(
                _decode_approval(stored),
                input=msgspec.json.decode(input or "null"),
                late_result=msgspec.json.decode(late or "null"),
            )
            found.append((approval, decode_decision(decided)[0] if decided else None))
    return found


def _no_such_approval(approval_id: object) -> StepwellError:
    return StepwellError(
        "NOT_FOUND",
        f"there is no approval {approval_id!r:.80}. `stepwell approvals list` shows those pending.",
    )
