"""Reading runs that have left Redis.

Redis is always asked first. A run is in SQL before it leaves there, so it is never missed.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING

from stepwell_broker.history.records import PIECES, Piece, RunRecord
from stepwell_broker.history.state import another_database, database_for, require_history_url
from stepwell_broker.redis.formats import check_format
from stepwell_broker.redis.store import Store
from stepwell_shared.errors import StepwellError

if TYPE_CHECKING:
    from stepwell_broker.history.sql.queries import MovedRuns


def moved_runs(store: Store) -> "MovedRuns | None":
    """Return None if there can be none, or if this process doesn't have their database."""
    if store.settings.history_url is None:
        return None
    return _look(store)[1]


def _look(store: Store) -> tuple[bool, "MovedRuns | None"]:
    """Return whether any have moved, and `moved_runs`. Two reads could reach two masters."""
    wanted, has_moved = store.call("HMGET", store.keys.history, "database", "moved")
    if store.settings.history_url is None or (wanted and not has_moved):
        return bool(has_moved), None
    return bool(has_moved), _in_the_database(store, wanted)


def _in_the_database(store: Store, wanted: bytes | None) -> "MovedRuns | None":
    database = database_for(store.settings)
    if database.file and not database.file.exists():
        return None
    # If Redis names none, it may have lost its data, while the database has not.
    if wanted and wanted.decode() != database.id:
        return None
    from stepwell_broker.history.sql.queries import MovedRuns

    return MovedRuns(database, store.settings.namespace)


def require_moved_runs(store: Store, needed_for: str) -> "MovedRuns | None":
    """Return None only if there are none: an answer that left them out would pass for whole."""
    has_some, moved = _look(store)
    if has_some and not moved:
        require_history_url(store.settings, needed_for)
        raise another_database(database_for(store.settings))
    return moved


def find_moved(
    store: Store, run_ids: Sequence[str], pieces: Collection[Piece] = PIECES
) -> Mapping[str, RunRecord]:
    """Return those of the runs that SQL has, each with its head and these pieces."""
    moved = moved_runs(store) if run_ids else None
    found = moved.records(run_ids, pieces) if moved else {}
    for run_id, record in found.items():
        check_format(record.fields["v"], f"run {run_id}")
    return found


def read_moved(store: Store, run_id: str, pieces: Collection[Piece] = PIECES) -> RunRecord:
    """Return a run that Redis lacks, or raise NOT_FOUND."""
    if record := find_moved(store, [run_id], pieces).get(run_id):
        return record
    raise _missing(store, run_id)


def _missing(store: Store, run_id: str) -> StepwellError:
    """Say that a run was not found, and where it may be if this process can't look there."""
    has_some, moved = _look(store)
    if moved or not has_some:
        return no_such_run(run_id)
    cure = "Set history_url or STEPWELL_HISTORY_URL to that."
    if store.settings.history_url:
        cure = f"But {another_database(database_for(store.settings)).message.partition(': ')[2]}"
    problem = (
        f"run {run_id} is not in Redis. If it has ended, it has moved to the history database."
    )
    return StepwellError("NOT_FOUND", f"{problem} {cure}")


def no_such_run(run_id: object) -> StepwellError:
    return StepwellError(
        "NOT_FOUND",
        f"there is no run {run_id!r:.80}. Check the id; a run is deleted after its retention.",
    )
