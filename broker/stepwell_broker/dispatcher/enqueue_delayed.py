"""Publishing the steps whose delay is over."""

from stepwell_broker.queue.messages import publish
from stepwell_broker.redis.scripts import Script
from stepwell_broker.redis.store import Store

_SCRIPT = Script("dispatcher/enqueue_delayed")


def enqueue_delayed(store: Store) -> bool:
    """Do one batch, and say whether more may be due."""
    now, sent, more = store.run(_SCRIPT, retry_for=0)
    publish(store, now, sent)
    return bool(more)
