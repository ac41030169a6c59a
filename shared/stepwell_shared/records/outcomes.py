"""How a run ends, and what the world hears of it on the way."""

from datetime import UTC, datetime
from typing import Any, Generic, Literal, TypeVar, get_args

from msgspec import Struct

from stepwell_shared.errors import Code
from stepwell_shared.records.usage import Usage

T = TypeVar("T")

LiveStatus = Literal["queued", "running", "waiting"]
FinalStatus = Literal["succeeded", "stopped", "failed", "blocked", "cancelled", "outcome_unknown"]
Status = Literal[LiveStatus, FinalStatus]
"""Where a run stands. All but "queued", "running" and "waiting" are final."""
STATUSES: tuple[Status, ...] = get_args(Status)
LIVE_STATUSES: tuple[Status, ...] = get_args(LiveStatus)
RESUMABLE_STATUSES: tuple[Status, ...] = ("failed", "blocked", "cancelled", "outcome_unknown")
FINAL_STATUSES: frozenset[Status] = frozenset(get_args(FinalStatus))

_STATUS_BY_CODE: dict[Code, FinalStatus] = {
    "PERMISSION_DENIED": "blocked",
    "BUDGET_EXCEEDED": "blocked",
    "GUARD_BLOCKED": "blocked",
    "GUARD_UNAVAILABLE": "blocked",
    "CANCELLED": "cancelled",
    "OUTCOME_UNKNOWN": "outcome_unknown",
}


class RunError(Struct, frozen=True):
    """Why a run did not succeed."""

    code: Code
    """The kind of error, for a program to match, such as "TIMEOUT"."""
    message: str
    """What went wrong, for a person to read."""


def status_for(error: RunError) -> FinalStatus:
    return _STATUS_BY_CODE.get(error.code, "failed")


class Outcome(Struct, Generic[T], frozen=True):
    """The end of a run."""

    status: FinalStatus
    """How it ended. Only "succeeded" has an output."""
    output: T | None = None
    """The answer: typed if the agent itself was submitted, else plain JSON. None without one."""
    error: RunError | None = None
    """Why it ended so. None if it succeeded, or a `stop_when` condition stopped it."""
    cost_micros: int = 0
    """What it and its descendants were charged, in millionths of a US dollar."""
    unconfirmed_micros: int = 0
    """The part of the cost that was charged at a call's ceiling. The real bill may be lower."""
    usage: Usage = Usage()
    """The tokens that it and its descendants took."""
    agent: str = ""
    """The agent that had the run at its end, after any handoff. Empty in format 1."""


class Event(Struct, frozen=True):
    """Something that happened in a run."""

    number: int
    """Its place in the run, from 1 and with no gaps. Give it as `after` to go on from here."""
    type: str
    """What happened, such as "tool.started", "output.delta" or "run.completed"."""
    data: dict[str, Any]
    """The details, as plain JSON. The keys depend on the type."""
    at: datetime
    """When it happened, in UTC."""


def moment(milliseconds: int) -> datetime:
    return datetime.fromtimestamp(milliseconds / 1000, UTC)
