"""Publishing the steps whose delay is over."""

from stepwell_broker.redis.scripts import Script
from stepwell_broker.redis.store import Store

_SCRIPT = Script("dispatcher/steps/enqueue_delayed")


def enqueue_delayed(store: Store) -> bool:
    """Do one batch, and say whether more may be due."""
    now, more = store.run(_SCRIPT, retry_for=0)
    store.set_clock(now)
    return bool(more)
