"""Taking the lease of a step, and extending it."""

from collections.abc import Iterable, Sequence
from enum import IntEnum
from itertools import islice
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from stepwell_broker.leases.grouping import GroupedScript
from stepwell_broker.redis.formats import newer_format
from stepwell_broker.redis.scripts import Script
from stepwell_broker.redis.store import Store
from stepwell_broker.runs.records import Snapshot, decode_run, stored_transcript
from stepwell_shared import ids

RENEWALS_IN_A_SCRIPT = 500

_CLAIM = Script("leases/claim")
_RENEW = Script("leases/renew")


class Tail(Struct, frozen=True):
    """The end of the history of a workflow that has no call open, and its count of moves."""

    moves: int
    start: int
    entries: Sequence[bytes]


class Claim(Struct, frozen=True):
    """What doing a step needs. The bytes are JSON, as it was stored.

    `sleeping` is the workflow's own step, if that waits. `transcript` is None unless it was read.
    """

    snapshot: Snapshot
    headers: dict[str, str]
    input: bytes | None = None
    result: bytes | None = None
    sleeping: str = ""
    transcript: Sequence[bytes] | None = None
    tail: Tail | None = None


class Renewal(NamedTuple):
    """`rate_limit` is the key under which the step holds a permit, if it does."""

    step_id: str
    token: str
    rate_limit: str = ""


class LeaseStatus(IntEnum):
    LOST = 0
    HELD = 1
    RUN_IS_ENDING = 2


class Claims:
    """Claims that come together share a round trip."""

    def __init__(self, store: Store) -> None:
        self._store, self._script = store, GroupedScript(store, _CLAIM)

    def claim(
        self, step_id: str, token: str, lane: str, sent_at: int, known: int | None = None
    ) -> Claim | None:
        """Take a step's lease under `token`. Return None if its message is a duplicate.

        `known` is the revision of which the caller has the transcript.
        """
        call = (step_id, token, self._store.lease_ms, lane, sent_at, "" if known is None else known)
        while (reply := self._script.run(call)[0]) == b"later":
            pass
        if reply is None:
            return None
        if reply == b"newer":
            raise newer_format(f"step {step_id}")
        if reply[0] == b"failed":
            raise self._store.connections.failure_in_a_script(reply[1])
        self._store.set_clock(reply[0])
        return claim_from(self._store, step_id, reply[1])


def claim_from(store: Store, step_id: str, reply: Any) -> Claim:
    revision, state, headers, input, result, sleeping, transcript, has_more, tail = reply
    if has_more:
        transcript += stored_transcript(store, ids.place_of_step(step_id)[0], len(transcript))
    snapshot = Snapshot(int(revision), decode_run(state))
    headers = msgspec.json.decode(headers or "{}")
    sleeping = (sleeping or b"").decode()
    return Claim(snapshot, headers, input, result, sleeping, transcript, tail and Tail(*tail))


def renew_leases(store: Store, renewals: Iterable[Renewal]) -> list[LeaseStatus]:
    return _renew(store, store.lease_ms, renewals)


def expire_leases(store: Store, renewals: Iterable[Renewal]) -> None:
    """Have the dispatcher reclaim, at once, the leases of a worker that is known to be dead."""
    _renew(store, 0, renewals)


def _renew(store: Store, lease_ms: int, renewals: Iterable[Renewal]) -> list[LeaseStatus]:
    left, statuses = iter(renewals), list[LeaseStatus]()
    while parts := [part for renewal in islice(left, RENEWALS_IN_A_SCRIPT) for part in renewal]:
        statuses += map(LeaseStatus, store.run(_RENEW, lease_ms, *parts))
    return statuses
