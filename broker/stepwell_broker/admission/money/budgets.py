"""Named budgets."""

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from stepwell_broker.admission.money.accounts import Period, read_balances
from stepwell_broker.audit.acts import act_text
from stepwell_broker.redis.formats import check_format, newer_format
from stepwell_broker.redis.indexes.pages import Page, read_names
from stepwell_broker.redis.scripts import Script
from stepwell_broker.redis.store import Store
from stepwell_broker.tenants.entries import budgets_of
from stepwell_broker.tenants.tied import tied_tenant
from stepwell_shared.errors import StepwellError, suggest

WhenSpent = Literal["block", "wait"]

_SET_BUDGET = Script("admission/money/set_budget")


class Budget(Struct, frozen=True):
    """A budget in its current period."""

    name: str
    """What a submit lists in `budgets` to spend from it."""
    limit_micros: int
    """The most that may be spent in a period, in millionths of a US dollar."""
    spent_micros: int
    """What has been charged in this period."""
    reserved_micros: int
    """The ceilings of the calls under way, which are held until they settle."""
    period: Period
    """How often spending starts again from 0, in UTC. None is never."""
    when_spent: WhenSpent = "block"
    """Whether a run that it can't pay for is blocked, or waits for a higher limit or new period."""
    waiting: int = 0
    """How many calls are paused because it is spent."""


def set_budget(
    store: Store, name: str, limit: int, period: Period, when_spent: WhenSpent | None = None
) -> Budget:
    key = store.keys.budget(name)
    terms = {"limit_micros": limit, "period": period, "when_spent": when_spent}
    details = {field: value for field, value in terms.items() if value is not None}
    act = act_text(store, "budget.set", subject=name, details=details)
    reply = store.run(_SET_BUDGET, key, name, limit, period or "all", when_spent or "", act)
    if reply == b"newer":
        raise newer_format(f"budget {name!r}")
    now, spent, reserved, waits, paused = reply
    store.set_clock(now)
    return Budget(name, limit, spent, reserved, period, "wait" if waits else "block", paused)


def get_budget(store: Store, name: str) -> Budget:
    check_reachable(store, [name])
    return _read(store, [name])[0]


def check_reachable(store: Store, names: Sequence[str]) -> None:
    """For a token that is tied to a tenant, only the budgets in that tenant's entry exist."""
    if names and (tenant := tied_tenant.get()):
        own = budgets_of(store, tenant)
        for name in names:
            if name not in own:
                raise no_such_budget(store, name)


def list_budgets(store: Store, cursor: str | None, limit: int) -> Page[Budget]:
    names = _names(store, cursor, limit + 1)
    return Page(_read(store, names[:limit]), names[limit - 1] if len(names) > limit else None)


def no_such_budget(store: Store, name: str) -> StepwellError:
    if tenant := tied_tenant.get():
        nearest = suggest(name, _names(store, None, 1000))
        return StepwellError("NOT_FOUND", f"tenant {tenant!r} has no budget {name!r}.{nearest}")
    return StepwellError(
        "NOT_FOUND",
        f"budget {name!r} was never set.{suggest(name, _names(store, None, 1000))} "
        "Set it with `stepwell budgets set` or client.budgets.set.",
    )


def _names(store: Store, after: str | None, count: int) -> list[str]:
    if tenant := tied_tenant.get():
        return sorted(name for name in budgets_of(store, tenant) if name > (after or ""))[:count]
    return read_names(store, store.keys.budgets, after, count)


def _read(store: Store, names: Sequence[str]) -> list[Budget]:
    budgets = []
    balances = read_balances(store, [store.keys.budget(name) for name in names])
    for name, one in zip(names, balances, strict=True):
        if not one.format:
            raise no_such_budget(store, name)
        check_format(one.format, f"budget {name!r}")
        when_spent: WhenSpent = "wait" if one.waits_when_spent else "block"
        sums = one.limit, one.spent, one.reserved
        budgets.append(Budget(name, *sums, one.period, when_spent, one.paused))
    return budgets
