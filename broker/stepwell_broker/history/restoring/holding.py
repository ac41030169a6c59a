"""Making sure that a run is in Redis, with all that going on from it reads."""

import msgspec

from stepwell_broker.history.moved import find_moved, moved_runs
from stepwell_broker.redis.formats import check_format
from stepwell_broker.redis.scripts import Script
from stepwell_broker.redis.store import Store
from stepwell_shared.ids import is_run_id
from stepwell_shared.machine.state import Run

_HOLD = Script("history/restoring/hold_tree")
# By then its resume or its fork has been submitted, and that keeps it.
_LEASES_HELD = 6


def bring_back(store: Store, run_id: str) -> None:
    """Hold a run's tree and those that it went on from. Those that have moved are put back."""
    if not is_run_id(run_id) or not (store.settings.history_url or _keeps_history(store)):
        return
    wanted = [run_id]
    while wanted:
        if (run := _find(store, wanted.pop())) is None:
            continue
        spec = run.spec
        if not _hold(store, spec.root_id):
            _restore(store, spec.root_id)
        if spec.resumes:
            wanted.append(spec.resumes.run_id)
        elif spec.forks and not run.has_input:
            wanted.append(spec.forks.run_id)


def _hold(store: Store, root_id: str) -> bool:
    """Say whether all of it is in Redis."""
    return bool(store.run(_HOLD, root_id, _LEASES_HELD * store.lease_ms))


def _keeps_history(store: Store) -> bool:
    return bool(store.call("EXISTS", store.keys.history))


def _find(store: Store, run_id: str) -> Run | None:
    format, state = store.call("HMGET", store.keys.run(run_id), "v", "state")
    check_format(format, f"run {run_id}")
    if not state and (record := find_moved(store, [run_id], ()).get(run_id)):
        state = record.fields["state"]
    return msgspec.json.decode(state, type=Run) if state else None


def _restore(store: Store, root_id: str) -> None:
    if moved := moved_runs(store):
        from stepwell_broker.history.restoring.trees import restore_tree

        restore_tree(store, moved.database, root_id, lambda: _hold(store, root_id))
