"""Work out a transition, then write it if the run has not changed meanwhile."""

import os
import random
from collections import deque
from collections.abc import Callable, Iterable, Sequence

import msgspec
from msgspec import Struct

from stepwell_broker.commit.script import (
    NO_FENCE,
    Commit,
    Fence,
    NotWritten,
    Overtaken,
    Stale,
    Written,
    write_run,
    write_runs,
)
from stepwell_broker.commit.write_batch import SignalId, WriteBatch
from stepwell_broker.commit.writes import CancelSignal
from stepwell_broker.faults import fault_point
from stepwell_broker.redis.batch import Check, Write
from stepwell_broker.redis.formats import FORMAT
from stepwell_broker.redis.store import Store
from stepwell_broker.runs.records import (
    Snapshot,
    decode_run,
    no_such_run,
    read_snapshot,
    state_fields,
)
from stepwell_shared import ids
from stepwell_shared.errors import StepwellError
from stepwell_shared.machine import transition
from stepwell_shared.machine.effects import Effect
from stepwell_shared.machine.facts import Fact, Signal
from stepwell_shared.machine.state import Run

_decode_signal = msgspec.json.Decoder(Signal).decode
# A revision is drawn, not counted: after a failover, one count could name two states of a run.
# Users' code may seed the shared generator, and asking the system gives up the GIL.
_revisions = random.Random()
os.register_at_fork(after_in_child=_revisions.seed)


class Planned(Struct, frozen=True):
    """A commit, what it comes of, the signals to deliver once it is written, and its messages."""

    commit: Commit
    facts: Sequence[Fact]
    effects: Sequence[Effect]
    signals: list[SignalId]
    appended: Sequence[bytes]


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
    planned = plan_commit(store, snapshot, facts, fence, checks, writes)
    result = write_run(store, commit := planned.commit)
    if not isinstance(result, Written):
        return result
    fault_point("committed", facts)
    if signals is None:
        deliver(store, planned.signals)
    else:
        signals += planned.signals
    return Snapshot(commit.new_revision, commit.run)


def plan_commit(
    store: Store,
    snapshot: Snapshot,
    facts: Sequence[Fact],
    fence: Fence,
    checks: Sequence[Check],
    writes: Sequence[Write],
) -> Planned:
    now = store.now()
    # The clock is an estimate that can slip back, and no step may end before it began.
    for step in snapshot.run.steps.values():
        now = max(now, step.began)
    run, effects = transition(snapshot.run, facts, now)
    batch = WriteBatch(store, snapshot.run, run, now)
    batch.add(effects)
    checks, writes = [*checks, *batch.checks], [*writes, *batch.writes]
    revision = _revisions.getrandbits(62)
    commit = Commit(run, snapshot.revision, revision, fence, checks, writes)
    return Planned(commit, facts, effects, batch.signals, batch.appended)


def commit(store: Store, run_id: str, fact: Fact) -> Run:
    """Commit a fact that holds whatever state the run is in."""
    snapshot, _ = read_snapshot(store, run_id)
    while isinstance(result := try_commit(store, snapshot, [fact]), Stale):
        snapshot = result.fresh
    if not isinstance(result, Snapshot):
        raise no_such_run(run_id)
    return result.run


def commit_together(
    store: Store,
    run_ids: Sequence[str],
    fact: Fact,
    needs_it: Callable[[Run], bool],
    writes_for: Callable[[Run], Sequence[Write]] = lambda run: (),
) -> tuple[int, list[str]]:
    """Commit a fact to many runs with one sync. Return to how many, and those left for `commit`."""
    rows = store.pipeline([("HMGET", store.keys.run(one), "v", "rev", "state") for one in run_ids])
    planned, left = [], []
    for run_id, (format, revision, state) in zip(run_ids, rows, strict=True):
        if state and int(format) > FORMAT:
            left.append(run_id)
        elif state and needs_it(run := decode_run(state)):
            snapshot = Snapshot(int(revision), run)
            planned.append(plan_commit(store, snapshot, [fact], NO_FENCE, (), writes_for(run)))
    results = write_runs(store, [one.commit for one in planned])
    for one, written in zip(planned, results, strict=True):
        if written:
            deliver(store, one.signals)
        else:
            left.append(one.commit.run.spec.id)
    return sum(results), left


def deliver(store: Store, signals: Iterable[SignalId]) -> None:
    """Deliver signals, and those that they lead to. That needs no agent code, so anyone may."""
    unread = deque(signals)
    while unread:
        run_id, name = unread.popleft()
        field = f"signal:{name}"
        try:
            snapshot, stored = read_snapshot(store, run_id, field, name, may_have_moved=False)
        except StepwellError as error:
            # One that a newer Stepwell stored stays on its timer, for a newer dispatcher.
            if error.code in ("NOT_FOUND", "UNSUPPORTED_FORMAT"):
                continue
            raise
        if stored is None:
            continue
        fence, consume, is_void = Fence(field, stored), [CancelSignal(name)], False
        while True:
            facts = [] if is_void else _facts_in(stored, name, snapshot)
            match try_commit(store, snapshot, facts, fence, (), consume, unread):
                case Stale(fresh):
                    snapshot = fresh
                case Overtaken():
                    is_void = True
                case _:
                    break


def _facts_in(signal: bytes, name: str, snapshot: Snapshot) -> list[Signal]:
    """A signal for a branch that is over is only used up."""
    return [_decode_signal(signal)] if snapshot.run.branch == ids.branch_of(name) else []


def deliver_together(store: Store, signals: Sequence[SignalId]) -> list[SignalId]:
    """Deliver what two round trips can, and return the signals that are left for `deliver`."""
    reads = [
        ("HMGET", store.keys.run(run_id), "v", *state_fields(name), f"signal:{name}")
        for run_id, name in signals
    ]
    planned, left = [], []
    for signal, (format, revision, state, stored) in zip(
        signals, store.pipeline(reads), strict=True
    ):
        if stored is None or int(format) > FORMAT:
            continue
        if state is None:
            left.append(signal)
            continue
        snapshot, fence = (
            Snapshot(int(revision), decode_run(state)),
            Fence(f"signal:{signal.name}", stored),
        )
        facts, consume = [_decode_signal(stored)], [CancelSignal(signal.name)]
        planned.append((signal, plan_commit(store, snapshot, facts, fence, (), consume)))
    results = write_runs(store, [one.commit for _, one in planned])
    for (signal, one), written in zip(planned, results, strict=True):
        left += one.signals if written else [signal]
    return left
