"""Work out a transition, then write it if the run has not changed meanwhile."""

import os
import random
from collections import deque
from collections.abc import Iterable, Sequence

import msgspec

from stepwell_broker.commit.script import NO_FENCE, Fence, NotWritten, Stale, Written, write_run
from stepwell_broker.commit.write_batch import SignalId, WriteBatch
from stepwell_broker.commit.writes import CancelSignal
from stepwell_broker.faults import fault_point
from stepwell_broker.queue.messages import publish
from stepwell_broker.redis.batch import Check, Write
from stepwell_broker.redis.store import Store
from stepwell_broker.runs.records import Snapshot, no_such_run, read_snapshot
from stepwell_shared.errors import StepwellError
from stepwell_shared.machine import transition
from stepwell_shared.machine.facts import Fact, Signal
from stepwell_shared.machine.state import Run

_decode_signal = msgspec.json.Decoder(Signal).decode
# A revision is drawn, not counted: after a failover, one count could name two states of a run.
# Users' code may seed the shared generator, and asking the system gives up the GIL.
_revisions = random.Random()
os.register_at_fork(after_in_child=_revisions.seed)


def try_commit(
    store: Store,
    snapshot: Snapshot,
    facts: Sequence[Fact],
    fence: Fence = NO_FENCE,
    checks: Sequence[Check] = (),
    writes: Sequence[Write] = (),
    signals: deque[SignalId] | None = None,
) -> Snapshot | NotWritten:
    """Commit `facts`, with more checks and writes than their effects need.

    Signals that come of it are delivered, or added to `signals` for the caller to deliver.
    """
    # The clock is an estimate that can slip back, and no step may end before it began.
    now = max([store.now(), *(step.began for step in snapshot.run.steps.values())])
    run, effects = transition(snapshot.run, facts, now)
    batch = WriteBatch(store, snapshot.run, run, now)
    batch.add(effects)
    checks, writes = [*checks, *batch.checks], [*writes, *batch.writes]
    revision = _revisions.getrandbits(62)
    result = write_run(store, run, snapshot.revision, revision, fence, checks, writes)
    if not isinstance(result, Written):
        return result
    fault_point("committed", facts)
    publish(store, result.now, result.sent)
    fault_point("published", facts)
    if signals is None:
        deliver(store, batch.signals)
    else:
        signals += batch.signals
    return Snapshot(revision, run)


def commit(store: Store, run_id: str, fact: Fact) -> Run:
    """Commit a fact that holds whatever state the run is in."""
    snapshot, _ = read_snapshot(store, run_id)
    while isinstance(result := try_commit(store, snapshot, [fact]), Stale):
        snapshot = result.fresh
    if not isinstance(result, Snapshot):
        raise no_such_run(run_id)
    return result.run


def deliver(store: Store, signals: Iterable[SignalId]) -> None:
    """Deliver signals, and those that they lead to. That needs no agent code, so anyone may."""
    unread = deque(signals)
    while unread:
        run_id, name = unread.popleft()
        field = f"signal:{name}"
        try:
            snapshot, stored = read_snapshot(store, run_id, field)
        except StepwellError as error:
            # One that a newer Stepwell stored stays on its timer, for a newer dispatcher.
            if error.code in ("NOT_FOUND", "UNSUPPORTED_FORMAT"):
                continue
            raise
        if stored is None:
            continue
        facts, fence, consume = [_decode_signal(stored)], Fence(field, stored), [CancelSignal(name)]
        while isinstance(
            result := try_commit(store, snapshot, facts, fence, (), consume, unread), Stale
        ):
            snapshot = result.fresh
