"""Cancelling and resuming a batch, a slice of its runs at a time and the oldest first."""

from collections.abc import Callable, Collection, Iterator

from msgspec import Struct

from stepwell_broker.batches.totals import get_batch
from stepwell_broker.commit.commits import commit, commit_together
from stepwell_broker.redis.store import Store
from stepwell_broker.submit.restarts import RestartOptions, checked_options, resume_run
from stepwell_shared.errors import StepwellError
from stepwell_shared.machine.facts import Halt
from stepwell_shared.records.outcomes import FINAL_STATUSES, RESUMABLE_STATUSES, STATUSES

RUNS_AT_ONCE = 100
MOST_REASONS = 100

_LIVE = frozenset(STATUSES) - FINAL_STATUSES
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
    for run_ids in _slices(store, name, tenant, _LIVE, change):
        made, left = commit_together(store, run_ids, _CANCEL, lambda run: run.ending is None)
        change.changed += made
        change.skipped += len(run_ids) - made - len(left)
        _each(left, lambda run_id: commit(store, run_id, _CANCEL), change)
    return change


def resume_batch(
    store: Store, name: str, options: RestartOptions, tenant: str | None = None
) -> BatchChange:
    options, change = checked_options(options, "batches.resume"), BatchChange(0, 0, 0, {})
    for run_ids in _slices(store, name, tenant, RESUMABLE_STATUSES, change):
        _each(run_ids, lambda run_id: resume_run(store, run_id, options), change)
    return change


def _slices(
    store: Store, name: str, tenant: str | None, statuses: Collection[str], change: BatchChange
) -> Iterator[list[str]]:
    """Yield the runs with these statuses, and count the others as skipped."""
    get_batch(store, name, tenant)
    keys = store.keys
    # Runs that join meanwhile are left out, or a resume that fails at once would be resumed again.
    index = keys.label("batch", name, tenant)
    start, end = "-inf", store.call("GET", keys.sequence)
    while rows := store.call(
        "ZRANGEBYSCORE", index, start, end, "WITHSCORES", "LIMIT", 0, RUNS_AT_ONCE
    ):
        run_ids, start = [one.decode() for one in rows[::2]], f"({rows[-1].decode()}"
        found = store.pipeline([("HGET", keys.run(one), "status") for one in run_ids])
        pairs = zip(run_ids, found, strict=True)
        wanted = [one for one, status in pairs if status and status.decode() in statuses]
        change.skipped += len(run_ids) - len(wanted)
        yield wanted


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
