"""The messages that a model is sent: a window on the session, and then this run's own."""

import re
from bisect import bisect_left
from collections.abc import Callable, Sequence
from itertools import pairwise

import msgspec
from msgspec.structs import replace

from stepwell_broker.sessions.managed import RedisSessions
from stepwell_broker.sessions.stores import MAX_EXTERNAL_MESSAGE, SessionStore
from stepwell_shared.definitions.models import ModelError
from stepwell_shared.errors import StepwellError
from stepwell_shared.machine.state import Session
from stepwell_shared.records.messages import Message, in_call_order, window
from stepwell_shared.values import size_of
from stepwell_workers.steps.work import Halted, Work

# In an earlier turn that can't be sent whole, a tool's result keeps this many characters.
_KEPT_OF_A_RESULT = 2000
# Providers have no common code for it.
_TOO_LARGE = re.compile(
    r"HTTP 413|too (long|large|many tokens)|context[ _](length|window|size|limit)"
    r"|maximum (prompt length|number of tokens)|reduce the length",
    re.IGNORECASE,
)

Fits = Callable[[Sequence[Message]], bool]


def history(
    work: Work, sessions: SessionStore, opening: Message | None, is_affordable: Fits
) -> Sequence[Message]:
    turn = [opening] if opening else work.lease.transcript()
    size = len(opening.content.encode()) if opening else work.lease.transcript_bytes
    room = work.bounds.max_context_bytes - len(work.served.instructions)
    for message in turn if work.spec.session else ():
        check_storable(work, message)
    if size > room:
        problem = f"the conversation is over {work.bounds.max_context_bytes:,} bytes."
        raise Halted("LIMIT_EXCEEDED", f"{problem} Raise Limits.max_context_bytes.")
    cap = work.agent.memory.max_session_messages
    if (session := work.spec.session) is None or cap <= len(turn):
        return in_call_order(turn)
    stored = _earlier(work, sessions, session, cap - len(turn))
    earlier = window([*stored, *turn], cap)[: -len(turn)]
    room = min(room, work.lease.run.window_bytes or room)

    def fits(before: Sequence[Message]) -> bool:
        messages = [*before, *turn]
        return size_of(messages) <= room and is_affordable(messages)

    return in_call_order([*(_narrowed(earlier, fits) if earlier else ()), *turn])


def narrower_window(error: ModelError, sent: Sequence[Message]) -> int | None:
    """Return the bytes to try again with, if leaving out earlier turns may cure `error`."""
    has_earlier_turns = sum(message.opens_turn for message in sent) > 1
    if has_earlier_turns and error.reason == "rejected" and _TOO_LARGE.search(str(error.message)):
        return size_of(sent) // 2
    return None


def _narrowed(earlier: Sequence[Message], fits: Fits) -> Sequence[Message]:
    """Return the newest turns that fit. No turn that is over may keep a later one from running."""
    if fits(earlier):
        return earlier
    starts = [index for index, message in enumerate(earlier) if message.opens_turn]
    messages: list[Message] = []
    for start, stop in pairwise([*starts, len(earlier)]):
        turn = earlier[start:stop]
        messages += turn if fits(turn) else map(_cut, turn)
    first = bisect_left(starts, True, key=lambda start: fits(messages[start:]))
    return messages[starts[first] :] if first < len(starts) else []


def _cut(message: Message) -> Message:
    if message.role != "tool" or len(message.content) <= _KEPT_OF_A_RESULT:
        return message
    kept = message.content[:_KEPT_OF_A_RESULT]
    return replace(message, content=f"{kept}\n[The rest is left out: it is too large.]")


def _earlier(work: Work, sessions: SessionStore, session: Session, count: int) -> Sequence[Message]:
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
