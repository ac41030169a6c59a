"""Taking steps back from workers that have died or frozen."""

from stepwell_broker.redis.scripts import Script
from stepwell_broker.redis.store import Store

_SCRIPT = Script("dispatcher/steps/reclaim_leases")


def reclaim_leases(store: Store, is_first_round: bool = False) -> bool:
    """Do one batch, and say whether any run was sent a signal, which is then due."""
    return bool(store.run(_SCRIPT, store.lease_ms, int(is_first_round), retry_for=0))
