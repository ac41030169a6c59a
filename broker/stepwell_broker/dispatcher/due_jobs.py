"""Asking which jobs have work, so that an idle round is one small script."""

from stepwell_broker.redis.scripts import Script
from stepwell_broker.redis.store import Store

_SCRIPT = Script("dispatcher/due_jobs")


def due_jobs(store: Store) -> list[str]:
    now, names = store.run(_SCRIPT, store.lease_ms, store.resend_grace_ms, retry_for=0)
    store.set_clock(now)
    return [name.decode() for name in names]
