"""The loop that does each job when it is due. Any number may run at once, so it needs no leader."""

import logging
import threading
import time
from collections.abc import Callable

from stepwell_broker.dispatcher.due_jobs import due_jobs
from stepwell_broker.dispatcher.fire_schedules import fire_schedules
from stepwell_broker.dispatcher.fire_timers import fire_timers
from stepwell_broker.dispatcher.retention.delete_blobs import delete_blobs
from stepwell_broker.dispatcher.retention.finish_erasures import finish_an_erasure
from stepwell_broker.dispatcher.retention.forget_sessions import forget_sessions
from stepwell_broker.dispatcher.retention.keep_history import HistoryKeeper
from stepwell_broker.dispatcher.retention.purge_runs import purge_runs
from stepwell_broker.dispatcher.retention.release_files import release_files
from stepwell_broker.dispatcher.steps.enqueue_delayed import enqueue_delayed
from stepwell_broker.dispatcher.steps.reclaim_leases import reclaim_leases
from stepwell_broker.dispatcher.steps.resend_lost import resend_lost
from stepwell_broker.dispatcher.steps.wake_waiters import wake_waiters
from stepwell_broker.redis.outages import Complaint
from stepwell_broker.redis.store import Store
from stepwell_shared.errors import StepwellError

log = logging.getLogger(__name__)

INTERVAL = 0.1
_COUNT_REPLICAS_EVERY = 1.0


class _OnItsOwnThread:
    """A job that may take long, and must hold up no lease or timer."""

    def __init__(self, job: Callable[[Store], None], name: str) -> None:
        self._job, self._name = job, name
        self._thread = threading.Thread()

    def __call__(self, store: Store) -> bool:
        if not self._thread.is_alive():
            self._thread = threading.Thread(
                target=self._job, args=[store], name=self._name, daemon=True
            )
            self._thread.start()
        return False


class Dispatcher:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._is_first_round = True
        self._count_replicas_at = 0.0
        # By the names that due_jobs.lua gives them.
        self._jobs: dict[str, Callable[[Store], bool]] = {
            "reclaim_leases": lambda store: reclaim_leases(store, self._is_first_round),
            "resend_lost": resend_lost,
            "enqueue_delayed": enqueue_delayed,
            "wake_waiters": wake_waiters,
            "fire_timers": fire_timers,
            "fire_schedules": fire_schedules,
            "purge_runs": purge_runs,
            "forget_sessions": forget_sessions,
            "release_files": release_files,
            "delete_blobs": _OnItsOwnThread(delete_blobs, "stepwell-files"),
            "finish_erasures": _OnItsOwnThread(finish_an_erasure, "stepwell-erasure"),
        }
        self._stopped = threading.Event()

    def run(self) -> None:
        """Sweep until `stop` is called."""
        if self._store.settings.history_url:
            keeper = HistoryKeeper(self._store, self._stopped)
            threading.Thread(target=keeper.run, name="stepwell-history", daemon=True).start()
        complain = Complaint(log, "The dispatcher is waiting")
        while not self._stopped.is_set():
            more = False
            try:
                more = self.sweep()
            except StepwellError as error:
                # A private Redis may go while the last sweep is under way.
                if not self._stopped.is_set():
                    complain(error.message)
            except Exception:
                log.exception("Stepwell's own code failed in the dispatcher")
            if not more:
                self._stopped.wait(INTERVAL)

    def start(self) -> None:
        threading.Thread(target=self.run, name="stepwell-dispatcher", daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()

    def sweep(self) -> bool:
        """Do one round, and say whether more is due already."""
        if time.monotonic() >= self._count_replicas_at:
            self._count_replicas_at = time.monotonic() + _COUNT_REPLICAS_EVERY
            self._store.count_replicas()
        more = False
        for name in due_jobs(self._store):
            try:
                more |= self._jobs[name](self._store)
            except StepwellError:
                raise
            except Exception:
                log.exception("Stepwell's own code failed in the dispatcher's job %s", name)
        self._is_first_round = False
        return more
