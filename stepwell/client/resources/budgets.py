"""Named budgets, which any number of runs may draw on."""

from functools import partial
from typing import get_args

from stepwell.client.listings import Listing
from stepwell_broker.admission.money import budgets
from stepwell_broker.admission.money.accounts import Period
from stepwell_broker.admission.money.budgets import Budget, WhenSpent
from stepwell_broker.admission.money.delete_budget import delete_budget
from stepwell_broker.redis.store import Store
from stepwell_broker.submit.arguments import check_label
from stepwell_shared.checks import check_choice
from stepwell_shared.money import check_micros


class Budgets:
    """Named budgets, which any number of runs may draw on."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def set(
        self,
        name: str,
        limit_micros: int,
        period: Period = None,
        *,
        when_spent: WhenSpent | None = None,
    ) -> Budget:
        """Create a budget, or change its limit and period. What it has spent stays.

        Args:
            limit_micros: Millionths of a US dollar, such as `usd(5)`. 0 stops new spending.
            period: How often spending starts again from 0, in UTC. None is never. It is always
                set, so give it again when you change the limit.
            when_spent: "block" ends a run that it can't pay for. "wait" pauses it until the limit
                is raised or the period turns. None keeps what it has, which at first is "block".
        """
        check_label("budget", name)
        check_micros(f"budget {name!r}: limit_micros", limit_micros)
        check_choice(f"budget {name!r}: period", period, (None, "day", "month"))
        check_choice(f"budget {name!r}: when_spent", when_spent, (None, *get_args(WhenSpent)))
        self._store.require_replicas()
        return budgets.set_budget(self._store.replicated(), name, limit_micros, period, when_spent)

    def delete(self, name: str) -> bool:
        """Delete a budget with what it has spent, and return whether there was one.

        Raise CONFLICT while a live run, a schedule or a tenant's entry names it.
        """
        check_label("budget", name)
        self._store.require_replicas()
        return delete_budget(self._store.replicated(), name)

    def get(self, name: str) -> Budget:
        """Return a budget in its current period. Raise NOT_FOUND if it was never set."""
        check_label("budget", name)
        return budgets.get_budget(self._store, name)

    def list(self) -> Listing[Budget]:
        """Budgets by name."""
        return Listing(partial(budgets.list_budgets, self._store))
