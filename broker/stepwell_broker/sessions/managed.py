"""Sessions' messages in Redis."""

import secrets
from collections.abc import Sequence
from math import ceil

from stepwell_broker.redis.formats import check_format, newer_format
from stepwell_broker.redis.health.memory import no_room
from stepwell_broker.redis.indexes.pages import Page, check_cursor, read_index
from stepwell_broker.redis.indexes.searches import TwoWayPage, search_index
from stepwell_broker.redis.scripts import Script
from stepwell_broker.redis.slices import read_list
from stepwell_broker.redis.store import Store
from stepwell_broker.runs.records import decode_message
from stepwell_broker.sessions.stores import SessionInfo, has_a_live_turn
from stepwell_broker.sessions.turns import live_turn, turn_of
from stepwell_shared.errors import StepwellError
from stepwell_shared.machine.state import Session
from stepwell_shared.records.messages import Message
from stepwell_shared.records.outcomes import moment
from stepwell_shared.values import to_json

_ADD = Script("sessions/add_messages")
_COPY_TURN = Script("sessions/copy_turn")
_DELETE_SESSION = Script("sessions/delete_session")


def _belongs_elsewhere() -> StepwellError:
    # In a deploy, the step's next try may reach a worker that has the table.
    return StepwellError(
        "UNAVAILABLE", "this turn belongs in DynamoDB. Give every worker the same agent_sessions."
    )


class RedisSessions:
    """The managed store. The commit that ends a turn adds its messages, unless it is long."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def tail(self, session: Session, count: int, run_id: str) -> Sequence[Message]:
        if session.external:
            raise _belongs_elsewhere()
        stored = self._count(session)
        return self._range(session, max(0, stored - count), stored)

    def page(self, session: Session, cursor: str | None, limit: int) -> Page[Message]:
        start = int(check_cursor(cursor) or 0)
        live_turn(self._store, session)
        stored = self._count(session)
        stop = min(start + limit, stored)
        return Page([*self._range(session, start, stop)], str(stop) if stop < stored else None)

    def list(
        self,
        agent: str,
        owner: str | None,
        cursor: str | None,
        limit: int,
        tenant: str | None = None,
    ) -> Page[SessionInfo]:
        store = self._store
        page = read_index(
            store, [store.keys.sessions(agent, owner, tenant)], "newest", cursor, limit
        )
        return Page([*_describe(store, page.items).values()], page.next)

    def delete(self, session: Session) -> bool:
        live_turn(self._store, session)
        keys = self._store.keys
        index = keys.sessions(session.agent, session.owner, session.tenant)
        reply = self._store.run(_DELETE_SESSION, keys.session(session), index)
        if reply == b"newer":
            raise newer_format(f"session {session.id!r}")
        if isinstance(reply, bytes):
            raise has_a_live_turn(session, reply.decode())
        return bool(reply)

    def add(self, session: Session, messages: Sequence[Message]) -> None:
        live_turn(self._store, session)
        head = (to_json(turn_of(self._store.keys, session)), ceil((session.ttl or 0) * 1000))
        match self._store.run(_ADD, *head, secrets.token_hex(8), *map(to_json, messages)):
            case [b"newer"]:
                raise newer_format(f"session {session.id!r}")
            case [b"live", turn]:
                raise has_a_live_turn(session, turn.decode())
            case [reply] if reply != b"ok":
                raise no_room(reply)

    def append(self, session: Session, run_id: str, replaced: int = 0) -> None:
        if session.external:
            raise _belongs_elsewhere()
        while self._store.run(_COPY_TURN, self._store.keys.session(session), run_id, replaced):
            pass

    def _count(self, session: Session) -> int:
        """Return how many messages the finished turns have."""
        key = self._store.keys.session(session)
        (format, copying_at), length = self._store.transaction(
            [("HMGET", key, "v", "copying_at"), ("LLEN", self._store.keys.session_messages(key))]
        )
        check_format(format, f"session {session.id!r}")
        return int(copying_at or length)

    def _range(self, session: Session, start: int, stop: int) -> Sequence[Message]:
        key = self._store.keys.session_messages(self._store.keys.session(session))
        return [decode_message(message) for message in read_list(self._store, key, start, stop)]


def list_recent(
    store: Store,
    agent: str | None,
    owner: str | None,
    cursor: str | None,
    limit: int,
    tenant: str | None = None,
) -> TwoWayPage[SessionInfo]:
    """List sessions across agents and users, from the one that was last given a turn."""

    def is_wanted(key: str) -> bool:
        session = store.keys.session_at(key)
        return agent in (None, session.agent) and owner in (None, session.owner)

    def pick(keys: Sequence[str]) -> dict[str, SessionInfo]:
        return _describe(store, [*filter(is_wanted, keys)])

    keys = store.keys
    index = keys.tenant_sessions(keys.tenant(tenant)) if tenant else keys.recent_sessions
    return search_index(store, index, "newest", cursor, limit, pick)


def _describe(store: Store, keys: Sequence[str]) -> dict[str, SessionInfo]:
    """Return the sessions that still exist, by key."""
    heads = store.pipeline(
        [("HMGET", key, "v", "copying_at", "created", "updated") for key in keys]
    )
    lengths = store.pipeline([("LLEN", store.keys.session_messages(key)) for key in keys])
    found = {}
    for key, (format, copying_at, *times), length in zip(keys, heads, lengths, strict=True):
        if format is not None:
            check_format(format, "a session in this list")
            session, count = store.keys.session_at(key), int(copying_at or length)
            created, updated = (moment(int(time)) for time in times)
            found[key] = SessionInfo(
                session.id, session.agent, session.owner, count, created, updated, session.tenant
            )
    return found
