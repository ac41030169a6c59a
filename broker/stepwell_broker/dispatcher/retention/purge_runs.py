"""Deleting runs that are past their retention."""

from stepwell_broker.history.state import turn_on
from stepwell_broker.redis.scripts import Script
from stepwell_broker.redis.store import Store

_SCRIPT = Script("dispatcher/retention/purge_runs")


def purge_runs(store: Store) -> bool:
    """Do one batch, and say whether more may be due."""
    if store.settings.history_url:
        # The history's own thread may not have got that far.
        turn_on(store, retry_for=0)
    return purge_due(store)


def purge_due(store: Store) -> bool:
    return bool(store.run(_SCRIPT, store.lease_ms, retry_for=0))
