"""The messages that a model is sent: a window on the session, and then this run's own."""

from collections.abc import Sequence

import msgspec

from stepwell_broker.sessions.managed import RedisSessions
from stepwell_broker.sessions.stores import MAX_EXTERNAL_MESSAGE, SessionStore
from stepwell_shared.errors import StepwellError
from stepwell_shared.machine.state import Session
from stepwell_shared.records.messages import Message, in_call_order, window
from stepwell_workers.steps.work import Halted, Work


def history(work: Work, sessions: SessionStore, opening: Message | None) -> Sequence[Message]:
    turn = [opening] if opening else work.lease.transcript()
    messages: Sequence[Message] = turn
    size = len(opening.content.encode()) if opening else work.lease.transcript_bytes
    if session := work.spec.session:
        for message in turn:
            check_storable(work, message)
        cap = work.agent.memory.max_session_messages
        if cap > len(turn):
            earlier = _earlier(work, sessions, session, cap - len(turn))
            messages = window([*earlier, *turn], cap)
            size = len(msgspec.json.encode(messages))
    if size + len(work.served.instructions) > (most := work.bounds.max_context_bytes):
        raise Halted(
            "LIMIT_EXCEEDED",
            f"the conversation is over {most:,} bytes. Raise Limits.max_context_bytes"
            + (", or lower Memory.max_session_messages." if session else "."),
        )
    return in_call_order(messages)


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
