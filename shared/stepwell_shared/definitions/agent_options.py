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


@dataclass(frozen=True, kw_only=True)
class Memory(Options):
    """Whose a session is, how much of it the model is sent, and how many idle seconds it lasts."""

    scope: Literal["project", "user"] = "project"
    max_session_messages: int = 200
    ttl: float | None = None

    def __post_init__(self) -> None:
        check_choice("Memory.scope", self.scope, ("project", "user"))
        check_count("Memory.max_session_messages", self.max_session_messages, 1)
        if self.ttl is not None:
            check_seconds("Memory.ttl", self.ttl)


@dataclass(frozen=True)
class Delegate(Options):
    """An agent to hand work to, with what it and all below it are narrowed to."""

    name: str
    _: KW_ONLY
    permissions: Sequence[str] | None = None
    limits: Limits | None = None

    def __post_init__(self) -> None:
        place = f"Delegate({self.name!r})"
        check_name(f"{place}: name", self.name)
        check_instance(f"{place}: limits", self.limits, Limits)
        if self.permissions is not None:
            grants = checked_items(f"{place}: permissions", self.permissions, str, "strings")
            object.__setattr__(self, "permissions", grants)

    @property
    def tool_name(self) -> str:
        return f"agent_{self.name.replace('-', '_')}"


@dataclass(frozen=True, kw_only=True)
class Stream(Options):
    """Stream the answer's text, or the string `field` of a typed answer, past `guards`."""

    field: str | None = None
    guards: Sequence[Guard] | None = None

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
