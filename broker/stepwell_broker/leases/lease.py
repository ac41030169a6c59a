"""One claimed step. Whatever is written for it is fenced by the lease's token."""

import logging
import random
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NoReturn

import msgspec

from stepwell_broker.admission.providers.permits import Permit, ToolLimits
from stepwell_broker.commit.commits import try_commit
from stepwell_broker.commit.script import Fence, Fenced, Refusal, Repeated, Stale
from stepwell_broker.commit.writes import SetField
from stepwell_broker.faults import fault_point
from stepwell_broker.leases.claims import Claim
from stepwell_broker.redis.batch import Check, Write
from stepwell_broker.redis.connections import Outage
from stepwell_broker.redis.outages import Complaint
from stepwell_broker.redis.scripts import Script
from stepwell_broker.redis.store import Store
from stepwell_broker.runs.events import ENTRY_FIELD, event_entry
from stepwell_broker.runs.records import Snapshot, decode_message
from stepwell_shared.cancellation import Cancellation
from stepwell_shared.machine.facts import Deferred, Fact, ModelStarted, NotStarted, ToolStarted
from stepwell_shared.machine.state import Run, Step
from stepwell_shared.records.messages import Message
from stepwell_shared.records.waitlists import Breaker, RateLimit
from stepwell_shared.settings import Provider

_EMIT = Script("leases/emit")
_COPY_HISTORY = Script("leases/copy_history")
_MESSAGES_AT_ONCE, _BYTES_AT_ONCE = 1000, 512 * 1024
_REPLICAS = "Redis's replicas"
# Seconds after which a wait for replicas comes up, to see whether the step is still wanted.
_ONE_TRY = 0.5

_complain = Complaint(logging.getLogger(__name__), "Writes, paid calls and hooks are put off")


class LeaseLost(Exception):
    """The step was reclaimed, or its run has no more use for it."""


class PutBack(LeaseLost):
    """The step is queued again, at the cost of no try, because the replicas are away."""


def _must_be_replicated(fact: Fact) -> bool:
    """A call that is free and harmless may be made again by a master that never heard of it."""
    match fact:
        case ToolStarted():
            return fact.retry_safety != "harmless" or fact.ceiling > 0
        case ModelStarted():
            return fact.ceiling > 0
    return False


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
        self._unreplicated_start: Sequence[Fact] = ()
        # Whether a start may have been written that a failover must not keep without its end.
        self._start_matters = False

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
        """Return the run's messages. Only a step that asks a model has them."""
        return [decode_message(one) for one in self._claim.transcript]

    @property
    def transcript_bytes(self) -> int:
        return sum(map(len, self._claim.transcript))

    def require_permit(
        self, alias: str, model: str, provider: Provider, key_digest: str = ""
    ) -> Permit:
        """Have `begin` take a permit to call this model, or refuse."""
        breaker = Breaker(alias, model, key_digest)
        self.permit = Permit(self.store, self.id, self.token, breaker, provider)
        return self.permit

    def require_tool_permit(self, tool: str, limits: ToolLimits) -> Permit:
        """Have `begin` take a permit to call this tool, or refuse."""
        rate_limit = RateLimit(tool, is_a_tool=True)
        self.permit = Permit(self.store, self.id, self.token, rate_limit, limits)
        return self.permit

    def begin(self, *facts: Fact) -> Refusal | None:
        """Commit the start of a call and keep the lease, unless a check refuses.

        If a failover could forget a start that matters, the step is put back with `PutBack`.
        """
        if self.store.waits_for_replicas and any(map(_must_be_replicated, facts)):
            return self._begin_replicated(facts)
        if (refusal := self._begin(self.store, facts)) is None:
            self._unreplicated_start = facts
        return refusal

    def finish(self, *facts: Fact) -> Refusal | None:
        """Commit what came of the step."""
        # A new master that has the claim may still lack a start that nobody waited for.
        start, self._unreplicated_start = self._unreplicated_start, ()
        end_writes = self.permit.end_writes if self.permit else ()
        return self._end(lambda: facts if self._has_started else [*start, *facts], end_writes)

    def require_replication(self) -> None:
        """Make sure that no failover can take back what led to this step, or put it back."""
        try:
            if self.store.waits_for_replicas and not self._is_held(_ONE_TRY):
                self.mark_lost()
                raise LeaseLost
        except Outage as outage:
            self._put_back(outage)

    @property
    def _has_started(self) -> bool:
        return self.name in self.run.steps and self.run.steps[self.name].started

    def _begin(self, store: Store, facts: Sequence[Fact]) -> Refusal | None:
        checks, writes = (self.permit.checks, self.permit.start_writes) if self.permit else ([], [])
        while isinstance(result := self._try(store, facts, checks, writes), Stale):
            # Only this lease can have started the step, in a try that it didn't hear back from.
            if self._has_started:
                return None
        return result

    def _begin_replicated(self, facts: Sequence[Fact]) -> Refusal | None:
        try:
            self.store.require_replicas(_ONE_TRY)
        except Outage as outage:
            self._put_back(outage)
        self._start_matters = True
        give_up_at = time.monotonic() + self.store.settings.timing.lease
        while True:
            try:
                refusal = self._begin(self.store.replicated(_ONE_TRY), facts)
                self._start_matters = refusal is None
                return refusal
            except Outage as outage:
                if self.interrupted.cancelled or time.monotonic() >= give_up_at:
                    self._put_back(outage)

    def _put_back(self, outage: Outage) -> NoReturn:
        """Give up a step whose call was never made, whether or not its start was written."""
        _complain(outage.message)
        if self.permit and self._start_matters:
            # Leaving this block is what gives a permit back.
            with self.permit.in_flight():
                pass
        delay = random.uniform(1, 2)
        undone = NotStarted(self.name, _REPLICAS, delay)
        deferred = Deferred(self.name, delay, waits_for=_REPLICAS)
        self._end(lambda: [undone if self._has_started else deferred], ())
        raise PutBack

    def _end(self, facts: Callable[[], Sequence[Fact]], writes: Sequence[Write]) -> Refusal | None:
        """Make the lease's last commit. The run goes on at once, while the replicas catch up."""
        writes = [SetField("last", self.token), *writes]
        while True:
            before = self._snapshot
            if isinstance(result := self._try(self.store, facts(), (), writes), Stale):
                continue
            # A new master that had the start and not its end would put the call in doubt.
            with suppress(Outage):
                if result is None and self._start_matters and self._is_held():
                    self._snapshot = before
                    continue
            return result

    def _is_held(self, retry_for: float | None = None) -> bool:
        """Say whether the lease is ours, on this master and on any that may succeed it."""
        key, field = self.store.keys.run(self.run.spec.id), f"lease:{self.name}"
        return bool(
            self.store.replicated(retry_for).call("HGET", key, field) == self.token.encode()
        )

    def _try(
        self, store: Store, facts: Sequence[Fact], checks: Sequence[Check], writes: Sequence[Write]
    ) -> Stale | Refusal | None:
        fault_point("committing", facts)
        fence = Fence(f"lease:{self.name}", self.token)
        match result := try_commit(store, self._snapshot, facts, fence, checks, writes):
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

    def copy_history(self, messages: Sequence[bytes]) -> None:
        """Make these the transcript of a run that has not been opened."""
        start = size = 0
        for end, message in enumerate(messages, 1):
            size += len(message)
            if end == len(messages) or end - start == _MESSAGES_AT_ONCE or size > _BYTES_AT_ONCE:
                some = messages[start:end]
                if not self.store.run(_COPY_HISTORY, self.id, self.token, start, *some):
                    self.mark_lost()
                    raise LeaseLost
                start, size = end, 0

    @property
    def permit_held_under(self) -> str:
        return self.permit.held_under if self.permit else ""

    def mark_lost(self) -> None:
        self.interrupted.cancel()
        self.lost.cancel()
