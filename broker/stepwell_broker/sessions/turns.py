"""A session's live turns form a queue, of which only the first may run."""

import time
from math import ceil

from msgspec import Struct

from stepwell_broker.redis.batch import Write
from stepwell_broker.redis.keys import Keys
from stepwell_broker.redis.scripts import Script
from stepwell_broker.redis.store import Store
from stepwell_broker.runs.records import read_run
from stepwell_broker.sessions.stores import has_a_live_turn
from stepwell_shared.errors import StepwellError
from stepwell_shared.machine.state import Session

WAIT_FOR_A_COPY = 5.0

_FORGET_LAST_TURN = Script("sessions/forget_last_turn")


class Turn(Struct, frozen=True, omit_defaults=True):
    """The session that a run is a turn of. One whose messages are in another store has no index."""

    key: str
    id: str
    index: str | None = None


class TakeTurn(Write, frozen=True, tag="take_turn"):
    """Store the first step's record, and make the run its session's last turn."""

    record: str
    session: Turn


class EndTurn(Write, frozen=True, tag="end_turn"):
    """Let the next turn begin, after adding this one's messages if `copy`. `ttl` is in ms.

    They take the place of the last `replaced`.
    """

    session: str
    index: str
    copy: bool
    ttl: int
    replaced: int = 0


class PassTurn(Write, frozen=True, tag="pass_turn"):
    """Let the next run of the schedule with this key begin."""

    schedule: str


def turn_of(keys: Keys, session: Session) -> Turn:
    index = (
        None if session.external else keys.sessions(session.agent, session.owner, session.tenant)
    )
    return Turn(keys.session(session), session.id, index)


def end_turn(keys: Keys, session: Session, copy: bool, replaced: int) -> EndTurn:
    turn = turn_of(keys, session)
    return EndTurn(turn.key, turn.index or "", copy, ceil((session.ttl or 0) * 1000), replaced)


def forget_last_turn(store: Store, session: Session) -> None:
    """Say that the session is about to change, so that its last turn can't be resumed.

    Raise CONFLICT under a live turn.
    """
    if turn := store.run(_FORGET_LAST_TURN, store.keys.session(session)):
        raise has_a_live_turn(session, turn.decode())


def is_in_redis(store: Store, session: Session) -> bool:
    return bool(store.call("EXISTS", store.keys.session(session)))


def has_sessions(store: Store, agent: str, owner: str, tenant: str | None) -> bool:
    return bool(store.call("EXISTS", store.keys.sessions(agent, owner, tenant)))


def first_turn(store: Store, session: Session) -> str | None:
    """Return the id of the run whose turn it is."""
    run_id = store.call("LINDEX", store.keys.session_turns(store.keys.session(session)), 0)
    return run_id.decode() if run_id else None


def live_turns(store: Store, session: Session, most: int = 0) -> list[str]:
    """Return the runs whose messages are not in the session yet, oldest first: all, or `most`."""
    key = store.keys.session_turns(store.keys.session(session))
    return [run_id.decode() for run_id in store.call("LRANGE", key, 0, most - 1)]


def live_turn(store: Store, session: Session) -> str | None:
    """Return the first turn. One that has ended is given time to be copied."""
    give_up_at = time.monotonic() + WAIT_FOR_A_COPY
    while turn := first_turn(store, session):
        if not _has_ended(store, turn) or time.monotonic() > give_up_at:
            return turn
        time.sleep(0.05)
    return None


def _has_ended(store: Store, run_id: str) -> bool:
    try:
        return read_run(store, run_id).ended
    except StepwellError as error:
        if error.code not in ("NOT_FOUND", "UNSUPPORTED_FORMAT"):
            raise
        return False
