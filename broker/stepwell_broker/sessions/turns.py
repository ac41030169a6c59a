"""A session's live turns form a queue, of which only the first may run."""

from math import ceil

from stepwell_broker.redis.batch import Write
from stepwell_broker.redis.keys import Keys
from stepwell_broker.redis.store import Store
from stepwell_shared.machine.state import Session


class EndTurn(Write, frozen=True, tag="end_turn"):
    """Let the next turn begin, after adding this one's messages if `copy`. `ttl` is in ms."""

    session: str
    index: str
    copy: bool
    ttl: int


def end_turn(keys: Keys, session: Session, copy: bool) -> EndTurn:
    index = "" if session.external else keys.sessions(session.agent, session.owner)
    return EndTurn(keys.session(session), index, copy, ceil((session.ttl or 0) * 1000))


def first_turn(store: Store, session: Session) -> str | None:
    """Return the id of the run whose turn it is."""
    run_id = store.call("LINDEX", store.keys.session_turns(store.keys.session(session)), 0)
    return run_id.decode() if run_id else None
