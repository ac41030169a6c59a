"""The small definitions that an agent is given: its memory, delegates and stream."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Literal

from stepwell_shared.checks import (
    Options,
    check_choice,
    check_count,
    check_instance,
    check_name,
    check_seconds,
    check_takes_two,
    check_text,
    checked_items,
)
from stepwell_shared.definitions.guards import Guard
from stepwell_shared.definitions.limits import Limits
from stepwell_shared.definitions.models import Model, ModelAdapter, ModelFunction

TRANSFER = "transfer_to_"


@dataclass(frozen=True, kw_only=True)
class Compact(Options):
    """When and how older messages are replaced by a summary, in what the model is sent."""

    at_tokens: int
    """Compact when a request would pass this many tokens, reckoned at four bytes each."""
    keep_turns: int = 4
    """Earlier turns that stay as they are. In a run that is too long, its last replies."""
    model: "str | Model | ModelAdapter | ModelFunction | None" = None
    """What writes the summary. An id is at the agent's provider, and None is the agent's model."""
    instructions: str | None = None
    """Its system prompt. None asks for the facts, decisions, actions taken and open requests."""

    def __post_init__(self) -> None:
        check_count("Compact.at_tokens", self.at_tokens, 1)
        check_count("Compact.keep_turns", self.keep_turns, 0)
        if self.instructions is not None:
            check_text("Compact.instructions", self.instructions)


@dataclass(frozen=True, kw_only=True)
class Memory(Options):
    """How an agent keeps its sessions."""

    scope: Literal["project", "user"] = "project"
    """Whose a session is: anyone's who has its id ("project"), or one `user_id`'s ("user")."""
    max_session_messages: int = 200
    """Caps what the model is sent, never what is stored. The current turn is always sent whole."""
    ttl: float | None = None
    """Seconds without a turn, after which a session is gone. None keeps it for ever."""
    compact: Compact | None = None
    """Has older messages summarized. None only leaves them out."""

    def __post_init__(self) -> None:
        check_choice("Memory.scope", self.scope, ("project", "user"))
        check_count("Memory.max_session_messages", self.max_session_messages, 1)
        check_instance("Memory.compact", self.compact, Compact)
        if self.ttl is not None:
            check_seconds("Memory.ttl", self.ttl)


@dataclass(frozen=True)
class Delegate(Options):
    """An agent to hand work to, with what it and all below it are narrowed to."""

    name: str
    """The name of an agent in the same project."""
    _: KW_ONLY
    permissions: Sequence[str] | None = None
    """Narrows the child and its descendants to these. None narrows nothing."""
    limits: Limits | None = None
    """Limits for the child and its descendants. The lowest of those set wins."""

    def __post_init__(self) -> None:
        place = f"Delegate({self.name!r})"
        check_name(f"{place}: name", self.name)
        check_instance(f"{place}: limits", self.limits, Limits)
        if self.permissions is not None:
            grants = checked_items(f"{place}: permissions", self.permissions, str, "strings")
            object.__setattr__(self, "permissions", grants)

    @property
    def tool_name(self) -> str:
        """The name by which the model calls this delegate."""
        return f"agent_{self.name.replace('-', '_')}"


@dataclass(frozen=True, kw_only=True)
class Stream(Options):
    """How an answer goes out as `output.delta` events while the model writes it."""

    field: str | None = None
    """The top-level string field of a typed answer to stream. None for a text answer."""
    guards: Sequence[Guard] | None = None
    """Allow or block each batch of text. An agent with output guards must give these, even `[]`."""

    def __post_init__(self) -> None:
        if self.field is not None:
            check_text("Stream.field", self.field)
        if self.guards is not None:
            object.__setattr__(self, "guards", checked_guards("Stream.guards", self.guards))


def checked_guards(place: str, guards: object) -> tuple[Guard, ...]:
    listed = checked_items(place, guards, object, "functions")
    for guard in listed:
        check_takes_two(place, guard, "(value, ctx)")
    return listed


def transfer_tool_name(agent: str) -> str:
    return f"{TRANSFER}{agent.replace('-', '_')}"
