"""How a lease's commits reach Redis: fenced, grouped, and with the claim of the next step.

A last commit may be held back. The lease that it would claim is then only *foreseen*, and sends it
ahead of its own first.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol, Self, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from stepwell_broker.commit.commits import Planned, deliver, plan_commit
from stepwell_broker.commit.script import (
    COMMIT,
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
from stepwell_broker.faults import fault_point
from stepwell_broker.leases.claims import Claim, claim_from
from stepwell_broker.leases.grouping import GroupedScript
from stepwell_broker.leases.next_step import Ready, foreseen_claim
from stepwell_broker.leases.transcripts import Transcript, TranscriptCache
from stepwell_broker.redis.batch import Check, Write
from stepwell_broker.redis.store import Store
from stepwell_broker.redis.unsent import unsent
from stepwell_broker.runs.records import Snapshot
from stepwell_shared import ids
from stepwell_shared.cancellation import Cancellation
from stepwell_shared.machine.facts import Fact
from stepwell_shared.machine.state import Step

L = TypeVar("L", contravariant=True)


class LeaseLost(Exception):
    """The step was reclaimed, or its run has no more use for it."""


class NotKept(BaseException):
    """The commit that was to claim this step did not, or failed with this exception's cause.

    It is no `Exception`, so that nothing on its way out takes it for a failure of the step.
    `before` is the lease whose last commit that was.
    """

    def __init__(self, before: "Committer") -> None:
        self.before = before


class Terms(NamedTuple):
    token: str
    queues: Sequence[str]
    free_slots: int


class Slot(Protocol[L]):
    """The place in a worker where one step after another is done."""

    def terms_for(self, step_id: str, queue: str) -> Terms | None:
        """Return on what terms the worker would keep this step, if it would."""

    def hold(self, lease: L) -> None:
        """Take note of a lease that Redis has granted."""

    def release(self, lease: L) -> None: ...


class Worker(NamedTuple):
    """What all the leases of one worker share."""

    store: Store
    commits: GroupedScript
    transcripts: TranscriptCache


class _Unsent(Struct, frozen=True):
    """A lease's last commit, which claims the next step. `redo` makes it anew, and claims none."""

    lease: "Committer"
    planned: Planned
    redo: Callable[[], object]


class Committer:
    """The half of a `Lease` that follows its run from commit to commit.

    After the last, `next` is the lease of the step that the slot has kept, if it has.
    """

    def __init__(
        self,
        worker: Worker,
        step_id: str,
        token: str,
        claim: Claim,
        known: Transcript | None = None,
        slot: Slot[Self] | None = None,
    ) -> None:
        self._worker = worker
        self._slot: Slot[Any] | None = slot
        self.store, self.id, self.token = worker.store, step_id, token
        _, self.name = ids.place_of_step(step_id)
        self.headers = claim.headers
        self._claim, self._fence = claim, Fence(f"lease:{self.name}", token)
        self.step: Step = claim.snapshot.run.steps[self.name]
        # Set by whoever holds it, once Redis has granted it.
        self.claimed_at = 0.0
        # `lost` implies `interrupted`. A started write is only interrupted, and still commits.
        self.interrupted = Cancellation()
        self.lost = Cancellation()
        revision = claim.snapshot.revision
        if claim.transcript is not None:
            known = Transcript(revision).at(revision, claim.transcript)
        # The first stays as it was at the claim. The second follows the snapshot.
        self.transcript = known or Transcript(revision)
        self._follow(claim.snapshot, known)
        self.next: Self | None = None
        # Until this is sent, the lease is only foreseen.
        self._claiming: _Unsent | None = None

    @property
    def is_foreseen(self) -> bool:
        return self._claiming is not None

    def mark_lost(self) -> None:
        self.interrupted.cancel()
        self.lost.cancel()

    @property
    def _is_alone_under_way(self) -> bool:
        """Whether no other step can want the transcript before this one commits again."""
        steps = self.run.steps
        return len(steps) == 1 and self.name in steps and steps[self.name].started

    def _follow(self, snapshot: Snapshot, known: Transcript | None) -> None:
        """A transcript is known only if it is of the snapshot's own revision."""
        self._snapshot, self.run = snapshot, snapshot.run
        self._known = known if known and known.revision == snapshot.revision else None

    def _claiming_too(
        self, planned: Planned, slot: Slot[Self], ready: Sequence[Ready], may_be_lost: bool
    ) -> tuple[Planned, Self | None]:
        """Have the commit claim a step if the slot will take one. Return its lease, if foreseen."""
        for one in ready:
            if terms := slot.terms_for(step_id := one.step_id, one.queue):
                break
        else:
            return planned, None
        claim = None
        if may_be_lost and len(ready) == 1:
            claim = foreseen_claim(planned, step_id, self.headers, self._known is not None)
        known = str(planned.commit.new_revision) if self._known else ""
        token, queues, free_slots = terms
        reads = claim is None
        wanted = NextClaim(step_id, token, self.store.lease_ms, queues, free_slots, reads, known)
        planned = replace(planned, commit=replace(planned.commit, next_claim=wanted))
        if claim is None:
            return planned, None
        after = self._after(planned)
        return planned, type(self)(self._worker, step_id, token, claim, after, self._slot)

    def _hold_back(self, planned: Planned, foreseen: Self, redo: Callable[[], object]) -> None:
        foreseen._claiming = _Unsent(self, planned, redo)
        self.next, unsent.send = foreseen, foreseen._confirm

    def _plan(
        self, facts: Sequence[Fact], checks: Sequence[Check], writes: Sequence[Write]
    ) -> Planned:
        return plan_commit(self.store, self._snapshot, facts, self._fence, checks, writes)

    def _try(self, store: Store, planned: Planned) -> Stale | Refusal | None:
        if self._claiming:
            [reply] = self._confirm(planned)
        else:
            [reply] = self._send(store, planned)
        return self._take_reply(planned, reply)

    def _send(self, store: Store, *planned: Planned) -> list[Any]:
        facts: list[Fact] = []
        calls = []
        for one in planned:
            facts += one.facts
            calls.append(arguments_of(one.commit))
        fault_point("committing", facts)
        if store is self.store:
            return self._worker.commits.run(*calls)
        # One that waits for replicas goes alone, so that it holds up no other.
        replies: list[Any] = store.run(COMMIT, *calls[0])
        return replies

    def _confirm(self, *own: Planned) -> list[Any]:
        """Send the commit that claims this lease, and then its own. Raise unless it is claimed."""
        assert self._claiming and self._slot
        claiming, self._claiming, unsent.send = self._claiming, None, None
        before, planned = claiming.lease, claiming.planned
        before.next = None
        try:
            first, *replies = self._send(self.store, planned, *own)
            if isinstance(before._take_reply(planned, first, foreseen=self), Stale):
                claiming.redo()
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
        self, planned: Planned, reply: Any, foreseen: Self | None = None
    ) -> Stale | Refusal | None:
        commit, transcripts = planned.commit, self._worker.transcripts
        match result := result_of(self.store, commit, reply):
            case Written(claimed) | Repeated(claimed):
                known = foreseen._known if foreseen else self._after(planned)
                self._follow(Snapshot(commit.new_revision, commit.run), known)
                if claimed:
                    assert commit.next_claim and self._slot
                    self.next = foreseen or self._lease_from(commit.next_claim, claimed)
                    self._slot.hold(self.next)
                if not foreseen:
                    if not self._is_alone_under_way:
                        transcripts.put(commit.run.spec.id, known)
                    fault_point("committed", planned.facts)
                    deliver(self.store, planned.signals)
                return None
            case Stale(fresh):
                self._follow(fresh, transcripts.get(commit.run.spec.id))
                return result
            case Fenced():
                self.mark_lost()
                raise LeaseLost
            case _:
                return result

    def _lease_from(self, wanted: NextClaim, reply: Any) -> Self:
        claim = claim_from(self.store, wanted.step_id, reply)
        return type(self)(
            self._worker, wanted.step_id, wanted.token, claim, self._known, self._slot
        )

    def _after(self, planned: Planned) -> Transcript | None:
        """Return the transcript as a commit leaves it, if a model will be sent it."""
        run = planned.commit.run
        if self._known is None or run.ending or (run.rules and run.rules.is_workflow):
            return None
        return self._known.at(planned.commit.new_revision, planned.appended)
