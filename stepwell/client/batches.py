"""Runs that were submitted under one name."""

from functools import partial
from typing import Unpack

from stepwell.client.listings import Listing
from stepwell_broker.batches import changes, totals
from stepwell_broker.batches.changes import BatchChange
from stepwell_broker.batches.totals import Batch
from stepwell_broker.redis.store import Store
from stepwell_broker.submit.requests import check_label
from stepwell_broker.submit.restarts import RestartOptions


class Batches:
    """A batch begins with the first submit that names it, and goes with its last run."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def get(self, name: str) -> Batch:
        """Return a batch's counts by status and its cost. Raise NOT_FOUND if there is none."""
        check_label("batch", name)
        read = partial(totals.get_batch, name=name)
        return self._store.read_replicated(read, lambda batch: batch.ended)

    def list(self) -> Listing[Batch]:
        """Batches, newest first."""
        return Listing(
            lambda cursor, limit: self._store.read_replicated(
                lambda store: totals.list_batches(store, cursor, limit),
                lambda page: any(batch.ended for batch in page.items),
            )
        )

    def cancel(self, name: str) -> BatchChange:
        """Cancel each of its runs that has not ended. It is safe to repeat."""
        check_label("batch", name)
        return changes.cancel_batch(self._store, name)

    def resume(self, name: str, **options: Unpack[RestartOptions]) -> BatchChange:
        """Resume each run that failed, or was blocked, cancelled or in doubt, if it can be.

        Args:
            limits: In place of those of the submit. What was spent and called counts against them.
            budgets: In place of those of the submit.
            headers: For their tools. The submit's were erased when each run ended.
        """
        check_label("batch", name)
        return changes.resume_batch(self._store, name, options)
