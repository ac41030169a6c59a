"""Schedules as they are stored, and as people read them."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from itertools import islice
from typing import Any, Literal

import msgspec
from msgspec import Struct

from stepwell_broker.history.moved import find_moved
from stepwell_broker.redis.formats import check_format
from stepwell_broker.redis.indexes.pages import Page, read_names
from stepwell_broker.redis.store import Store
from stepwell_broker.schedules.timing import Timing
from stepwell_broker.tenants.names import listed_as, name_and_tenant, no_such
from stepwell_shared.errors import StepwellError
from stepwell_shared.machine.state import RunSpec
from stepwell_shared.records.labels import Priority
from stepwell_shared.records.outcomes import Status, moment

Overlap = Literal["skip", "queue", "allow"]

TIMES_SHOWN = 5
_FIELDS = ("v", "rev", "plan", "input", "timing", "next", "paused", "skipped")


class Plan(Struct, frozen=True):
    """Each run is `spec` with an id of its own."""

    spec: RunSpec
    overlap: Overlap


class StoredSchedule(Struct, frozen=True):
    revision: str
    plan: Plan
    input: str
    timing: Timing
    next_tick: int
    is_paused: bool
    skipped: int


class ScheduledRun(Struct, frozen=True):
    """A run that a schedule started."""

    id: str
    """What `client.run` takes."""
    at: datetime
    """The tick that it is for, in UTC. After an outage, the first that was missed."""
    status: Status | None
    """Where it stands. None once it is past its retention."""


class Schedule(Struct, frozen=True):
    """Runs that are submitted at set times."""

    name: str
    """What `client.schedules` calls it."""
    agent: str
    """The name of the agent that it submits to."""
    input: Any
    """Each run's input, as plain JSON."""
    cron: str | None
    """Its cron expression. None if it has `every`."""
    every: float | None
    """The seconds between its ticks. None if it has `cron`."""
    timezone: str
    """The zone in which `cron` is read."""
    overlap: Overlap
    """What a tick does while an earlier run is live: "skip", "queue" behind it, or "allow" both."""
    paused: bool
    """Whether it is paused."""
    next_times: list[datetime]
    """Its next five ticks, in UTC, or none while it is paused. One in the past is overdue."""
    last_runs: list[ScheduledRun]
    """Its last ten runs, newest first."""
    skipped: int
    """How many ticks have started no run, because of `overlap`."""
    user_id: str | None
    """Each run's user."""
    session_id: str | None
    """The session that each run is a turn of."""
    budgets: tuple[str, ...]
    """The names of the budgets that each run spends from."""
    limits: dict[str, Any]
    """The limits that each run is submitted with, by name."""
    permissions: tuple[str, ...] | None
    """What each run is narrowed to. None narrows nothing."""
    tenant: str | None = None
    """The tenant that it and its runs belong to. None if they have none."""
    tags: dict[str, str] = {}
    """Each run's tags."""
    priority: Priority = "normal"
    """Each run's priority."""


def read_stored(store: Store, key: str) -> StoredSchedule | None:
    return _decoded(store.call("HMGET", key, *_FIELDS))


def get_schedule(store: Store, name: str, tenant: str | None = None) -> Schedule:
    for schedule in _read(store, [listed_as(name, tenant)]):
        return schedule
    raise no_such_schedule(store, name, tenant)


def list_schedules(
    store: Store, cursor: str | None, limit: int, tenant: str | None = None
) -> Page[Schedule]:
    names = _listed(store, cursor, limit + 1, tenant)
    return Page(_read(store, names[:limit]), names[limit - 1] if len(names) > limit else None)


def longest_overdue(store: Store) -> float:
    """Return the seconds for which a tick has been due, among the schedules that are next."""
    keys = store.call("ZRANGE", store.keys.due_schedules, 0, 99)
    ticks = store.pipeline([("HGET", key, "next") for key in keys])
    now = store.read_clock()
    return max([0, *(now - int(tick) for tick in ticks if tick)]) / 1000


def no_such_schedule(store: Store, name: str, tenant: str | None = None) -> StepwellError:
    known = [*map(name_and_tenant, _listed(store, None, 1000, tenant))]
    return no_such("schedule", name, tenant, known)


def _listed(store: Store, after: str | None, count: int, tenant: str | None) -> list[str]:
    end = "+"
    if tenant is not None:
        after, end = max(after or "", listed_as("", tenant)), f"({tenant}\1"
    return read_names(store, store.keys.schedules, after, count, end)


def _decoded(row: Sequence[Any]) -> StoredSchedule | None:
    format, revision, plan, input, timing, tick, paused, skipped = row
    if format is None:
        return None
    check_format(format, "a schedule")
    return StoredSchedule(
        revision.decode(),
        msgspec.json.decode(plan, type=Plan),
        input.decode(),
        msgspec.json.decode(timing, type=Timing),
        int(tick),
        paused is not None,
        int(skipped or 0),
    )


def _read(store: Store, listed: Sequence[str]) -> list[Schedule]:
    addresses = [*map(name_and_tenant, listed)]
    keys = [store.keys.schedule(*address) for address in addresses]
    rows = store.pipeline([("HMGET", key, *_FIELDS) for key in keys])
    lists = store.pipeline([("LRANGE", store.keys.schedule_runs(key), 0, -1) for key in keys])
    ticks = [[entry.decode().split() for entry in entries] for entries in lists]
    statuses = _statuses(store, [run_id for some in ticks for _, run_id in some])
    runs = [
        [ScheduledRun(id, moment(int(at)), statuses.get(id)) for at, id in some] for some in ticks
    ]
    return [
        _shown(name, stored, last_runs, store.now())
        for (name, _), row, last_runs in zip(addresses, rows, runs, strict=True)
        if (stored := _decoded(row))
    ]


def _statuses(store: Store, run_ids: Sequence[str]) -> dict[str, Any]:
    stored = store.pipeline([("HGET", store.keys.run(one), "status") for one in run_ids])
    found = {one: status for one, status in zip(run_ids, stored, strict=True) if status}
    # A schedule can be seen and paused while the history is away.
    with suppress(StepwellError):
        moved = find_moved(store, [one for one in run_ids if one not in found], ())
        found |= {one: record.fields["status"] for one, record in moved.items()}
    return {one: status.decode() for one, status in found.items()}


def _shown(name: str, stored: StoredSchedule, last_runs: list[ScheduledRun], now: int) -> Schedule:
    spec, timing, first = stored.plan.spec, stored.timing, stored.next_tick
    ticks = [first, *islice(timing.ticks(max(first, now), first), TIMES_SHOWN - 1)]
    return Schedule(
        name=name,
        agent=spec.agent,
        input=msgspec.json.decode(stored.input),
        cron=timing.cron,
        every=timing.every,
        timezone=timing.timezone,
        overlap=stored.plan.overlap,
        paused=stored.is_paused,
        next_times=[] if stored.is_paused else [moment(tick) for tick in ticks],
        last_runs=last_runs,
        skipped=stored.skipped,
        user_id=spec.user_id,
        session_id=spec.session.id if spec.session else None,
        budgets=spec.budgets,
        limits=spec.limits,
        permissions=spec.grants,
        tenant=spec.tenant,
        tags=spec.tags,
        priority=spec.priority,
    )
