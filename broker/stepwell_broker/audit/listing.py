"""Reading the log. Redis is asked first: an act is in SQL before it leaves there."""

from stepwell_broker.audit.entries import AuditEntry, WantedActs, read_noted
from stepwell_broker.history.state import require_database
from stepwell_broker.redis.indexes.pages import Page
from stepwell_broker.redis.store import Store
from stepwell_shared.errors import invalid_input

_LONGEST_CURSOR = 16


def list_entries(
    store: Store, wanted: WantedActs, cursor: str | None, limit: int
) -> Page[AuditEntry]:
    if cursor is not None and not (
        cursor.isascii() and cursor.isdigit() and len(cursor) <= _LONGEST_CURSOR
    ):
        raise invalid_input("cursor", "give the `next` of an earlier page.")
    database = require_database(store, "the audit log")
    from stepwell_broker.audit.table import newest_entries

    before = past = None if cursor is None else int(cursor)
    found: list[tuple[int, AuditEntry]] = []
    while len(found) <= limit and (noted := read_noted(store, "newest", past)):
        found += [(one.seq, entry) for one in noted if wanted.matches(entry := one.entry)]
        past = noted[-1].seq
    found += newest_entries(database, store.settings.namespace, wanted, before, limit + 1)
    once = {entry.id: (seq, entry) for seq, entry in found}
    rows = sorted(once.values(), key=lambda row: row[0], reverse=True)
    following = str(rows[limit - 1][0]) if len(rows) > limit else None
    return Page([entry for _, entry in rows[:limit]], following)
