"""A conversation, in the one provider-neutral form in which it is stored."""

from collections.abc import Iterable, Sequence
from itertools import groupby
from operator import attrgetter
from typing import Any, Literal

from msgspec import Struct

from stepwell_shared.records.files import FileInfo


class ToolCall(Struct, frozen=True, omit_defaults=True):
    """A model's request for a tool."""

    name: str
    """The tool's name. A delegate's is `agent_<name>`, with hyphens as underscores."""
    arguments: dict[str, Any] | str
    """In a reply, the raw text if it was not a JSON object. In a history, always an object."""
    id: str = ""
    """In a history, Stepwell's own: at most 40 letters, digits and underscores."""


class Opaque(Struct, frozen=True, omit_defaults=True):
    """What a provider wants back unchanged, such as signed reasoning, and no other may see."""

    origin: str
    data: Any
    # A digest of what the model had been sent, for a provider that binds its reasoning to that.
    prefix: str = ""


class Summary(Struct, frozen=True):
    """What a model was sent in place of older messages."""

    text: str
    """What the summarizing model wrote."""
    kept: int
    """How many of the messages before this reply it was sent too. The summary is of all others."""


class Message(Struct, frozen=True, omit_defaults=True):
    """One message of a conversation."""

    role: Literal["user", "assistant", "tool"]
    """Who speaks: the input is "user", the model "assistant", and a call's result "tool"."""
    content: str = ""
    """The text. A typed value is written as JSON."""
    calls: tuple[ToolCall, ...] = ()
    """The calls that an assistant message asks for."""
    call_id: str = ""
    """The call that a tool message answers. Empty in other messages."""
    name: str = ""
    """The tool that a tool message comes from. Empty in other messages."""
    is_error: bool = False
    """Marks a call that failed, or a user message in which Stepwell asks for a valid answer."""
    opaque: Opaque | None = None
    """What the provider wants back unchanged, such as signed reasoning."""
    fitted: dict[str, int] | None = None
    """In a reply: the bytes of messages that fit each model whose context has overflowed."""
    is_steering: bool = False
    """Marks a user message that came in the middle of a run."""
    agent: str = ""
    """The agent that had taken over by then, after a handoff. Empty for the submitted agent."""
    summary: Summary | None = None
    """In the first reply after a compaction: the summary, which later calls are sent too."""
    files: tuple[FileInfo, ...] = ()
    """The files that come with an input or a result, by reference."""

    @property
    def opens_turn(self) -> bool:
        """Whether it is a run's input, which begins a turn."""
        # A user message marked as an error is Stepwell asking the model to correct its answer.
        return self.role == "user" and not (self.is_error or self.is_steering)


def window(history: Sequence[Message], cap: int) -> Sequence[Message]:
    """Return the newest whole turns that fit in `cap` messages, and always the last turn."""
    starts = [index for index, message in enumerate(history) if message.opens_turn]
    fitting = [start for start in starts if len(history) - start <= cap] or starts[-1:]
    return history[fitting[0] :] if fitting else []


def in_call_order(history: Iterable[Message]) -> list[Message]:
    """Put tool results, which are stored as they finish, in the order of their calls."""
    ordered: list[Message] = []
    for role, group in groupby(history, attrgetter("role")):
        messages = list(group)
        if role == "tool" and len(messages) > 1 and ordered:
            place = {call.id: index for index, call in enumerate(ordered[-1].calls)}
            messages.sort(key=lambda result: place.get(result.call_id, 0))
        ordered += messages
    return ordered
