"""One claimed step. Whatever is written for it is fenced by the lease's token."""

import time
from collections.abc import Sequence
from typing import Any

import msgspec

from stepwell_broker.admission.providers.permits import Permit
from stepwell_broker.commit.commits import try_commit
from stepwell_broker.commit.script import Fence, Fenced, Refusal, Repeated, Stale
from stepwell_broker.commit.writes import SetField
from stepwell_broker.faults import fault_point
from stepwell_broker.leases.claims import Claim
from stepwell_broker.redis.batch import Check, Write
from stepwell_broker.redis.scripts import Script
from stepwell_broker.redis.store import Store
from stepwell_broker.runs.events import ENTRY_FIELD, event_entry
from stepwell_broker.runs.records import Snapshot, decode_message
from stepwell_shared.cancellation import Cancellation
from stepwell_shared.machine.facts import Fact
from stepwell_shared.machine.state import Run, Step
from stepwell_shared.records.messages import Message
from stepwell_shared.records.waitlists import Breaker
from stepwell_shared.settings import Provider

_EMIT = Script("leases/emit")


class LeaseLost(Exception):
    """The step was reclaimed, or its run has no more use for it."""


class Lease:
    def __init__(self, store: Store, step_id: str, token: str, claim: Claim) -> None:
        self.store, self.id, self.token = store, step_id, token
        self.name = step_id.partition(":")[2]
        self.headers = claim.headers
        self._claim, self._snapshot = claim, claim.snapshot
        self.step: Step = self.run.steps[self.name]
        self.claimed_at = time.monotonic()
        self.permit: Permit | None = None
        # `lost` implies `interrupted`. A started write is only interrupted, and still commits.
        self.interrupted = Cancellation()
        self.lost = Cancellation()
        self._emitted = 0

    @property
    def run(self) -> Run:
        return self._snapshot.run

    def input(self) -> Any:
        """Return a new copy of a call's input, or of the run's in its first and last step."""
        return msgspec.json.decode(self._claim.input or "null")

    def result(self) -> Any:
        """Return what was kept for a collect step to check."""
        return msgspec.json.decode(self._claim.result or "null")

    def transcript(self) -> list[Message]:
        """Return the run's messages. Only a model step has them."""
        return [decode_message(one) for one in self._claim.transcript]

    @property
    def transcript_bytes(self) -> int:
        return sum(map(len, self._claim.transcript))

    def require_permit(self, alias: str, model: str, provider: Provider) -> Permit:
        """Have `begin` take a permit to call this model, or refuse."""
        self.permit = Permit(self.store, self.id, self.token, Breaker(alias, model), provider)
        return self.permit

    def begin(self, *facts: Fact) -> Refusal | None:
        """Commit the start of a call and keep the lease, unless a check refuses."""
        checks, writes = (self.permit.checks, self.permit.taking) if self.permit else ([], [])
        while isinstance(result := self._try(facts, checks, writes), Stale):
            # Only this lease can have started the step: the first reply must have been lost.
            if self.run.steps[self.name].started:
                return None
        return result

    def finish(self, *facts: Fact) -> Refusal | None:
        """Commit what came of the step."""
        writes = [SetField("last", self.token), *(self.permit.verdict if self.permit else ())]
        while isinstance(result := self._try(facts, (), writes), Stale):
            pass
        return result

    def _try(
        self, facts: Sequence[Fact], checks: Sequence[Check], writes: Sequence[Write]
    ) -> Stale | Refusal | None:
        fault_point("committing", facts)
        fence = Fence(f"lease:{self.name}", self.token)
        match result := try_commit(self.store, self._snapshot, facts, fence, checks, writes):
            case Snapshot():
                self._snapshot = result
                return None
            case Stale(fresh):
                self._snapshot = fresh
                return result
            case Fenced():
                self.mark_lost()
                raise LeaseLost
            case Repeated():
                return None
            case _:
                return result

    def emit(self, type: str, **data: Any) -> None:
        """Add an event in the middle of the step."""
        self._emitted += 1
        entry = event_entry(type, data, self.store.now())
        mark = f"{self.token}.{self._emitted}"
        if not self.store.run(_EMIT, self.id, self.token, mark, ENTRY_FIELD, entry):
            self.mark_lost()

    def mark_lost(self) -> None:
        self.interrupted.cancel()
        self.lost.cancel()
