"""A worker's hold on a step, and the thread that keeps its holds alive."""

import itertools
import logging
import secrets
import threading
import time
from collections.abc import Sequence
from typing import Any

import msgspec

from stepwell_broker import scripts
from stepwell_broker.commits import Refusal, Snapshot, Stale, decode_run, try_commit
from stepwell_broker.faults import fault_point
from stepwell_broker.keys import newer_format
from stepwell_broker.plans import Write, event_entry
from stepwell_broker.store import Store
from stepwell_shared.cancellation import Cancellation
from stepwell_shared.errors import StepwellError
from stepwell_shared.machine.facts import Fact
from stepwell_shared.machine.state import Run, Step

log = logging.getLogger(__name__)

_LOST, _HELD = 0, 1


class LeaseLost(Exception):
    """The step was reclaimed, or its run has no more use for it."""


class Lease:
    """A claimed step. `input`, `result` and `transcript` are JSON as it was stored."""

    def __init__(self, store: Store, step_id: str, token: str, claimed: list[Any]) -> None:
        _, revision, state, headers, self.input, self.result, self.transcript = claimed
        self.store, self.id, self.token = store, step_id, token
        self.name = step_id.partition(":")[2]
        self.headers: dict[str, str] = msgspec.json.decode(headers) if headers else {}
        self._snapshot = Snapshot(int(revision), decode_run(state))
        self.step: Step = self.run.steps[self.name]
        self.claimed_at = time.monotonic()
        # The provider whose slot goes with this lease.
        self.gate = ""
        # `lost` implies `interrupted`. A started write is only interrupted, and still commits.
        self.interrupted = Cancellation()
        self.lost = Cancellation()
        self._emitted = 0

    @property
    def run(self) -> Run:
        return self._snapshot.run

    def begin(
        self, *facts: Fact, checks: Sequence[Write] = (), writes: Sequence[Write] = ()
    ) -> Refusal | None:
        """Commit the start of a call and keep the lease, unless a check refuses."""
        while isinstance(result := self._try(facts, checks, writes), Stale):
            # Only this lease can have started the step: the first reply must have been lost.
            if self.run.steps[self.name].started:
                return None
        return result

    def finish(self, *facts: Fact, writes: Sequence[Write] = ()) -> Refusal | None:
        """Commit what came of the step."""
        last = ("HSET", self.store.keys.run(self.run.order.id), "last", self.token)
        while isinstance(result := self._try(facts, (), (last, *writes)), Stale):
            pass
        return result

    def _try(
        self, facts: Sequence[Fact], checks: Sequence[Write], writes: Sequence[Write]
    ) -> Stale | Refusal | None:
        fault_point("committing", facts)
        fence = (f"lease:{self.name}", self.token)
        match result := try_commit(self.store, self._snapshot, facts, fence, checks, writes):
            case Snapshot():
                self._snapshot = result
            case Stale(fresh):
                self._snapshot = fresh
                return result
            case Refusal("fenced" | "gone"):
                self.mark_lost()
                raise LeaseLost
            case Refusal(reason) if reason != "repeated":
                return result
        return None

    def emit(self, type: str, **data: Any) -> None:
        self._emitted += 1
        entry = event_entry(type, data, self.store.now())
        mark = f"{self.token}.{self._emitted}"
        if not self.store.run(scripts.EMIT, self.id, self.token, mark, entry):
            self.mark_lost()

    def mark_lost(self) -> None:
        self.interrupted.cancel()
        self.lost.cancel()


class Leases:
    """Claims steps and renews them. It has its own thread: Celery's timer stops on shutdown."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self.milliseconds = round(store.settings.timing.lease * 1000)
        # Far more often than renewing needs, because it is also how a cancel is noticed.
        self._interval = min(store.settings.timing.lease / 5, 0.5)
        # A token is the two together. Asking for random bytes at each claim gives up the GIL.
        self._mark, self._claims = secrets.token_hex(8), itertools.count()
        self._held: set[Lease] = set()
        self._stopped = threading.Event()

    def claim(self, step_id: str, lane: str, sent_at: int) -> Lease | None:
        """Return the step's lease, or None if this message is a duplicate."""
        token = f"{self._mark}{next(self._claims):x}"
        claimed = self._store.run(scripts.CLAIM, step_id, token, self.milliseconds, lane, sent_at)
        if claimed is None:
            return None
        if claimed == b"newer":
            raise newer_format(f"step {step_id}")
        self._store.set_clock(claimed[0])
        lease = Lease(self._store, step_id, token, claimed)
        self._held.add(lease)
        return lease

    def release(self, lease: Lease) -> None:
        self._held.discard(lease)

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
        if not leases:
            return
        args = [part for lease in leases for part in (lease.id, lease.token, lease.gate)]
        verdicts = self._store.run(scripts.RENEW, self.milliseconds, *args)
        for lease, verdict in zip(leases, verdicts, strict=True):
            if verdict == _LOST:
                lease.mark_lost()
            elif verdict != _HELD:
                lease.interrupted.cancel()
