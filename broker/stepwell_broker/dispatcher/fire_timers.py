"""Delivering the signals that are due: deadlines, expiries, and those whose sender died."""

import logging

from stepwell_broker.commit.commits import deliver
from stepwell_broker.commit.write_batch import SignalId
from stepwell_broker.redis.scripts import Script
from stepwell_broker.redis.store import Store
from stepwell_shared.errors import StepwellError

log = logging.getLogger(__name__)

_SCRIPT = Script("dispatcher/fire_timers")


def fire_timers(store: Store) -> bool:
    """Do one batch, and say whether more may be due."""
    now, signals, more = store.run(_SCRIPT, store.resend_grace_ms, patience=0)
    store.set_clock(now)
    for signal in signals:
        run_id, _, name = signal.decode().partition(":")
        try:
            deliver(store, [SignalId(run_id, name)])
        except StepwellError:
            raise
        except Exception:
            # One damaged run must not keep the others' timers from firing.
            log.exception("Stepwell's own code failed to deliver %s to run %s", name, run_id)
    return bool(more)
