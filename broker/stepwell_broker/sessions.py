"""Where sessions' messages are kept. Their turns queue in Redis whichever store it is."""

from collections.abc import Sequence
from datetime import datetime
from typing import Protocol

import msgspec
from msgspec import Struct

from stepwell_broker import scripts
from stepwell_broker.keys import check_format, newer_format
from stepwell_broker.pages import Page, check_cursor, read_index
from stepwell_broker.store import Store
from stepwell_shared.errors import StepwellError
from stepwell_shared.machine.state import Session
from stepwell_shared.records.messages import Message
from stepwell_shared.records.outcomes import moment
from stepwell_shared.settings import AgentSessions

# A DynamoDB item holds 400 KiB, which leaves room for the key.
MAX_EXTERNAL_MESSAGE = 400_000

decode_message = msgspec.json.Decoder(Message).decode


class SessionInfo(Struct, frozen=True):
    id: str
    agent: str
    user_id: str | None
    message_count: int
    created_at: datetime
    updated_at: datetime


class SessionStore(Protocol):
    """An expired session reads as one that never was."""

    def tail(self, session: Session, count: int, run_id: str) -> Sequence[Message]:
        """Return the newest `count` messages, for the live turn `run_id`."""

    def page(self, session: Session, cursor: str | None, limit: int) -> Page[Message]:
        """Return messages from the oldest on."""

    def list(
        self, agent: str, owner: str | None, cursor: str | None, limit: int
    ) -> Page[SessionInfo]: ...

    def delete(self, session: Session) -> bool:
        """Return whether there was such a session. Raise CONFLICT under a live turn."""

    def append(self, session: Session, run_id: str) -> None:
        """Copy a finished turn from Redis. Safe to repeat."""


def open_sessions(store: Store, config: AgentSessions) -> SessionStore:
    if config.store == "managed":
        return RedisSessions(store)
    try:
        from stepwell_broker.dynamodb import DynamoSessions
    except ModuleNotFoundError:
        raise StepwellError(
            "INVALID_CONFIG",
            'agent_sessions.store = "dynamodb" needs boto3. Install Stepwell with the extra '
            "`dynamodb`.",
        ) from None
    sessions = DynamoSessions(store, config)
    sessions.check()
    return sessions


def has_a_live_turn(session: Session, run_id: str) -> StepwellError:
    return StepwellError(
        "CONFLICT",
        f"session {session.id!r} has a live turn, run {run_id}. Cancel it or let it end first.",
    )


def _belongs_elsewhere() -> StepwellError:
    # In a deploy, the step's next try may reach a worker that has the table.
    return StepwellError(
        "UNAVAILABLE", "this turn belongs in DynamoDB. Give every worker the same [agent_sessions]."
    )


class RedisSessions:
    """The managed store. The commit that ends a turn is what adds its messages."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def tail(self, session: Session, count: int, run_id: str) -> Sequence[Message]:
        if session.external:
            raise _belongs_elsewhere()
        return self._range(session, -count, -1)

    def page(self, session: Session, cursor: str | None, limit: int) -> Page[Message]:
        start = int(check_cursor(cursor) or 0)
        messages = self._range(session, start, start + limit)
        return Page(list(messages[:limit]), str(start + limit) if len(messages) > limit else None)

    def list(
        self, agent: str, owner: str | None, cursor: str | None, limit: int
    ) -> Page[SessionInfo]:
        store = self._store
        page = read_index(store, [store.keys.sessions(agent, owner)], "newest", cursor, limit)
        heads = store.pipeline(
            [("HMGET", key, "v", "id", "created", "updated") for key in page.items]
        )
        counts = store.pipeline([("LLEN", f"{key}:messages") for key in page.items])
        found = []
        for (format, id, *times), count in zip(heads, counts, strict=True):
            if format is not None:
                check_format(format, "a session in this list")
                created, updated = (moment(int(time)) for time in times)
                found.append(SessionInfo(id.decode(), agent, owner, count, created, updated))
        return Page(found, page.next)

    def delete(self, session: Session) -> bool:
        keys = self._store.keys
        index = keys.sessions(session.agent, session.owner)
        reply = self._store.run(scripts.DELETE_SESSION, keys.session(session), index)
        if reply == b"newer":
            raise newer_format(f"session {session.id!r}")
        if isinstance(reply, bytes):
            raise has_a_live_turn(session, reply.decode())
        return bool(reply)

    def append(self, session: Session, run_id: str) -> None:
        raise _belongs_elsewhere()

    def _range(self, session: Session, start: int, stop: int) -> Sequence[Message]:
        key = self._store.keys.session(session)
        format, stored = self._store.pipeline(
            [("HGET", key, "v"), ("LRANGE", f"{key}:messages", start, stop)]
        )
        check_format(format, f"session {session.id!r}")
        return [decode_message(message) for message in stored]
