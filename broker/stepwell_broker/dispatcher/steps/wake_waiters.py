"""Waking steps when time makes room: a new minute or day, or the end of a cooldown."""

from stepwell_broker.redis.scripts import Script
from stepwell_broker.redis.store import Store

_SCRIPT = Script("dispatcher/steps/wake_waiters")


def wake_waiters(store: Store) -> bool:
    """Do one batch, and say whether more may be due."""
    now, more = store.run(_SCRIPT, retry_for=0)
    store.set_clock(now)
    return bool(more)
