"""The accounts that a run's calls draw on: its own cost limit, its ancestors' and its budgets.

The scripts add those of its tenant, given the key of that as `tenant`.
"""

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from stepwell_broker.admission.refusals import OverBudget
from stepwell_broker.redis.batch import Check, Write
from stepwell_broker.redis.keys import Keys
from stepwell_broker.redis.scripts import Script
from stepwell_broker.redis.store import Store
from stepwell_broker.tenants.entries import budgets_of
from stepwell_shared.machine.draft import capped_runs
from stepwell_shared.machine.state import Run
from stepwell_shared.records.waitlists import Account

Period = Literal["day", "month"] | None

_PERIODS: dict[bytes, Period] = {b"day": "day", b"month": "month"}
_BALANCES = Script("admission/money/balances")


class AccountKey(Struct, frozen=True, omit_defaults=True):
    """A budget has no `limit` here, since its own is the one in force."""

    key: str
    limit: int | None = None


class Afford(Check, frozen=True, tag="afford"):
    """Each account has `amount` left, beside what is spent and reserved."""

    amount: int
    accounts: Sequence[AccountKey]
    tenant: str = ""


class Reserve(Write, frozen=True, tag="reserve"):
    step: str
    amount: str
    accounts: Sequence[AccountKey]
    tenant: str = ""


class Settle(Write, frozen=True, tag="settle"):
    """Free each step's reservation, and spend its cost in the period in which that was made."""

    costs: dict[str, str]
    accounts: Sequence[AccountKey]
    tenant: str = ""


class CheckStillNamed(Write, frozen=True, tag="check_still_named"):
    """Have a step that has just paused at its tenant's budget woken, if that no longer is one."""

    tenant: str
    budget: str


class Balance(Struct, frozen=True):
    """An account in its current period. `format` is 0 if there is no such account."""

    format: int
    limit: int
    period: Period
    spent: int
    reserved: int
    waits_when_spent: bool = False
    paused: int = 0


def accounts_of(keys: Keys, run: Run) -> list[AccountKey]:
    runs = [AccountKey(keys.run(one.run_id), one.max_cost_micros) for one in capped_runs(run)]
    return [*runs, *(AccountKey(keys.budget(name)) for name in run.spec.budgets)]


def read_balances(store: Store, account_keys: Sequence[str]) -> list[Balance]:
    return [
        Balance(format, limit, _PERIODS.get(period), spent, reserved, bool(waits), paused)
        for format, limit, period, spent, reserved, waits, paused in store.run(
            _BALANCES, *account_keys
        )
    ]


def over_budget(keys: Keys, account_key: str, limit: int, spent: int) -> OverBudget:
    account = keys.waitlist_at(account_key)
    assert isinstance(account, Account)
    return OverBudget(account, limit, spent)


def shortfall(store: Store, run: Run, amount: int) -> OverBudget | None:
    """Say which account would refuse `amount` for good, without reserving anything."""
    accounts = accounts_of(store.keys, run)
    accounts += (AccountKey(store.keys.budget(one)) for one in budgets_of(store, run.spec.tenant))
    balances = read_balances(store, [account.key for account in accounts])
    for account, balance in zip(accounts, balances, strict=True):
        limit = balance.limit if account.limit is None else account.limit
        if balance.spent + amount > limit and not balance.waits_when_spent:
            return over_budget(store.keys, account.key, limit, balance.spent)
    return None
