"""Starting the runs of the schedules that are due."""

import logging

from stepwell_broker.redis.connections import Outage
from stepwell_broker.redis.outages import Complaint
from stepwell_broker.redis.scripts import Script
from stepwell_broker.redis.store import Store
from stepwell_broker.schedules.changes import fire_tick
from stepwell_broker.tenants.names import in_words
from stepwell_shared.errors import StepwellError

_SCRIPT = Script("dispatcher/fire_schedules")

_complain = Complaint(logging.getLogger(__name__), "A schedule's tick is overdue")


def fire_schedules(store: Store) -> bool:
    """Do one batch, and say whether more may be due."""
    now, due, more = store.run(_SCRIPT, store.resend_grace_ms, retry_for=0)
    store.set_clock(now)
    for key in map(bytes.decode, due):
        try:
            fire_tick(store, key, now)
        except Outage:
            raise
        except Exception as error:
            # One schedule that can't fire must not keep the others from it.
            why = error.message if isinstance(error, StepwellError) else repr(error)
            name = in_words(store.keys.schedule_at(key), store.keys.tenant_owning(key))
            _complain(f"{name}: {why}")
    return bool(more)
