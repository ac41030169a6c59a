"""A conversation from elsewhere, checked as a provider would check it."""

import secrets
from collections.abc import Iterable, Mapping
from itertools import islice
from typing import Any

import msgspec
from msgspec import Struct

from stepwell_shared.errors import StepwellError, invalid_input
from stepwell_shared.records.messages import Message, ToolCall
from stepwell_shared.values import BadValue, plain, size_of

MOST_MESSAGES, MOST_BYTES = 1000, 2 * 1024 * 1024
# What a message that was read from a session says of the place that it had there.
_NOT_IMPORTED = ("files", "opaque", "fitted", "is_steering", "agent", "summary")


class _Call(Struct, forbid_unknown_fields=True):
    name: str
    arguments: dict[str, Any]
    id: str


class _Given(Struct, forbid_unknown_fields=True):
    role: str
    content: str = ""
    calls: tuple[_Call, ...] = ()
    call_id: str = ""
    name: str = ""
    is_error: bool = False


def checked_history(messages: object) -> list[Message]:
    """Return whole turns, with call ids that every provider takes."""
    if isinstance(messages, str | bytes | Mapping) or not isinstance(messages, Iterable):
        raise invalid_input("messages", "give a list of Message(...), or of dicts with its fields.")
    given = list(islice(messages, MOST_MESSAGES + 1))
    if not 0 < len(given) <= MOST_MESSAGES:
        raise invalid_input("messages", f"give 1 to {MOST_MESSAGES:,}. Add more in another call.")
    history: list[Message] = []
    awaited: dict[str, ToolCall] = {}
    size = 0
    for index, one in enumerate(given):
        try:
            history.append(_next_message(_read(one), history, awaited))
        except (BadValue, msgspec.ValidationError) as problem:
            raise invalid_input(f"messages[{index}]", str(problem)) from None
        if (size := size + size_of(history[-1])) > MOST_BYTES:
            too_much = f"messages: they are over {MOST_BYTES:,} bytes. Add them in several calls."
            raise StepwellError("LIMIT_EXCEEDED", too_much)
    if history[-1].role != "assistant" or awaited:
        raise invalid_input("messages", "end on the assistant's answer, so that a turn can follow.")
    return history


def _read(one: object) -> _Given:
    fields = msgspec.to_builtins(one) if isinstance(one, Message) else one
    if isinstance(fields, Mapping):
        fields = {name: value for name, value in fields.items() if name not in _NOT_IMPORTED}
    return msgspec.convert(plain(fields), _Given)


def _next_message(given: _Given, history: list[Message], awaited: dict[str, ToolCall]) -> Message:
    if given.role == "tool":
        if (answered := awaited.pop(given.call_id, None)) is None:
            raise BadValue("its call_id names no unanswered call of the reply before it.")
        return Message("tool", given.content, (), answered.id, answered.name, given.is_error)
    if awaited:
        raise BadValue(f"put the result of call {next(iter(awaited))!r:.80} before it.")
    if given.role not in ("user", "assistant"):
        raise BadValue(
            'its role is not "user", "assistant" or "tool". Instructions are the agent\'s.'
        )
    if not (given.content.strip() or given.calls):
        raise BadValue("it is empty. Leave it out.")
    if given.role == "user":
        if given.calls:
            raise BadValue("only the assistant makes calls.")
        return Message("user", given.content)
    if not history or history[-1].role == "assistant":
        raise BadValue(
            "a reply must follow a user's message or a result. Join it to its neighbour."
        )
    for call in given.calls:
        if not (call.id and call.name) or call.id in awaited:
            raise BadValue("give each of its calls a name, and an id of its own.")
        awaited[call.id] = ToolCall(call.name, call.arguments, f"call_{secrets.token_hex(12)}")
    return Message("assistant", given.content, tuple(awaited.values()))
