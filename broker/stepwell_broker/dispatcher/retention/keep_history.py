"""Copying finished trees to SQL, and deleting them there when their time comes."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from stepwell_broker.history.state import close_database, turn_on
from stepwell_broker.redis.outages import Complaint
from stepwell_broker.redis.store import Store
from stepwell_shared.errors import StepwellError

log = logging.getLogger(__name__)

# Long enough for a busy worker's trees to share a transaction.
INTERVAL = 0.5
_AFTER_A_FAILURE = 2.0
_EXPIRE_EVERY = 60.0


class HistoryKeeper:
    """It has a thread of its own, so that a database that hangs holds up no lease or timer."""

    def __init__(self, store: Store, stopped: threading.Event) -> None:
        self._store, self._stopped = store, stopped
        self._expiry: Callable[[], bool] | None = None
        self._expire_at = 0.0

    def run(self) -> None:
        complain, pause = Complaint(log, "Finished runs stay in Redis for now"), INTERVAL
        # At once, so that even a worker that lives for one short run leaves it owed.
        with suppress(StepwellError):
            turn_on(self._store, retry_for=0)
        while not self._stopped.wait(pause):
            try:
                pause = 0 if self.work() else INTERVAL
            except StepwellError as error:
                pause = _AFTER_A_FAILURE
                if not self._stopped.is_set():
                    complain(error.message)
                    self._note(error.message)
            except Exception:
                pause = _AFTER_A_FAILURE
                log.exception("Stepwell's own code failed in keeping the history")
        close_database(self._store)

    def work(self) -> bool:
        """Do one round, and say whether more is due already."""
        store, more = self._store, False
        (scan, error), due, has_acts = store.pipeline(
            [
                ("HMGET", store.keys.history, "scan", "error"),
                ("ZRANGEBYSCORE", store.keys.uncopied, "-inf", store.now(), "LIMIT", 0, 1),
                ("EXISTS", store.keys.acts),
            ]
        )
        if due or error or scan != b"done":
            turn_on(store)
            from stepwell_broker.history.copying.trees import copy_owed

            more = copy_owed(store)
            if error:
                store.call("HDEL", store.keys.history, "error")
        if has_acts:
            from stepwell_broker.audit.table import copy_acts

            more |= copy_acts(store)
        return self._expire() or more

    def _expire(self) -> bool:
        retention = self._store.settings.history_retention
        if retention and not self._expiry and time.monotonic() >= self._expire_at:
            from stepwell_broker.history.expiry.trees import Expiry

            self._expire_at = time.monotonic() + min(_EXPIRE_EVERY, retention / 2)
            self._expiry = Expiry(self._store, retention)
        if self._expiry and not self._expiry():
            self._expiry = None
        return self._expiry is not None

    def _note(self, problem: str) -> None:
        with suppress(StepwellError):
            self._store.connections.send([("HSET", self._store.keys.history, "error", problem)], 0)
