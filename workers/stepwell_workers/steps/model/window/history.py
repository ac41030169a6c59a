"""What a model is sent: a window on the session, and then this run's own messages.

Nothing stored is changed. After an overflow, the run holds the size to try next. The reply that
then comes holds the size that fitted, and hands it on to later steps and turns.
"""

from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from stepwell_broker.redis.unsent import send_unsent_commit
from stepwell_broker.runs.records import read_kept
from stepwell_broker.sessions.opening import store_of
from stepwell_broker.sessions.stores import MAX_EXTERNAL_MESSAGE, SessionStore
from stepwell_shared.definitions.agent_options import Compact
from stepwell_shared.definitions.models import ModelError
from stepwell_shared.errors import StepwellError
from stepwell_shared.machine.state import NewSummary, Session
from stepwell_shared.records.messages import Message, Summary, in_call_order, window
from stepwell_shared.values import size_of
from stepwell_workers.providers.failures.overflow import share_that_fits
from stepwell_workers.steps.model.window.attachments import with_newest_files
from stepwell_workers.steps.model.window.compaction import (
    Covered,
    last_summary,
    next_start,
    with_summary,
)
from stepwell_workers.steps.model.window.shortening import (
    Fits,
    least_with_its_input,
    newest_turns,
    note_on,
    shortened,
)
from stepwell_workers.steps.work import Halted, Work

# Tokens are not spread evenly over bytes, and the instructions don't shrink with the messages.
_MARGIN = 0.85
_MOST_READ_FOR_A_SUMMARY = 1000


class History:
    """The messages of one call to the model that `model` names. `new` are not stored yet.

    If a summary is due, `summary_start` is where it would end, counted from the transcript's start.
    """

    def __init__(
        self,
        work: Work,
        sessions: SessionStore,
        instructions: str,
        new: Sequence[Message],
        model: str = "",
    ) -> None:
        self._work, self._model, self._instructions = work, model, instructions
        own = [*work.lease.transcript.messages, *new]
        for message in own if work.spec.session else ():
            check_storable(work, message)
        self._messages = messages = [*_earlier(work, sessions, len(own)), *own]
        self._own_at = len(messages) - len(own)
        self._fitted = next((one.fitted for one in reversed(messages) if one.fitted), {})
        self._covered = Covered()
        self._new_summary: Summary | None = None
        self.summary_start: int | None = None
        start = self._compacted(compact) if (compact := work.memory.compact) else 0
        input_at = next(at for at in reversed(range(len(messages))) if messages[at].opens_turn)
        kept = [_as_sent(message) for message in messages[min(start, input_at) :]]
        turn = kept[input_at - len(messages) :]
        if start > input_at:
            trimmed = note_on(messages[max(self._covered.start, input_at + 1) : start])
            turn = [replace(turn[0], content=turn[0].content + trimmed), *turn[start - input_at :]]
        cap = work.memory.max_session_messages
        if len(kept) > cap or not (self._covered.text or kept[0].opens_turn):
            kept = [*window(kept, cap)]
        sent = with_newest_files(work, in_call_order([*kept[: input_at - len(messages)], *turn]))
        self._earlier, self._own = sent[: -len(turn)], sent[-len(turn) :]
        self._turn = with_summary(self._covered.text, self._own)
        self._allowed = work.bounds.max_context_bytes - len(instructions)
        size = work.lease.transcript.stored_bytes + sum(len(one.content.encode()) for one in new)
        if (
            size_of(turn) if start > input_at else size
        ) > self._allowed and not self.is_summary_due:
            problem = f"the conversation is over {work.bounds.max_context_bytes:,} bytes."
            raise Halted("LIMIT_EXCEEDED", f"{problem} Raise Limits.max_context_bytes.")

    @property
    def is_summary_due(self) -> bool:
        run = self._work.lease.run
        return self.summary_start is not None and run.summarized_for <= run.iterations

    def to_summarize(self) -> tuple[str, Sequence[Message]]:
        """Return the last summary, and the messages that the next one adds to it."""
        assert self.summary_start is not None
        older = self._messages[self._covered.start : self._own_at + self.summary_start]
        return self._covered.text, in_call_order(older)

    def _compacted(self, compact: Compact) -> int:
        """Return the index of the first message that is sent."""
        work, messages = self._work, self._messages
        if work.lease.run.has_new_summary:
            new = msgspec.convert(read_kept(work.store, work.spec.id, "summary"), NewSummary)
            self._covered = Covered(new.text, max(0, self._own_at + new.start))
            self._new_summary = Summary(new.text, len(messages) - self._covered.start)
            return self._covered.start
        text, start = last_summary(messages) or Covered()
        self._covered = covered = Covered(text, max(0, start))
        fixed = len(self._instructions) + size_of(work.loaded.specs)
        cap = work.memory.max_session_messages
        if (end := next_start([*map(_as_sent, messages)], covered, compact, fixed, cap)) is None:
            return covered.start
        # If no summary comes of it, what it would have stood for is left out.
        self.summary_start = end - self._own_at
        return end

    def to_send(self, is_affordable: Fits, most_bytes: int | None) -> Sequence[Message]:
        """Leave out older turns, and then shorten this one, until the model can take them."""
        turn, room = self._turn, self._room(most_bytes)
        if room is not None and size_of(turn) > room:
            return shortened(turn, room)
        if not self._earlier:
            return turn
        room = min(self._allowed, room or self._allowed)

        def after(before: Sequence[Message]) -> Sequence[Message]:
            return with_summary(self._covered.text, [*before, *self._own])

        def fits(before: Sequence[Message]) -> bool:
            return size_of(messages := after(before)) <= room and is_affordable(messages)

        return after(newest_turns(self._earlier, fits))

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

    def handed_on(self, sent: Sequence[Message]) -> dict[str, Any]:
        """Return the fields in which the reply to `sent` tells later steps and turns of it."""
        fitted = self._fitted
        # An image or a PDF takes many tokens and few bytes. The size that fitted beside one would
        # keep the session's text far below the model's limit, for good.
        tried = self._work.lease.run.window_bytes
        if tried is not None and not any(one.files for one in (*self._earlier, *self._own)):
            fitted = fitted | {self._model: max(tried, size_of(sent))}
        fields = {"fitted": fitted, "summary": self._new_summary}
        return {name: value for name, value in fields.items() if value}


def _as_sent(message: Message) -> Message:
    is_plain = not (message.fitted or message.summary)
    return message if is_plain else replace(message, fitted=None, summary=None)


def _earlier(work: Work, sessions: SessionStore, own: int) -> Sequence[Message]:
    """Return as many of the session's messages as the cap, or its last summary, calls for."""
    session, replaced = work.spec.session, work.lease.run.replaced_messages
    if session is None:
        return []

    def last(count: int) -> Sequence[Message]:
        return session_tail(work, sessions, session, count + replaced)[: -replaced or None]

    cap = work.memory.max_session_messages
    if work.memory.compact is None:
        return last(cap - own) if cap > own else []
    messages = last(cap)
    if len(messages) == cap and (last_summary(messages) or Covered(start=-1)).start < 0:
        return last(max(_MOST_READ_FOR_A_SUMMARY, 2 * cap))
    return messages


def session_tail(
    work: Work, sessions: SessionStore, session: Session, count: int
) -> Sequence[Message]:
    send_unsent_commit()
    kept = store_of(work.store, session, sessions)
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
