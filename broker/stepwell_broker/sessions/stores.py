"""What every store of sessions does."""

from collections.abc import Sequence
from datetime import datetime
from typing import Protocol

from msgspec import Struct

from stepwell_broker.redis.indexes.pages import Page
from stepwell_shared.errors import StepwellError
from stepwell_shared.machine.state import Session
from stepwell_shared.records.messages import Message

# A DynamoDB item holds 400 KiB, which leaves room for the key.
MAX_EXTERNAL_MESSAGE = 400_000


class SessionInfo(Struct, frozen=True):
    """A session as a list shows it."""

    id: str
    """The `session_id` that its turns were submitted with."""
    agent: str
    """The name of the agent that it belongs to."""
    user_id: str | None
    """Its owner. None under project scope."""
    message_count: int
    """How many messages its finished turns have."""
    created_at: datetime
    """When its first turn was submitted, in UTC."""
    updated_at: datetime
    """When a turn last added messages, in UTC. Until one has, when it was created."""
    tenant: str | None = None
    """The tenant that it belongs to. None if its turns have none."""


class SessionStore(Protocol):
    """An expired session reads as one that never was."""

    def tail(self, session: Session, count: int, run_id: str) -> Sequence[Message]:
        """Return the newest `count` messages, for the live turn `run_id` if there is one."""

    def page(self, session: Session, cursor: str | None, limit: int) -> Page[Message]:
        """Return messages from the oldest on."""

    def list(
        self,
        agent: str,
        owner: str | None,
        cursor: str | None,
        limit: int,
        tenant: str | None = None,
    ) -> Page[SessionInfo]: ...

    def delete(self, session: Session) -> bool:
        """Return whether there was such a session. Raise CONFLICT under a live turn."""

    def add(self, session: Session, messages: Sequence[Message]) -> None:
        """Add whole turns from elsewhere. Raise CONFLICT under a live turn."""

    def append(self, session: Session, run_id: str, replaced: int = 0) -> None:
        """Copy a finished turn from Redis, over the last `replaced` messages. Safe to repeat."""


def has_a_live_turn(session: Session, run_id: str) -> StepwellError:
    return StepwellError(
        "CONFLICT",
        f"session {session.id!r} has a live turn, run {run_id}. Cancel it or let it end first.",
    )
