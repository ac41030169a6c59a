"""Finding runs by the start of their id. That has no index, so that no run pays for one."""

from stepwell_broker.history.moved import moved_runs
from stepwell_broker.redis.store import Store
from stepwell_broker.runs.reports.runs import RunSummary, summarize
from stepwell_shared.records.outcomes import LIVE_STATUSES, STATUSES

MOST_MATCHES = 20
_IDS_AT_ONCE = 2000


def find_runs(store: Store, start: str, tenant: str | None = None) -> list[RunSummary]:
    """Look through the ids of all runs, a slice at a time. Return those found, newest first."""
    wanted = start.encode()
    found: dict[str, None] = {}
    # A run may move between the live lists while they are read, so they are read twice.
    for status in (*LIVE_STATUSES, *STATUSES):
        rank, index = 0, store.keys.runs_of(tenant, status)
        while len(found) < MOST_MATCHES:
            run_ids = store.call("ZRANGE", index, rank, rank + _IDS_AT_ONCE - 1, "REV")
            found |= dict.fromkeys(one.decode() for one in run_ids if one.startswith(wanted))
            if len(run_ids) < _IDS_AT_ONCE:
                break
            rank += _IDS_AT_ONCE
    if moved := moved_runs(store):
        found |= dict.fromkeys(moved.starting_with(start, tenant, MOST_MATCHES))
    runs = summarize(store, [*found][:MOST_MATCHES])
    return sorted(runs, key=lambda run: run.created_at, reverse=True)
