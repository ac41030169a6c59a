"""Waits as they are asked for, and as they are shown."""

from datetime import datetime
from typing import Any, Literal

from msgspec import Struct

ToolWaitKind = Literal["notification", "question", "sleep"]
AwaitedKind = Literal[ToolWaitKind, "approval", "doubt", "budget", "start", "delegate", "capacity"]


class WaitRequest(Struct, frozen=True, omit_defaults=True):
    """A tool's `Wait` as JSON. `subject` is the topic or the question.

    `topic_id` stands for the topic as it was given, before any header was taken out of `subject`.
    `until` is in ms. `output_type` names the Python type behind `output_schema`, if it has a name.
    """

    kind: ToolWaitKind
    subject: str = ""
    topic_id: str = ""
    seconds: float | None = None
    until: int | None = None
    options: tuple[str, ...] = ()
    output_schema: dict[str, Any] | None = None
    output_type: Any = None


class Awaited(Struct, frozen=True):
    """Something that a run waits for."""

    kind: AwaitedKind
    """What it is. "capacity" is a retry's delay, a provider's limit or money that others hold."""
    subject: str
    """The topic, the question's start, the budget, the child's agent or the tool, or else words."""
    until: datetime | None = None
    """When the wait ends at the latest, in UTC. None for a delegate, or while the clock stands."""
    step: str = ""
    """The step that waits, as events name it."""
    id: str | None = None
    """The id of the request in the pending queue, or of the delegate's run. Otherwise None."""


class Receipt(Struct, frozen=True):
    """What became of a notification."""

    status: Literal["delivered", "kept"]
    """Whether it went to a wait, or is kept for the next one on its topic."""
    run_id: str | None = None
    """The run that it was delivered to. None if it is kept."""
    duplicate: bool = False
    """Whether its idempotency key had been used, so that this tells of the first time."""
