"""Reading tenants. The scripts that create, commit and purge runs keep their totals."""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from stepwell_broker.history.moved import find_moved
from stepwell_broker.redis import Command
from stepwell_broker.redis.formats import check_format
from stepwell_broker.redis.indexes.pages import Page, read_names
from stepwell_broker.redis.store import Store
from stepwell_broker.tenants.entries import budgets_in
from stepwell_broker.tenants.tied import tied_tenant
from stepwell_shared.errors import StepwellError, suggest
from stepwell_shared.records.outcomes import LIVE_STATUSES

_TENANTS_AT_ONCE = 100


class Tenant(Struct, frozen=True, kw_only=True):
    """A tenant's entry, and how its runs stand. Children count as runs."""

    name: str
    """What its runs are submitted with, as `tenant`."""
    weight: float = 1
    """Its share of the fleet while others have work waiting too."""
    max_running: int | None = None
    """The most of its runs that run at once. None is no limit."""
    max_queued: int | None = None
    """The most of its runs that may be queued. None leaves only `max_queued_runs`."""
    budgets: tuple[str, ...] = ()
    """The names of the budgets that all of its runs spend from."""
    has_entry: bool = False
    """Whether it has been set. If not, the fields above have their defaults."""
    queued: int = 0
    """How many of its runs have the status `queued`."""
    running: int = 0
    """How many are `running`."""
    waiting: int = 0
    """How many are `waiting`, as for a person, a child or their `start_at`."""
    oldest_wait: float = 0
    """The seconds for which its longest queued run has been queued. 0 if none is."""
    cost_micros: int = 0
    """Millionths of a US dollar that its runs have spent, of those that are still kept."""


def get_tenant(store: Store, name: str) -> Tenant:
    """A token's own tenant exists for it, whether or not Redis holds anything of it."""
    if (tied := tied_tenant.get()) not in (None, name):
        raise StepwellError("NOT_FOUND", f"there is no tenant {name!r} for this token.")
    if found := read_tenants(store, [name]):
        return found[0]
    if tied:
        return Tenant(name=name)
    known = read_names(store, store.keys.tenants, None, 1000)
    cure = suggest(name, known) or " A tenant has an entry or a kept run."
    raise StepwellError("NOT_FOUND", f"there is no tenant {name!r}.{cure}")


def list_tenants(store: Store, cursor: str | None, limit: int) -> Page[Tenant]:
    if tied := tied_tenant.get():
        return Page([get_tenant(store, tied)] if tied > (cursor or "") else [])
    names = read_names(store, store.keys.tenants, cursor, limit + 1)
    return Page(
        read_tenants(store, names[:limit]), names[limit - 1] if len(names) > limit else None
    )


def read_tenants(store: Store, names: Sequence[str]) -> list[Tenant]:
    """Return those that have an entry or a kept run."""
    found = []
    for start in range(0, len(names), _TENANTS_AT_ONCE):
        some, now = names[start : start + _TENANTS_AT_ONCE], store.read_clock()
        replies = store.transaction([read for name in some for read in _reads(store, name)])
        each = len(replies) // len(some)
        for place, name in enumerate(some):
            if tenant := _tenant(store, name, replies[place * each : (place + 1) * each], now):
                found.append(tenant)
    return found


def is_run_of(store: Store, run_id: str, tenant: str) -> bool:
    format, key = store.call("HMGET", store.keys.run(run_id), "v", "tenant")
    if format is None and (record := find_moved(store, [run_id], ()).get(run_id)):
        key = record.fields.get("tenant")
    return bool(key == store.keys.tenant(tenant).encode())


def _reads(store: Store, name: str) -> list[Command]:
    keys, key = store.keys, store.keys.tenant(name)
    return [
        ("HMGET", key, "v", "weight", "max_running", "max_queued", "budgets"),
        ("HMGET", keys.tenant_totals(key), "runs", "cost"),
        ("ZRANGE", keys.tenant_queued_since(key), 0, 0, "WITHSCORES"),
        *(("ZCARD", keys.tenant_runs(key, status)) for status in LIVE_STATUSES),
    ]


def _tenant(store: Store, name: str, replies: Sequence[Any], now: int) -> Tenant | None:
    entry, (runs, cost), oldest, queued, running, waiting = replies
    format, weight, max_running, max_queued, budgets = entry
    if format is None and runs is None:
        return None
    check_format(format, f"tenant {name!r}")
    return Tenant(
        name=name,
        weight=float(weight or 1),
        max_running=max_running and int(max_running),
        max_queued=max_queued and int(max_queued),
        budgets=budgets_in(store, budgets),
        has_entry=format is not None,
        queued=queued,
        running=running,
        waiting=waiting,
        oldest_wait=max(0, now - float(oldest[1])) / 1000 if oldest else 0,
        cost_micros=int(cost or 0),
    )
