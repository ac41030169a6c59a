"""The messages that a model is sent: a window on the session, and then this run's own."""

from collections.abc import Sequence

import msgspec

from stepwell_broker.sessions import MAX_EXTERNAL_MESSAGE, SessionStore, decode_message
from stepwell_shared.messages import Message, in_call_order, window
from stepwell_workers.steps.work import Halted, Work


def history(work: Work, sessions: SessionStore, opening: Message | None) -> Sequence[Message]:
    turn = [opening] if opening else [decode_message(one) for one in work.lease.transcript]
    messages: Sequence[Message] = turn
    size = len(opening.content.encode()) if opening else sum(map(len, work.lease.transcript))
    if session := work.order.session:
        for message in turn:
            check_storable(work, message)
        cap = work.agent.memory.max_session_messages
        if cap > len(turn):
            earlier = sessions.tail(session, cap - len(turn), work.order.id)
            messages = window([*earlier, *turn], cap)
            size = len(msgspec.json.encode(messages))
    if size + len(work.served.instructions) > (most := work.bounds.max_context_bytes):
        raise Halted(
            "LIMIT_EXCEEDED",
            f"the conversation is over {most:,} bytes. Raise Limits.max_context_bytes"
            + (", or lower Memory.max_session_messages." if session else "."),
        )
    return in_call_order(messages)


def check_storable(work: Work, message: Message) -> None:
    session = work.order.session
    if session and session.external and len(msgspec.json.encode(message)) > MAX_EXTERNAL_MESSAGE:
        raise Halted(
            "LIMIT_EXCEEDED",
            f"a message of the {message.role} is too large for DynamoDB, whose items hold 400 KB. "
            'Keep it smaller, or use agent_sessions.store = "managed".',
        )
