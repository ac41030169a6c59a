"""What a model is sent: a window on the session, and then this run's own messages.

Nothing stored is changed. After an overflow, the run holds the size to try next. The reply that
then comes holds the size that fitted, and hands it on to later steps and turns.
"""

from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from stepwell_broker.sessions.managed import RedisSessions
from stepwell_broker.sessions.stores import MAX_EXTERNAL_MESSAGE, SessionStore
from stepwell_shared.definitions.models import ModelError
from stepwell_shared.errors import StepwellError
from stepwell_shared.machine.state import Session
from stepwell_shared.records.messages import Message, in_call_order, window
from stepwell_shared.values import size_of
from stepwell_workers.providers.failures.overflow import share_that_fits
from stepwell_workers.steps.model.shortening import (
    Fits,
    least_with_its_input,
    newest_turns,
    shortened,
)
from stepwell_workers.steps.work import Halted, Work

# Tokens are not spread evenly over bytes, and the instructions don't shrink with the messages.
_MARGIN = 0.85


class History:
    """The messages of one call to the model that `model` names."""

    def __init__(
        self, work: Work, sessions: SessionStore, opening: Message | None, model: str
    ) -> None:
        self._work, self._model = work, model
        turn = [opening] if opening else work.lease.transcript()
        size = len(opening.content.encode()) if opening else work.lease.transcript_bytes
        self._allowed = work.bounds.max_context_bytes - len(work.loaded.instructions)
        for message in turn if work.spec.session else ():
            check_storable(work, message)
        if size > self._allowed:
            problem = f"the conversation is over {work.bounds.max_context_bytes:,} bytes."
            raise Halted("LIMIT_EXCEEDED", f"{problem} Raise Limits.max_context_bytes.")
        messages, cap = turn, work.agent.memory.max_session_messages
        if (session := work.spec.session) and cap > len(turn):
            messages = [*_earlier(work, sessions, session, cap - len(turn)), *turn]
        self._fitted = next((one.fitted for one in reversed(messages) if one.fitted), {})
        if self._fitted:
            messages = [replace(one, fitted=None) if one.fitted else one for one in messages]
        self._turn = in_call_order(messages[-len(turn) :])
        self._earlier = in_call_order(window(messages, cap)[: -len(turn)])

    def to_send(self, is_affordable: Fits, most_bytes: int | None) -> Sequence[Message]:
        """Leave out older turns, and then shorten this one, until the model can take them."""
        turn, room = self._turn, self._room(most_bytes)
        if room is not None and size_of(turn) > room:
            return shortened(turn, room)
        room = min(self._allowed, room or self._allowed)

        def fits(before: Sequence[Message]) -> bool:
            messages = [*before, *turn]
            return size_of(messages) <= room and is_affordable(messages)

        return [*newest_turns(self._earlier, fits), *turn]

    def _room(self, most_bytes: int | None) -> int | None:
        if (to_try := self._work.lease.run.window_bytes) is not None:
            return to_try
        known = [size for size in (self._fitted.get(self._model), most_bytes) if size is not None]
        # Only an overflow of this very request is reason enough to cut the input.
        return max(min(known), least_with_its_input(self._turn)) if known else None

    def room_after(self, error: ModelError, sent: Sequence[Message]) -> int | None:
        """Return the bytes to try after an overflow, or None if no less can be sent.

        Retries are few: after the first each halves the size, but for a stop at the whole turn
        and one at its whole input.
        """
        size, turn = size_of(sent), self._turn
        share = share_that_fits(str(error.message))
        is_first = self._work.lease.run.window_bytes is None
        room = int(size * min(_MARGIN * (share or 1), 1 if share and is_first else 0.5))
        if size_of(turn) < size * (share or 1):
            room = max(room, size_of(turn))
        elif (least := least_with_its_input(turn)) < size:
            room = max(room, least)
        return room if size_of(shortened(turn, room)) < size else None

    def fitted(self, sent: Sequence[Message]) -> dict[str, int] | None:
        """Return what the reply to `sent` hands on."""
        if (tried := self._work.lease.run.window_bytes) is None:
            return self._fitted or None
        return self._fitted | {self._model: max(tried, size_of(sent))}


def _earlier(work: Work, sessions: SessionStore, session: Session, count: int) -> Sequence[Message]:
    replaced = work.lease.run.replaced_messages
    return session_tail(work, sessions, session, count + replaced)[: -replaced or None]


def session_tail(
    work: Work, sessions: SessionStore, session: Session, count: int
) -> Sequence[Message]:
    # A turn stays with the store that it was submitted to, whatever was deployed since.
    kept = sessions if session.external else RedisSessions(work.store)
    try:
        return kept.tail(session, count, work.spec.id)
    except StepwellError as error:
        if error.code == "INVALID_CONFIG":
            raise Halted(error.code, error.message) from None
        raise


def check_storable(work: Work, message: Message) -> None:
    session = work.spec.session
    if session and session.external and len(msgspec.json.encode(message)) > MAX_EXTERNAL_MESSAGE:
        raise Halted(
            "LIMIT_EXCEEDED",
            f"a message of the {message.role} is too large for DynamoDB, whose items hold 400 KB. "
            'Keep it smaller, or use agent_sessions.store = "managed".',
        )
