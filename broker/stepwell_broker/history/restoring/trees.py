"""Writing a tree from SQL to Redis. There it is in no index: lists go on finding it in SQL."""

from collections.abc import Callable, Iterator

from sqlalchemy import Connection

from stepwell_broker.history.records import PIECES, RunRecord, in_groups
from stepwell_broker.history.sql import queries
from stepwell_broker.history.sql.database import Database, id_of
from stepwell_broker.redis import Command
from stepwell_broker.redis.scripts import Script
from stepwell_broker.redis.store import Store

_PUT_BACK = Script("history/restoring/put_back")
_PUT_BACK_FILE = Script("history/restoring/put_back_file")
_RUNS_AT_ONCE = 50
_SLICE = (512 * 1024, 500)


def restore_tree(store: Store, database: Database, root_id: str, hold: Callable[[], bool]) -> None:
    """`hold` keeps the parts from being purged for a while, and says whether all are there."""
    namespace = store.settings.namespace
    # It writes nothing to SQL, but must not put back what is being deleted.
    with database.writing() as connection:
        root = queries.read_records(connection, namespace, [root_id], PIECES).get(root_id)
        if root is None or hold():
            return
        _restore_files(store, connection, root_id, hold)
        below = queries.read_descendants(connection, [root_id])
        for start in range(0, len(below), _RUNS_AT_ONCE):
            some = below[start : start + _RUNS_AT_ONCE]
            found = queries.read_records(connection, namespace, some, PIECES)
            parts = [part for one in some for part in _parts(root_id, one, found[one])]
            store.run_each(_PUT_BACK, parts)
            hold()
        root.fields["copied"] = id_of(connection).encode()
        store.run_each(_PUT_BACK, [*_parts(root_id, root_id, root)])
        hold()


def _restore_files(
    store: Store, connection: Connection, root_id: str, hold: Callable[[], bool]
) -> None:
    for file_id, record, url in queries.read_files(connection, root_id):
        pieces = queries.read_blob(connection, record.partition(b":")[0].decode())
        values: list[Command] = [("url", url)] if url else [*enumerate(pieces)] or [(0, b"")]
        store.run_each(_PUT_BACK_FILE, [(root_id, file_id, record, *one) for one in values])
        hold()


def _parts(root_id: str, run_id: str, record: RunRecord) -> Iterator[Command]:
    yield root_id, run_id, "begin", 0
    before = 0
    for group in in_groups(record.messages, *_SLICE):
        yield root_id, run_id, "messages", before, *group
        before += len(group)
    entries = record.entries()
    for start in range(0, len(entries), _SLICE[1]):
        some = entries[start : start + _SLICE[1]]
        words = (word for id, pair in some for word in (id, *pair))
        yield root_id, run_id, "entries", start, *words
    yield root_id, run_id, "fields", 0, *(one for pair in record.fields.items() for one in pair)
