"""Deleting trees from SQL.

A moved tree still counts in its batch and its tenant, may be its session's last turn, and may own
files in an object store. No transaction spans both stores, so that is noted in Redis before the
rows are deleted, and let go once they are gone.
"""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import msgspec
from sqlalchemy import ColumnElement, Connection, exists, literal, select, tuple_

from stepwell_broker.faults import fault_point
from stepwell_broker.history.sql.bulk import add_to_daily_costs, among
from stepwell_broker.history.sql.database import Database
from stepwell_broker.history.sql.queries import read_descendants, read_records
from stepwell_broker.history.sql.tables import audit, blobs, costs, files, records, runs, tags
from stepwell_broker.history.state import files_owner, require_database
from stepwell_broker.redis.scripts import Script
from stepwell_broker.redis.store import Store
from stepwell_shared.machine.state import Run
from stepwell_shared.records.outcomes import moment
from stepwell_shared.values import to_json

TREES_AT_ONCE = 200

_LET_GO = Script("history/expiry/let_go")
_NOTED = ("batch", "batch_cost", "status", "session", "tenant")


class Expiry:
    """One pass through what is past `history_retention`, a batch at each call."""

    def __init__(self, store: Store, retention: float) -> None:
        self._store, self._database = store, require_database(store)
        self._cutoff = moment(max(0, store.read_clock() - round(retention * 1000)))
        self._last: Sequence[Any] = ()

    def __call__(self) -> bool:
        """Say whether more may be due."""
        store, database = self._store, self._database
        if due := self._next_roots():
            with database.writing(alone=True) as connection:
                # A tree stays while it is in Redis, as it is for as long as its resume is.
                there = store.replicated().pipeline([("EXISTS", store.keys.run(r)) for r in due])
                gone = [root for root, is_there in zip(due, there, strict=True) if not is_there]
                run_ids = delete_trees(store, connection, _without_the_resumed(connection, gone))
                _delete_costs(connection, among(connection, costs.c.run_id, run_ids))
            fault_point("history deleted", ())
        else:
            self._delete_what_has_no_run()
        let_go(store, database)
        return bool(due)

    def _next_roots(self) -> list[str]:
        order = (runs.c.ended_at, runs.c.id)
        query = select(*order).where(
            runs.c.namespace == self._store.settings.namespace,
            runs.c.parent_id.is_(None),
            runs.c.ended_at < self._cutoff,
        )
        if self._last:
            last = (literal(one, key.type) for one, key in zip(self._last, order, strict=True))
            query = query.where(tuple_(*order) > tuple_(*last))
        with self._database.reading() as connection:
            rows = connection.execute(query.order_by(*order).limit(TREES_AT_ONCE)).all()
        self._last = rows[-1] if rows else self._last
        return [row.id for row in rows]

    def _delete_what_has_no_run(self) -> None:
        namespace, cutoff = self._store.settings.namespace, self._cutoff
        anonymous = costs.c.run_id.is_(None) & (costs.c.namespace == namespace)
        anonymous &= costs.c.ended_at < cutoff
        acts = (audit.c.namespace == namespace) & (audit.c.at < cutoff)
        with self._database.reading() as connection:
            has_some = connection.scalar(select(exists().where(anonymous) | exists().where(acts)))
        if has_some:
            with self._database.writing(alone=True) as connection:
                _delete_costs(connection, anonymous)
                connection.execute(audit.delete().where(acts))


def delete_trees(store: Store, connection: Connection, root_ids: Sequence[str]) -> list[str]:
    """Delete all but the costs of trees that have left Redis, and return the ids of their runs.

    The writer must be alone, and call `let_go` once it has committed.
    """
    notes = _notes_on(connection, store.settings.namespace, root_ids)
    if notes:
        flat = (word for pair in notes.items() for word in pair)
        store.replicated().call("HSET", store.keys.leaving_history, *flat)
    run_ids = [*root_ids, *read_descendants(connection, root_ids)]
    for column in (records.c.run_id, tags.c.run_id, runs.c.id):
        connection.execute(column.table.delete().where(among(connection, column, run_ids)))
    delete_files(connection, among(connection, files.c.root_id, root_ids))
    return run_ids


def delete_files(connection: Connection, which: ColumnElement[bool]) -> None:
    """Delete rows of files, and the bytes that no other row has."""
    if used := {*connection.scalars(files.delete().where(which).returning(files.c.blob))}:
        is_unowned = ~exists().where(files.c.blob == blobs.c.blob)
        connection.execute(blobs.delete().where(among(connection, blobs.c.blob, used), is_unowned))


def _notes_on(connection: Connection, namespace: str, root_ids: Sequence[str]) -> dict[str, str]:
    heads = read_records(connection, namespace, root_ids, ())
    below = read_descendants(connection, [one for one in heads if "tenant" in heads[one].fields])
    counts, spent = Counter[str](), Counter[str]()
    for head in (*heads.values(), *read_records(connection, namespace, below, ()).values()):
        root_id = msgspec.json.decode(head.fields["state"], type=Run).spec.root_id
        counts[root_id] += 1
        spent[root_id] += int(head.fields.get("tenant_cost", 0))
    return {
        root_id: to_json(
            {name: head.fields[name].decode() for name in _NOTED if name in head.fields}
            | {"runs": str(counts[root_id]), "tenant_cost": str(spent[root_id])}
        )
        for root_id, head in heads.items()
    }


def let_go(store: Store, database: Database) -> None:
    """Act on the notes of the trees that are no longer in SQL, whoever deleted them."""
    noted = [one.decode() for one in store.call("HKEYS", store.keys.leaving_history)]
    if not noted:
        return
    with database.reading() as connection:
        kept = {*connection.scalars(select(runs.c.id).where(among(connection, runs.c.id, noted)))}
    gone = [one for one in noted if one not in kept]
    for start in range(0, len(gone), TREES_AT_ONCE):
        some = gone[start : start + TREES_AT_ONCE]
        store.run(_LET_GO, *(word for root in some for word in (root, files_owner(root))))


def _without_the_resumed(connection: Connection, root_ids: Sequence[str]) -> list[str]:
    """A run stays for as long as its resume, which may yet go on with any of its children."""
    successor = runs.alias()
    query = select(runs.c.id).where(
        among(connection, runs.c.id, root_ids), ~exists().where(successor.c.id == runs.c.resumed_as)
    )
    return [*connection.scalars(query)]


def _delete_costs(connection: Connection, which: Any) -> None:
    add_to_daily_costs(connection, which, -1)
    connection.execute(costs.delete().where(which))
