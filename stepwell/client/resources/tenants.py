"""Tenants' entries, and how their runs stand."""

from collections.abc import Iterable
from functools import partial

from stepwell.client import erasing
from stepwell.client.listings import Listing
from stepwell_broker.admission.money.budgets import no_such_budget
from stepwell_broker.erasure.reports import Erasure
from stepwell_broker.redis.store import Store
from stepwell_broker.submit.arguments import check_indexed_name, checked_labels
from stepwell_broker.tenants import entries, totals
from stepwell_broker.tenants.totals import Tenant
from stepwell_shared.errors import invalid_input
from stepwell_shared.records.labels import MAX_BUDGETS


class Tenants:
    """A tenant needs no entry to be used. It exists while it has one, or has a kept run."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def set(
        self,
        name: str,
        weight: float = 1,
        max_running: int | None = None,
        max_queued: int | None = None,
        budgets: Iterable[str] = (),
    ) -> Tenant:
        """Create a tenant's entry, or replace all of it. It holds for its live runs too.

        Args:
            weight: Its share of the fleet while others have work waiting: from 0.001 to 1,000.
            max_running: The most of its runs that run at once. None is no limit.
            max_queued: A submit that would queue more of its runs raises LIMIT_EXCEEDED.
            budgets: Names of the budgets that all of its runs spend from, beside their own.
        """
        check_indexed_name("tenant", name)
        least, greatest = entries.MIN_WEIGHT, entries.MAX_WEIGHT
        if type(weight) not in (int, float) or not least <= weight <= greatest:
            raise invalid_input("weight", f"give a number from {least} to {greatest:,}.")
        for place, most in (("max_running", max_running), ("max_queued", max_queued)):
            if most is not None and (type(most) is not int or not 1 <= most <= entries.MAX_RUNS):
                cure = f"give a whole number from 1 to {entries.MAX_RUNS:,}, or none for no limit."
                raise invalid_input(place, cure)
        terms = (weight, max_running, max_queued, checked_labels("budgets", budgets, MAX_BUDGETS))
        self._store.require_replicas()
        if missing := entries.set_entry(self._store.replicated(), name, *terms):
            raise no_such_budget(self._store, missing)
        return self.get(name)

    def get(self, name: str) -> Tenant:
        """Return a tenant. Raise NOT_FOUND if it has no entry and no kept run."""
        check_indexed_name("tenant", name)
        return totals.get_tenant(self._store, name)

    def list(self) -> Listing[Tenant]:
        """The tenants that have an entry or a kept run, by name."""
        return Listing(partial(totals.list_tenants, self._store))

    def delete(self, name: str) -> bool:
        """Delete a tenant's entry, and return whether there was one. All else of its stays."""
        check_indexed_name("tenant", name)
        self._store.require_replicas()
        return entries.delete_entry(self._store.replicated(), name)

    def erase(self, name: str, *, actor: str, timeout: float = erasing.PATIENCE) -> Erasure:
        """Erase all that is kept of a tenant and its users, from every store. It is safe to repeat.

        Its live runs are cancelled first. Sums of money and the fact of each decision stay.

        Args:
            actor: Who asks, for the audit log.
            timeout: Seconds to wait for runs to end. Then it raises TIMEOUT, and workers finish it.
        """
        return erasing.erase_tenant(self._store, name, actor, timeout)
