"""One claimed step. Whatever is written for it is fenced by the lease's token."""

import logging
import random
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple, NoReturn, Protocol

import msgspec

from stepwell_broker.admission.providers.permits import Permit, ToolLimits
from stepwell_broker.commit.commits import Planned, deliver, plan_commit
from stepwell_broker.commit.script import (
    COMMIT,
    Commit,
    Fence,
    Fenced,
    NextClaim,
    Refusal,
    Repeated,
    Stale,
    Written,
    arguments_of,
    result_of,
)
from stepwell_broker.commit.writes import AppendMessage, SetField
from stepwell_broker.faults import fault_point
from stepwell_broker.leases.claims import Claim, claim_from
from stepwell_broker.leases.grouping import GroupedScript
from stepwell_broker.leases.next_step import Ready, foreseen_claim, made_ready
from stepwell_broker.leases.transcripts import Transcript, TranscriptCache
from stepwell_broker.redis.batch import Check, Write
from stepwell_broker.redis.connections import Outage
from stepwell_broker.redis.outages import Complaint
from stepwell_broker.redis.scripts import Script
from stepwell_broker.redis.store import Store
from stepwell_broker.redis.unsent import send_unsent_commit, unsent
from stepwell_broker.runs.events import ENTRY_FIELD, event_entry
from stepwell_broker.runs.records import Snapshot
from stepwell_shared.cancellation import Cancellation
from stepwell_shared.machine.facts import Deferred, Fact, ModelStarted, NotStarted, ToolStarted
from stepwell_shared.machine.state import Run, Step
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


class NotKept(BaseException):
    """The commit that was to claim this step did not, or failed with this exception's cause.

    It is no `Exception`, so that nothing on its way out takes it for a failure of the step.
    `before` is the lease whose last commit that was.
    """

    def __init__(self, before: "Lease") -> None:
        self.before = before


class Offer(NamedTuple):
    token: str
    queues: Sequence[str]
    free_slots: int


class Slot(Protocol):
    """The place in a worker where one step after another is done."""

    def offer(self, step_id: str, queue: str) -> Offer | None:
        """Return on what terms the worker would keep this step, if it would."""

    def hold(self, lease: "Lease") -> None:
        """Take note of a lease that Redis has granted."""

    def release(self, lease: "Lease") -> None: ...


class Worker(NamedTuple):
    """What all the leases of one worker share."""

    store: Store
    commits: GroupedScript
    transcripts: TranscriptCache


class _Unsent(NamedTuple):
    """A lease's last commit, which claims the next step. `redo` makes it anew, and claims none."""

    lease: "Lease"
    planned: Planned
    redo: Callable[[], object]


def _must_be_replicated(fact: Fact) -> bool:
    """A call that is free and harmless may be made again by a master that never heard of it."""
    match fact:
        case ToolStarted():
            return fact.retry_safety != "harmless" or fact.ceiling > 0
        case ModelStarted():
            return fact.ceiling > 0
    return False


class Lease:
    """After `finish`, `next` is the lease of the step that the slot has kept, if it has."""

    def __init__(
        self,
        worker: Worker,
        step_id: str,
        token: str,
        claim: Claim,
        known: Transcript | None = None,
        slot: Slot | None = None,
    ) -> None:
        self._worker, self._slot = worker, slot
        self.store, self.id, self.token = worker.store, step_id, token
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
        revision = claim.snapshot.revision
        if claim.transcript is not None:
            known = Transcript(revision).at(revision, claim.transcript)
        # The first stays as it was at the claim. The second follows the snapshot.
        self.transcript = known or Transcript(revision)
        self._known = known if known and known.revision == revision else None
        self.next: Lease | None = None
        # Until this is sent, the lease is only foreseen.
        self._claiming: _Unsent | None = None

    @property
    def is_foreseen(self) -> bool:
        return self._claiming is not None

    @property
    def run(self) -> Run:
        return self._snapshot.run

    def input(self) -> Any:
        """Return a new copy of a call's input, or of the run's in its first and last step."""
        return msgspec.json.decode(self._claim.input or "null")

    def result(self) -> Any:
        """Return what was kept for a collect step to check."""
        return msgspec.json.decode(self._claim.result or "null")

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
            # Leaving this block is what gives a permit back.
            with self.permit.in_flight():
                pass
        delay = random.uniform(1, 2)
        undone = NotStarted(self.name, _REPLICAS, delay)
        deferred = Deferred(self.name, delay, waits_for=_REPLICAS)
        self._end(lambda: [undone if self._has_started else deferred], ())
        raise PutBack

    def _end(
        self, facts: Callable[[], Sequence[Fact]], writes: Sequence[Write], slot: Slot | None = None
    ) -> Refusal | None:
        """Make the lease's last commit. The run goes on at once, while the replicas catch up."""
        send_unsent_commit()
        while True:
            before = self._snapshot
            planned = self._plan(facts(), (), [SetField("last", self.token), *writes])
            if slot and (ready := made_ready(planned, self.name, self._claim.sleeping)):
                planned, foreseen = self._claiming_too(planned, slot, ready)
                if foreseen:
                    foreseen._claiming = _Unsent(self, planned, partial(self._end, facts, writes))
                    self.next, unsent.send = foreseen, foreseen._confirm
                    return None
            if isinstance(result := self._try(self.store, planned), Stale):
                continue
            # A new master that had the start and not its end would put the call in doubt.
            with suppress(Outage):
                if result is None and self._start_matters and self._end_was_lost():
                    self._snapshot, self._known, slot = before, None, None
                    continue
            return result

    def _claiming_too(
        self, planned: Planned, slot: Slot, ready: Sequence[Ready]
    ) -> tuple[Planned, "Lease | None"]:
        """Have the commit claim a step if the slot will take one. Return its lease, if foreseen."""
        for step_id, queue in ready:
            if offer := slot.offer(step_id, queue):
                break
        else:
            return planned, None
        call, claim = self.run.calls.get(self.name), None
        may_be_lost = not self._start_matters and (call is None or call.retry_safety == "harmless")
        if may_be_lost and len(ready) == 1:
            claim = foreseen_claim(planned, step_id, self.headers, self._known is not None)
        known = str(planned.commit.new_revision) if self._known else ""
        terms = (self.store.lease_ms, offer.queues, offer.free_slots, claim is None, known)
        commit = planned.commit._replace(next_claim=NextClaim(step_id, offer.token, *terms))
        planned = planned._replace(commit=commit)
        if claim is None:
            return planned, None
        return planned, Lease(self._worker, step_id, offer.token, claim, self._after(commit), slot)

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

    def _plan(
        self, facts: Sequence[Fact], checks: Sequence[Check], writes: Sequence[Write]
    ) -> Planned:
        fence = Fence(f"lease:{self.name}", self.token)
        return plan_commit(self.store, self._snapshot, facts, fence, checks, writes)

    def _try(self, store: Store, planned: Planned) -> Stale | Refusal | None:
        if self._claiming:
            [reply] = self._confirm(planned)
        else:
            [reply] = self._send(store, planned)
        return self._take_reply(planned, reply)

    def _send(self, store: Store, *planned: Planned) -> list[Any]:
        fault_point("committing", [fact for one in planned for fact in one.facts])
        calls = [arguments_of(one.commit) for one in planned]
        if store is self.store:
            return self._worker.commits.run(*calls)
        # One that waits for replicas goes alone, so that it holds up no other.
        replies: list[Any] = store.run(COMMIT, *calls[0])
        return replies

    def _confirm(self, *own: Planned) -> list[Any]:
        """Send the commit that claims this lease, and then its own. Raise unless it is claimed."""
        assert self._claiming and self._slot
        (before, planned, redo), self._claiming, unsent.send = self._claiming, None, None
        before.next = None
        try:
            first, *replies = self._send(self.store, planned, *own)
            if isinstance(before._take_reply(planned, first, foreseen=self), Stale):
                redo()
        except Exception as error:
            raise NotKept(before) from error
        finally:
            self._slot.release(before)
        if before.next is None:
            raise NotKept(before)
        if not own:
            fault_point("committed", planned.facts)
        return replies

    def _take_reply(
        self, planned: Planned, reply: Any, foreseen: "Lease | None" = None
    ) -> Stale | Refusal | None:
        commit, transcripts = planned.commit, self._worker.transcripts
        match result := result_of(self.store, commit, reply):
            case Written(claimed) | Repeated(claimed):
                self._snapshot = Snapshot(commit.new_revision, commit.run)
                self._known = foreseen._known if foreseen else self._after(commit)
                transcripts.put(commit.run.spec.id, self._known)
                if claimed:
                    assert commit.next_claim and self._slot
                    self.next = foreseen or self._lease_from(commit.next_claim, claimed)
                    self._slot.hold(self.next)
                if not foreseen:
                    fault_point("committed", planned.facts)
                    deliver(self.store, planned.signals)
                return None
            case Stale(fresh):
                known = transcripts.get(commit.run.spec.id)
                self._known = known if known and known.revision == fresh.revision else None
                self._snapshot = fresh
                return result
            case Fenced():
                self.mark_lost()
                raise LeaseLost
            case _:
                return result

    def _lease_from(self, wanted: NextClaim, reply: Any) -> "Lease":
        claim = claim_from(self.store, wanted.step_id, reply)
        return Lease(self._worker, wanted.step_id, wanted.token, claim, self._known, self._slot)

    def _after(self, commit: Commit) -> Transcript | None:
        """Return the transcript as a commit leaves it, if a model will be sent it."""
        run = commit.run
        if self._known is None or run.ending or (run.rules and run.rules.is_workflow):
            return None
        appended = [one.message.encode() for one in commit.writes if type(one) is AppendMessage]
        return self._known.at(commit.new_revision, appended)

    def emit(self, type: str, **data: Any) -> None:
        """Add an event in the middle of the step."""
        self._emitted += 1
        entry = event_entry(type, data, self.store.now())
        mark = f"{self.token}.{self._emitted}"
        if not self.store.run(_EMIT, self.id, self.token, mark, ENTRY_FIELD, entry):
            self.mark_lost()

    def copy_history(self, messages: Sequence[bytes]) -> None:
        """Make these the transcript of a run that has not been opened."""
        self._known, start, size = None, 0, 0
        self._worker.transcripts.put(self.run.spec.id, None)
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
