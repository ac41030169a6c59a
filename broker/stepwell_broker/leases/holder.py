"""The leases that one worker holds, and the thread that keeps them alive."""

import itertools
import logging
import secrets
import threading
import time

from stepwell_broker.commit.script import COMMIT
from stepwell_broker.leases.claims import Claims, LeaseStatus, Renewal, renew_leases
from stepwell_broker.leases.committer import Slot, Worker
from stepwell_broker.leases.grouping import GroupedScript
from stepwell_broker.leases.lease import Lease
from stepwell_broker.leases.transcripts import TranscriptCache
from stepwell_broker.redis.store import Store
from stepwell_shared import ids
from stepwell_shared.errors import StepwellError

log = logging.getLogger(__name__)


class Leases:
    """Claims steps and renews them. It has its own thread: Celery's timer stops on shutdown."""

    def __init__(self, store: Store) -> None:
        self._store, self._claims = store, Claims(store)
        self._worker = Worker(store, GroupedScript(store, COMMIT), TranscriptCache())
        # Far more often than renewing needs, because it is also how a cancel is noticed.
        self._interval = min(store.settings.timing.lease / 5, 0.5)
        # A token is the two together. Asking for random bytes at each claim gives up the GIL.
        self._mark, self._tokens = secrets.token_hex(8), itertools.count()
        self._held: set[Lease] = set()
        # Those that are over, but whose tool has timed out and runs on with its permit.
        self._outlasted: set[Lease] = set()
        self._stopped = threading.Event()

    def new_token(self) -> str:
        return f"{self._mark}{next(self._tokens):x}"

    def claim(
        self, step_id: str, token: str, lane: str, sent_at: int, slot: Slot[Lease] | None = None
    ) -> Lease | None:
        """Return the step's lease, or None if this message is a duplicate."""
        known = self._worker.transcripts.get(ids.place_of_step(step_id)[0])
        claim = self._claims.claim(step_id, token, lane, sent_at, known.revision if known else None)
        if claim is None:
            return None
        lease = Lease(self._worker, step_id, token, claim, known, slot)
        (slot or self).hold(lease)
        return lease

    def hold(self, lease: Lease) -> None:
        lease.claimed_at = time.monotonic()
        self._held.add(lease)

    def release(self, lease: Lease) -> None:
        if lease.permit_held_under:
            self._outlasted.add(lease)
        self._held.discard(lease)

    def abandon(self) -> None:
        for lease in self._held.copy():
            lease.mark_lost()

    def start(self) -> None:
        threading.Thread(target=self._keep, name="stepwell-leases", daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()

    def _keep(self) -> None:
        while not self._stopped.wait(self._interval):
            try:
                self._renew()
            except StepwellError as error:
                log.warning("Leases were not renewed: %s", error.message)
            except Exception:
                log.exception("Leases were not renewed")

    def _renew(self) -> None:
        young = time.monotonic() - self._interval / 2
        leases = [lease for lease in self._held.copy() if lease.claimed_at < young]
        self._outlasted -= {one for one in self._outlasted.copy() if not one.permit_held_under}
        renewed = [*leases, *self._outlasted.copy()]
        renewals = [Renewal(one.id, one.token, one.permit_held_under) for one in renewed]
        for lease, status in zip(leases, renew_leases(self._store, renewals), strict=False):
            if status is LeaseStatus.LOST:
                lease.mark_lost()
            elif status is LeaseStatus.RUN_IS_ENDING:
                lease.interrupted.cancel()
