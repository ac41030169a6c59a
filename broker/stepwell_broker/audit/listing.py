"""Reading the log. Redis is asked first: an act is in SQL before it leaves there."""

from stepwell_broker.audit.entries import AuditEntry, WantedActs, read_noted
from stepwell_broker.history.state import require_database
from stepwell_broker.redis.indexes.pages import Page, check_cursor, page_of
from stepwell_broker.redis.store import Store

# A cursor is a time in microseconds.
_LONGEST_CURSOR = 16


def list_entries(
    store: Store, wanted: WantedActs, cursor: str | None, limit: int
) -> Page[AuditEntry]:
    check_cursor(cursor, _LONGEST_CURSOR)
    database = require_database(store, "the audit log")
    from stepwell_broker.audit.table import newest_entries

    before = past = None if cursor is None else int(cursor)
    found: list[tuple[int, AuditEntry]] = []
    while len(found) <= limit and (noted := read_noted(store, "newest", past)):
        found += [(one.seq, entry) for one in noted if wanted.matches(entry := one.entry)]
        past = noted[-1].seq
    found += newest_entries(database, store.settings.namespace, wanted, before, limit + 1)
    once = {entry.id: (seq, entry) for seq, entry in found}
    return page_of(sorted(once.values(), key=lambda row: row[0], reverse=True), limit)
