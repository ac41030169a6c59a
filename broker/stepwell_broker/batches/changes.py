"""Cancelling and resuming a batch, a slice of its runs at a time and the oldest first."""

from collections.abc import Callable, Collection, Iterator

from msgspec import Struct

from stepwell_broker.batches.totals import get_batch
from stepwell_broker.commit.cancels import cancel_run, note_cancel
from stepwell_broker.commit.commits import commit_together
from stepwell_broker.history.moved import moved_runs, require_moved_runs
from stepwell_broker.history.wanted import WantedRuns
from stepwell_broker.redis.store import Store
from stepwell_broker.submit.restarts import RestartOptions, checked_options, resume_run
from stepwell_shared.errors import StepwellError
from stepwell_shared.machine.facts import Halt
from stepwell_shared.records.outcomes import FINAL_STATUSES, LIVE_STATUSES, RESUMABLE_STATUSES

RUNS_AT_ONCE = 100
MOST_REASONS = 100

_CANCEL = Halt("CANCELLED", "its batch was cancelled.")


class BatchChange(Struct):
    """What came of cancelling or resuming a batch."""

    changed: int
    """How many runs were cancelled, or resumed."""
    skipped: int
    """How many had no need of it: for a cancel those that had ended, or were ending."""
    refused: int
    """How many could not be."""
    reasons: dict[str, str]
    """Why, by run id, for the first 100 that were refused."""


def cancel_batch(store: Store, name: str, tenant: str | None = None) -> BatchChange:
    store, change = store.replicated(), BatchChange(0, 0, 0, {})
    for run_ids in _slices(store, name, tenant, LIVE_STATUSES, change):
        made, left = commit_together(
            store,
            run_ids,
            _CANCEL,
            lambda run: run.ending is None,
            lambda run: note_cancel(store, run, batch=name),
        )
        change.changed += made
        change.skipped += len(run_ids) - made - len(left)
        _each(left, lambda run_id: cancel_run(store, run_id, _CANCEL.message, batch=name), change)
    return change


def resume_batch(
    store: Store, name: str, options: RestartOptions, tenant: str | None = None
) -> BatchChange:
    options, change = checked_options(options, "batches.resume"), BatchChange(0, 0, 0, {})
    batch = get_batch(store, name, tenant)
    in_redis = store.call("ZCARD", store.keys.label("batch", name, tenant))
    if in_redis < batch.total and any(batch.counts[one] for one in RESUMABLE_STATUSES):
        require_moved_runs(store, "resuming a batch whose runs have moved")
    for run_ids in _slices(store, name, tenant, RESUMABLE_STATUSES, change):
        _each(run_ids, lambda run_id: resume_run(store, run_id, options), change)
    return change


def _slices(
    store: Store, name: str, tenant: str | None, statuses: Collection[str], change: BatchChange
) -> Iterator[list[str]]:
    """Yield the runs with these statuses, and count the others as skipped."""
    total, taken = get_batch(store, name, tenant).total, 0
    keys, wanted = store.keys, WantedRuns(batch=name, tenant=tenant)
    # Runs that join meanwhile are left out, or a resume that fails at once would be resumed again.
    index = keys.label("batch", name, tenant)
    after, end = 0, int(store.call("GET", keys.sequence))
    while after < end:
        flat = store.call(
            "ZRANGEBYSCORE", index, f"({after}", end, "WITHSCORES", "LIMIT", 0, RUNS_AT_ONCE
        )
        rows = [(int(seq), one.decode()) for one, seq in zip(flat[::2], flat[1::2], strict=True)]
        found = store.pipeline([("HGET", keys.run(one), "status") for _, one in rows])
        pairs = zip(rows, found, strict=True)
        fitting = {row for row, status in pairs if status and status.decode() in statuses}
        reached = rows[-1][0] if len(rows) == RUNS_AT_ONCE else end
        if FINAL_STATUSES.intersection(statuses) and (moved := moved_runs(store)):
            fitting.update(rows := moved.oldest(wanted, statuses, after, RUNS_AT_ONCE))
            reached = min(reached, rows[-1][0]) if len(rows) == RUNS_AT_ONCE else reached
        run_ids, after = [one for seq, one in sorted(fitting) if seq <= reached], reached
        taken += len(run_ids)
        yield run_ids
    change.skipped += max(0, total - taken)


def _each(run_ids: list[str], act: Callable[[str], object], change: BatchChange) -> None:
    for run_id in run_ids:
        try:
            act(run_id)
        except StepwellError as error:
            if error.code == "UNAVAILABLE":
                raise
            change.refused += 1
            if len(change.reasons) < MOST_REASONS:
                change.reasons[run_id] = error.message
        else:
            change.changed += 1
