"""Runs that were submitted under one name."""

from functools import partial
from typing import Unpack

from stepwell.client.listings import Listing
from stepwell_broker.batches import changes, totals
from stepwell_broker.batches.changes import BatchChange
from stepwell_broker.batches.totals import Batch
from stepwell_broker.redis.store import Store
from stepwell_broker.submit.arguments import check_label, checked_tenant
from stepwell_broker.submit.restarts import RestartOptions


class Batches:
    """A batch begins with the first submit that names it, and goes with its last run."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def get(self, name: str, *, tenant: str | None = None) -> Batch:
        """Return a batch's counts by status and its cost. Raise NOT_FOUND if there is none.

        Args:
            tenant: Whose batch it is.
        """
        check_label("batch", name)
        read = partial(totals.get_batch, name=name, tenant=checked_tenant(tenant))
        return self._store.read_replicated(read, lambda batch: batch.ended)

    def list(self, *, tenant: str | None = None) -> Listing[Batch]:
        """Batches, newest first.

        Args:
            tenant: Only this tenant's. None is those of all, and of none.
        """
        tenant = checked_tenant(tenant)
        return Listing(
            lambda cursor, limit: self._store.read_replicated(
                lambda store: totals.list_batches(store, cursor, limit, tenant),
                lambda page: any(batch.ended for batch in page.items),
            )
        )

    def cancel(self, name: str, *, tenant: str | None = None) -> BatchChange:
        """Cancel each of its runs that has not ended. It is safe to repeat.

        Args:
            tenant: Whose batch it is.
        """
        check_label("batch", name)
        return changes.cancel_batch(self._store, name, checked_tenant(tenant))

    def resume(
        self, name: str, *, tenant: str | None = None, **options: Unpack[RestartOptions]
    ) -> BatchChange:
        """Resume each run that failed, or was blocked, cancelled or in doubt, if it can be.

        Args:
            tenant: Whose batch it is.
            limits: In place of those of the submit. What was spent and called counts against them.
            budgets: In place of those of the submit.
            headers: For their tools. The submit's were erased when each run ended.
        """
        check_label("batch", name)
        return changes.resume_batch(self._store, name, options, checked_tenant(tenant))
