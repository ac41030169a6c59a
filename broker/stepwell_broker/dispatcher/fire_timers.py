"""Delivering the signals that are due: deadlines, expiries, and those whose sender died."""

import logging
from collections.abc import Sequence

from stepwell_broker.commit.commits import deliver, deliver_together
from stepwell_broker.commit.write_batch import SignalId
from stepwell_broker.redis.scripts import Script
from stepwell_broker.redis.store import Store
from stepwell_shared.errors import StepwellError

log = logging.getLogger(__name__)

# Few enough that Redis is not held for long by one read of its socket.
_TOGETHER = 50

_SCRIPT = Script("dispatcher/fire_timers")


def fire_timers(store: Store) -> bool:
    """Do one batch, and say whether more may be due."""
    now, due, more = store.run(_SCRIPT, store.resend_grace_ms, retry_for=0)
    store.set_clock(now)
    signals = [SignalId(*signal.decode().split(":", 1)) for signal in due]
    for start in range(0, len(signals), _TOGETHER):
        _deliver_all(store, signals[start : start + _TOGETHER])
    return bool(more)


def _deliver_all(store: Store, signals: Sequence[SignalId]) -> None:
    try:
        signals = deliver_together(store, signals)
    except StepwellError:
        raise
    except Exception:
        log.debug("A damaged run is among these, which are now delivered one by one")
    for run_id, name in signals:
        try:
            deliver(store, [SignalId(run_id, name)])
        except StepwellError:
            raise
        except Exception:
            # One damaged run must not keep the others' timers from firing.
            log.exception("Stepwell's own code failed to deliver %s to run %s", name, run_id)
