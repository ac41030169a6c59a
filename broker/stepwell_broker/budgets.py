"""Named budgets. Reserving and settling are moves of a commit: see lua/moves.lua."""

from typing import Literal

from msgspec import Struct

from stepwell_broker import scripts
from stepwell_broker.commits import Refusal
from stepwell_broker.keys import newer_format
from stepwell_broker.pages import Page
from stepwell_broker.plans import accounts
from stepwell_broker.store import Store
from stepwell_shared.errors import StepwellError, suggest
from stepwell_shared.machine.state import Run

Period = Literal["day", "month"] | None


class Budget(Struct, frozen=True):
    """A budget in its current period."""

    name: str
    limit_micros: int
    spent_micros: int
    reserved_micros: int
    period: Period


def set_budget(store: Store, name: str, limit: int, period: Period) -> Budget:
    return _read(store, name, name, limit, period or "all")


def get_budget(store: Store, name: str) -> Budget:
    return _read(store, name)


def list_budgets(store: Store, cursor: str | None, limit: int) -> Page[Budget]:
    names = _names(store, cursor, limit + 1)
    more = len(names) > limit
    return Page([_read(store, name) for name in names[:limit]], names[limit - 1] if more else None)


def no_such_budget(store: Store, name: str) -> StepwellError:
    return StepwellError(
        "NOT_FOUND",
        f"budget {name!r} was never set.{suggest(name, _names(store, None, 1000))} "
        "Set it with `stepwell budgets set` or client.budgets.set.",
    )


def shortfall(store: Store, run: Run, amount: int) -> Refusal | None:
    """Say which account could never pay `amount`, without reserving anything."""
    listed = accounts(store.keys, run)
    balances = store.run(scripts.BALANCES, *(account[0] for account in listed))
    for (key, *own_limit), (limit, spent) in zip(listed, balances, strict=True):
        limit = own_limit[0] if own_limit else limit
        if spent + amount > limit:
            return Refusal("exceeded", key, limit, spent)
    return None


def _names(store: Store, after: str | None, count: int) -> list[str]:
    start = "-" if after is None else f"({after}"
    names = store.call("ZRANGEBYLEX", store.keys.budgets, start, "+", "LIMIT", 0, count)
    return [name.decode() for name in names]


def _read(store: Store, name: str, *setting: str | int) -> Budget:
    reply = store.run(scripts.BUDGET, store.keys.budget(name), *setting)
    if reply is None:
        raise no_such_budget(store, name)
    if reply == b"newer":
        raise newer_format(f"budget {name!r}")
    now, sent, limit, period, spent, reserved = reply
    store.publish(now, sent)
    return Budget(name, limit, spent, reserved, None if period == b"all" else period.decode())
