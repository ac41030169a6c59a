"""Setting and deleting a tenant's entry, which its runs need not have."""

from collections.abc import Sequence
from decimal import Decimal

from stepwell_broker.audit.acts import act_text
from stepwell_broker.redis.formats import newer_format
from stepwell_broker.redis.scripts import Script
from stepwell_broker.redis.store import Store
from stepwell_shared.values import to_json

# A turn adds 1 / weight to a clock that all tenants share. A huge sum would round theirs away.
MIN_WEIGHT, MAX_WEIGHT = 0.001, 1000
MAX_RUNS = 10**9

_SET = Script("tenants/set_tenant")
_DELETE = Script("tenants/delete_tenant")


def set_entry(
    store: Store,
    name: str,
    weight: float,
    max_running: int | None,
    max_queued: int | None,
    budgets: Sequence[str],
) -> str | None:
    """Set nothing if one of the budgets doesn't exist, and return its name."""
    terms = (f"{Decimal(repr(weight)):f}", max_running or "", max_queued or "")
    named = to_json([*map(store.keys.budget, budgets)])
    entry = {"weight": weight, "max_running": max_running, "max_queued": max_queued}
    details = {field: value for field, value in (entry | {"budgets": budgets}).items() if value}
    act = act_text(store, "tenant.set", tenant=name, subject=name, details=details)
    match store.run(_SET, store.keys.tenant(name), name, *terms, named, act):
        case [b"newer"]:
            raise newer_format(f"tenant {name!r}")
        case [b"no budget", int(position)]:
            return budgets[position - 1]
    return None


def delete_entry(store: Store, name: str) -> bool:
    act = act_text(store, "tenant.delete", tenant=name, subject=name)
    if (reply := store.run(_DELETE, store.keys.tenant(name), name, act)) == b"newer":
        raise newer_format(f"tenant {name!r}")
    return bool(reply)


def budgets_of(store: Store, tenant: str | None) -> tuple[str, ...]:
    """Return the budgets that all of a tenant's runs draw on now."""
    if tenant is None:
        return ()
    return budgets_in(store, store.call("HGET", store.keys.tenant(tenant), "budgets"))


def budgets_in(store: Store, field: bytes | None) -> tuple[str, ...]:
    return tuple(map(store.keys.budget_at, (field or b"").decode().split()))
