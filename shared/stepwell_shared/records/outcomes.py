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
STATUSES: tuple[Status, ...] = get_args(Status)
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
    message: str


def status_for(error: RunError) -> FinalStatus:
    return _STATUS_BY_CODE.get(error.code, "failed")


class Outcome(Struct, Generic[T], frozen=True):
    """The end of a run. Cost and usage include its descendants'."""

    status: FinalStatus
    output: T | None = None
    error: RunError | None = None
    cost_micros: int = 0
    unconfirmed_micros: int = 0
    usage: Usage = Usage()


class Event(Struct, frozen=True):
    """Something that happened in a run. Numbers start at 1 and have no gaps."""

    number: int
    type: str
    data: dict[str, Any]
    at: datetime


def moment(milliseconds: int) -> datetime:
    return datetime.fromtimestamp(milliseconds / 1000, UTC)
