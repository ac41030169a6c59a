"""The loop that fires timers, reclaims leases and resends lost steps. It needs no leader."""

import logging
import threading

from stepwell_broker import scripts
from stepwell_broker.commits import deliver
from stepwell_broker.store import Store
from stepwell_shared.errors import StepwellError

log = logging.getLogger(__name__)

INTERVAL = 0.1


class Dispatcher:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._last_sweep = 0
        self._stopped = threading.Event()

    def run(self) -> None:
        """Sweep until `stop` is called."""
        complaint = None
        while not self._stopped.is_set():
            more = False
            try:
                more, complaint = self.sweep(), None
            except StepwellError as error:
                if error.code != complaint:
                    log.warning("The dispatcher is waiting: %s", error.message)
                complaint = error.code
            except Exception:
                log.exception("A sweep failed")
            if not more:
                self._stopped.wait(INTERVAL)

    def start(self) -> None:
        threading.Thread(target=self.run, name="stepwell-dispatcher", daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()

    def sweep(self) -> bool:
        """Do one round, and say whether more is due already."""
        timing = self._store.settings.timing
        lease, grace = round(timing.lease * 1000), round(timing.resend_grace * 1000)
        now, sent, signals, more, resent = self._store.run(
            scripts.SWEEP, lease, grace, self._last_sweep, patience=0
        )
        self._last_sweep = now
        self._store.publish(now, sent)
        if resent:
            log.info("Resending %d lost steps", resent)
        for signal in signals:
            run_id, _, name = signal.decode().partition(":")
            try:
                deliver(self._store, [(run_id, name)])
            except StepwellError:
                raise
            except Exception:
                # One damaged run must not keep the others' timers from firing.
                log.exception("Signal %s of run %s was not delivered", name, run_id)
        return bool(more)
