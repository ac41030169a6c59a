"""The log as people read it, and the acts that are still in Redis."""

from datetime import UTC, datetime, timedelta
from typing import Any, Literal, NamedTuple

import msgspec
from msgspec import Struct

from stepwell_broker.audit.acts import Act, AuditAction
from stepwell_broker.redis.scripts import Script
from stepwell_broker.redis.store import Store

_READ = Script("audit/read_acts")
_EPOCH = datetime.fromtimestamp(0, UTC)
_decode_act = msgspec.json.Decoder(Act).decode


class AuditEntry(Struct, frozen=True, kw_only=True):
    """One act in the audit log. A field that doesn't apply, or was erased, is None."""

    id: str
    """What tells it from every other entry."""
    at: datetime
    """When it was done, in UTC."""
    action: AuditAction
    """What was done, such as "decision.approve", "run.cancel" or "budget.set"."""
    actor: str | None
    """Who did it. An expiry and a withdrawal are by "stepwell"."""
    tenant: str | None = None
    """The tenant that it was done to, or whose thing."""
    user_id: str | None = None
    """The user that its run or schedule is for."""
    run_id: str | None = None
    """The run that was cancelled or resumed, or that made the call."""
    root_run_id: str | None = None
    """The submitted run at the top of that run's tree."""
    agent: str | None = None
    """The agent of its run or schedule."""
    subject: str | None = None
    """The approval's id, or the name of the budget, schedule or tenant."""
    tool: str | None = None
    """The tool whose call was decided."""
    input: Any = None
    """That call's arguments, after any edit, or the schedule's input."""
    details: dict[str, Any] = {}
    """The rest, such as a decision's `reason` or a budget's `limit_micros`."""
    is_erased: bool = False
    """Whether its user or tenant has been erased, so that only the fact of it is left."""


class WantedActs(Struct, frozen=True, kw_only=True):
    """An entry must match every field that is set. `run_id` takes a root's descendants too."""

    actions: tuple[AuditAction, ...] | None = None
    actor: str | None = None
    tenant: str | None = None
    user_id: str | None = None
    subject: str | None = None
    tool: str | None = None
    run_id: str | None = None
    since: datetime | None = None
    until: datetime | None = None

    @property
    def exact(self) -> dict[str, str]:
        names = ("actor", "tenant", "user_id", "subject", "tool")
        return {name: value for name in names if (value := getattr(self, name)) is not None}

    def matches(self, entry: AuditEntry) -> bool:
        return (
            (self.actions is None or entry.action in self.actions)
            and all(getattr(entry, name) == value for name, value in self.exact.items())
            and (self.run_id is None or self.run_id in (entry.run_id, entry.root_run_id))
            and (self.since is None or entry.at >= self.since)
            and (self.until is None or entry.at < self.until)
        )


class Noted(NamedTuple):
    """An act in Redis. `seq` is its time in microseconds, and `member` how it is stored."""

    seq: int
    act: Act
    input: bytes
    member: bytes

    @property
    def entry(self) -> AuditEntry:
        fields = msgspec.structs.asdict(self.act)
        fields["root_run_id"] = fields.pop("root_id")
        return AuditEntry(at=time_of(self.seq), input=msgspec.json.decode(self.input), **fields)


def time_of(seq: int) -> datetime:
    return _EPOCH + timedelta(microseconds=seq)


def seq_at(time: datetime) -> int:
    return (time - _EPOCH) // timedelta(microseconds=1)


def read_noted(store: Store, first: Literal["newest", "oldest"], past: int | None) -> list[Noted]:
    rows, found = store.run(_READ, first, "" if past is None else past), []
    for member, seq in zip(rows[::2], rows[1::2], strict=True):
        act, _, input = member.partition(b"\n")
        found.append(Noted(int(seq), _decode_act(act), input, member))
    return found
