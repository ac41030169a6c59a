"""One claimed step. Whatever is written for it is fenced by the lease's token."""

import logging
import random
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NoReturn, Self

import msgspec

from stepwell_broker.admission.providers.permits import Permit, ToolLimits
from stepwell_broker.commit.script import Refusal, Stale
from stepwell_broker.commit.writes import SetField
from stepwell_broker.history.records import in_groups
from stepwell_broker.leases.committer import Committer, LeaseLost, Slot
from stepwell_broker.leases.next_step import made_ready
from stepwell_broker.redis.batch import Write
from stepwell_broker.redis.connections import Outage
from stepwell_broker.redis.formats import ENTRY_FIELD
from stepwell_broker.redis.outages import Complaint
from stepwell_broker.redis.scripts import Script
from stepwell_broker.redis.store import Store
from stepwell_broker.redis.unsent import send_unsent_commit
from stepwell_broker.runs.branches import FlowNews, read_flow_news
from stepwell_broker.runs.events import event_entry
from stepwell_shared.machine.facts import (
    Branches,
    Deferred,
    Fact,
    ModelStarted,
    NotStarted,
    ToolStarted,
)
from stepwell_shared.records.waitlists import Breaker, RateLimit
from stepwell_shared.settings import Provider

__all__ = ["Lease", "LeaseLost", "PutBack"]

_EMIT = Script("leases/emit")
_COPY_HISTORY = Script("leases/copy_history")
_MESSAGES_AT_ONCE, _BYTES_AT_ONCE = 1000, 512 * 1024
_REPLICAS = "Redis's replicas"
# Seconds after which a wait for replicas comes up, to see whether the step is still wanted.
_ONE_TRY = 0.5

_complain = Complaint(logging.getLogger(__name__), "Writes, paid calls and hooks are put off")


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


class Lease(Committer):
    permit: Permit | None = None
    _emitted = 0
    _unreplicated_start: Sequence[Fact] = ()
    # Whether a start may have been written that a failover must not keep without its end.
    _start_matters = False

    def input(self) -> Any:
        """Return a new copy of a call's input, or of the run's in its first and last step."""
        return msgspec.json.decode(self._claim.input or "null")

    def result(self) -> Any:
        """Return what was kept for a collect step to check."""
        return msgspec.json.decode(self._claim.result or "null")

    def news(self, start: int) -> FlowNews:
        """Return how a workflow's calls stand, and its history from `start` on."""
        tail = self._claim.tail
        if tail and tail.start <= start <= tail.start + len(tail.entries):
            return FlowNews(Branches(tail.moves), (), tail.entries[start - tail.start :])
        return read_flow_news(self.store, self.run.spec.id, start)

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
        """Commit what came of the step.

        If it may be lost, and the next step's claim can be foreseen, it waits for that one's start.
        """
        # A new master that has the claim may still lack a start that nobody waited for.
        start, self._unreplicated_start = self._unreplicated_start, ()
        end_writes = self.permit.end_writes if self.permit else ()
        return self._end(
            lambda: facts if self._has_started else [*start, *facts], end_writes, self._slot
        )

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

    @property
    def _may_be_lost(self) -> bool:
        """Whether it would do no harm to do the step again."""
        call = self.run.calls.get(self.name)
        return not self._start_matters and (call is None or call.retry_safety == "harmless")

    def _begin(self, store: Store, facts: Sequence[Fact]) -> Refusal | None:
        checks, writes = (self.permit.checks, self.permit.start_writes) if self.permit else ([], [])
        while isinstance(result := self._try(store, self._plan(facts, checks, writes)), Stale):
            # Only this lease can have started the step, in a try that it didn't hear back from.
            if self._has_started:
                return None
        return result

    def _begin_replicated(self, facts: Sequence[Fact]) -> Refusal | None:
        send_unsent_commit()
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
            # The start may have taken one, and only a permit that is held is given back.
            self.permit.hold()
            self.permit.give_back()
        delay = random.uniform(1, 2)
        undone = NotStarted(self.name, _REPLICAS, delay)
        deferred = Deferred(self.name, delay, waits_for=_REPLICAS)
        self._end(lambda: [undone if self._has_started else deferred], ())
        raise PutBack

    def _end(
        self,
        facts: Callable[[], Sequence[Fact]],
        writes: Sequence[Write],
        slot: Slot[Self] | None = None,
    ) -> Refusal | None:
        """Make the lease's last commit. The run goes on at once, while the replicas catch up."""
        send_unsent_commit()
        while True:
            before = self._snapshot
            planned = self._plan(facts(), (), [SetField("last", self.token), *writes])
            if slot and (ready := made_ready(planned, self.name, self._claim.sleeping)):
                planned, foreseen = self._claiming_too(planned, slot, ready, self._may_be_lost)
                if foreseen:
                    self._hold_back(planned, foreseen, partial(self._end, facts, writes))
                    return None
            if isinstance(result := self._try(self.store, planned), Stale):
                continue
            # A new master that had the start and not its end would put the call in doubt.
            with suppress(Outage):
                if result is None and self._start_matters and self._end_was_lost():
                    self._follow(before, None)
                    slot = None
                    continue
            return result

    def _end_was_lost(self) -> bool:
        """Wait for the replicas. A step that was kept is put back if it would have to wait too."""
        if kept := self.next:
            assert self._slot
            with suppress(Outage):
                if not self._is_held(_ONE_TRY):
                    return False
            self.next = None
            self._slot.release(kept)
            with suppress(LeaseLost):
                kept._end(lambda: [Deferred(kept.name)], ())
        return self._is_held()

    def _is_held(self, retry_for: float | None = None) -> bool:
        """Say whether the lease is ours, on this master and on any that may succeed it."""
        key, field = self.store.keys.run(self.run.spec.id), f"lease:{self.name}"
        return bool(
            self.store.replicated(retry_for).call("HGET", key, field) == self.token.encode()
        )

    def emit(self, type: str, **data: Any) -> None:
        """Add an event in the middle of the step."""
        self._emitted += 1
        entry = event_entry(type, data, self.store.now())
        mark = f"{self.token}.{self._emitted}"
        if not self.store.run(_EMIT, self.id, self.token, mark, ENTRY_FIELD, entry):
            self.mark_lost()

    def copy_history(self, messages: Sequence[bytes]) -> None:
        """Make these the transcript of a run that has not been opened."""
        self._known, start = None, 0
        self._worker.transcripts.put(self.run.spec.id, None)
        for some in in_groups(messages, _BYTES_AT_ONCE, _MESSAGES_AT_ONCE):
            if not self.store.run(_COPY_HISTORY, self.id, self.token, start, *some):
                self.mark_lost()
                raise LeaseLost
            start += len(some)

    @property
    def permit_held_under(self) -> str:
        return self.permit.held_under if self.permit else ""
