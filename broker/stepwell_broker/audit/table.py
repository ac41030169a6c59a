"""The log in SQL. It imports SQLAlchemy, so others import it only on demand."""

from typing import Any

import msgspec
from sqlalchemy import Connection, select

from stepwell_broker.audit.entries import AuditEntry, Noted, WantedActs, read_noted, seq_at, time_of
from stepwell_broker.faults import fault_point
from stepwell_broker.history.sql.bulk import Row, insert_rows, time_text
from stepwell_broker.history.sql.database import Database
from stepwell_broker.history.sql.tables import audit, from_column, to_column
from stepwell_broker.history.state import require_database
from stepwell_broker.redis.store import Store
from stepwell_shared.values import to_json

_TEXTS = ("id", "action", "actor", "tenant", "user_id", "run_id", "agent", "subject", "tool")


def copy_acts(store: Store) -> bool:
    """Copy the oldest, and say whether there were any. Any number may do it at once."""
    # Replicated, or a failover could take back an act that SQL has.
    store, database = store.replicated(), require_database(store, "the audit log")
    with database.writing() as connection:
        noted = read_noted(store, "oldest", None)
        fault_point("acts read", ())
        rows = [_row(connection, store.settings.namespace, one) for one in noted]
        insert_rows(connection, audit, rows)
    fault_point("acts written", ())
    if noted:
        store.call("ZREM", store.keys.acts, *(one.member for one in noted))
    return bool(noted)


def newest_entries(
    database: Database, namespace: str, wanted: WantedActs, before: int | None, count: int
) -> list[tuple[int, AuditEntry]]:
    query = select(audit).where(
        audit.c.namespace == namespace,
        *(audit.c[name] == to_column(value) for name, value in wanted.exact.items()),
    )
    if wanted.actions:
        query = query.where(audit.c.action.in_(wanted.actions))
    if wanted.run_id:
        run_id = to_column(wanted.run_id)
        query = query.where((audit.c.run_id == run_id) | (audit.c.root_id == run_id))
    if wanted.since:
        query = query.where(audit.c.seq >= seq_at(wanted.since))
    for end in (before, wanted.until and seq_at(wanted.until)):
        if end is not None:
            query = query.where(audit.c.seq < end)
    with database.reading() as connection:
        rows = connection.execute(query.order_by(audit.c.seq.desc()).limit(count))
        return [(row.seq, _entry(row)) for row in rows]


def _row(connection: Connection, namespace: str, noted: Noted) -> Row:
    act = noted.act
    return {name: (text := getattr(act, name)) and to_column(text) for name in _TEXTS} | {
        "namespace": namespace,
        "seq": noted.seq,
        "at": time_text(connection, noted.seq // 1000),
        "root_id": act.root_id,
        "input": None if noted.input == b"null" else noted.input.decode(),
        "details": to_json(act.details),
    }


def _entry(row: Any) -> AuditEntry:
    texts: dict[str, Any] = {n: (text := getattr(row, n)) and from_column(text) for n in _TEXTS}
    return AuditEntry(
        **texts,
        at=time_of(row.seq),
        root_run_id=row.root_id,
        input=msgspec.json.decode(row.input or "null"),
        details=msgspec.json.decode(row.details or "{}"),
        is_erased=row.details is None,
    )
