"""Lists of runs, newest first: those in Redis and those in the history, merged by their places.

Redis is read first. A run is in SQL before it leaves there, so one that moves is never missed.
"""

from stepwell_broker.history.moved import require_moved_runs
from stepwell_broker.history.state import database_for
from stepwell_broker.history.wanted import WantedRuns
from stepwell_broker.redis.formats import check_format
from stepwell_broker.redis.indexes.pages import Page, check_cursor, page_of, read_index
from stepwell_broker.redis.indexes.searches import MOST_LOOKED_AT
from stepwell_broker.redis.scripts import Script
from stepwell_broker.redis.store import Store
from stepwell_broker.runs.lists.labels import read_labelled, tag_labels
from stepwell_broker.runs.records import decode_run
from stepwell_broker.runs.reports.runs import RunSummary, summarize
from stepwell_shared.records.outcomes import FINAL_STATUSES, STATUSES

_CREATED_FROM = Script("runs/lists/created_from")
_SIFTED_AT_ONCE = 200


def list_runs(store: Store, wanted: WantedRuns, cursor: str | None, limit: int) -> Page[RunSummary]:
    check_cursor(cursor)
    if wanted.words:
        page = _searched(store, wanted, cursor, limit)
    else:
        is_sifted = wanted.error_code or wanted.since is not None or wanted.until is not None
        page = (_sifted if is_sifted else _indexed)(store, wanted, cursor, limit)
        if store.settings.history_url and wanted.status in (None, *FINAL_STATUSES):
            page = _with_the_moved(store, wanted, page, cursor, limit)
    # An index may have changed since it was read, and SQL learns of a resume a moment later.
    found = [
        run
        for run in summarize(store, page.items)
        if wanted.status in (None, run.status) and not (wanted.batch and run.resumed_as)
    ]
    return Page(found, page.next)


def _indexed(store: Store, wanted: WantedRuns, cursor: str | None, limit: int) -> Page[str]:
    """Return the runs in Redis that match in all that has an index there."""
    keys, agent, tenant = store.keys, wanted.agent, wanted.tenant
    statuses = [wanted.status] if wanted.status else [*STATUSES]
    if wanted.error_code and not wanted.status:
        statuses = sorted(FINAL_STATUSES - {"succeeded"})
    labels = {"user": wanted.user_id, "batch": wanted.batch, "fork": wanted.forked_from}
    labels |= {"session": wanted.session_id, **tag_labels(wanted.tags)}
    among = [[keys.runs_of(tenant, one) for one in statuses]] if tenant else []
    is_labelled = any(labels.values())
    if agent or (not among and (len(statuses) < len(STATUSES) or not is_labelled)):
        among.append([keys.runs(one, agent) for one in statuses])
    if is_labelled or len(among) > 1:
        return read_labelled(store, labels, among, cursor, limit, tenant)
    return read_index(store, among[0], "newest", cursor, limit)


def _sifted(store: Store, wanted: WantedRuns, cursor: str | None, limit: int) -> Page[str]:
    """A page looks at a bounded number of runs. If too few of them match, it is short."""
    keys, found = store.keys, list[str]()
    if wanted.until is not None and (
        too_new := store.run(_CREATED_FROM, wanted.until, *map(keys.runs, STATUSES))
    ):
        cursor = str(min(too_new, int(cursor or too_new)))
    fields = ("v", "seq", "created", "state" if wanted.error_code else "")
    for _ in range(MOST_LOOKED_AT // _SIFTED_AT_ONCE):
        page = _indexed(store, wanted, cursor, _SIFTED_AT_ONCE)
        rows = store.pipeline([("HMGET", keys.run(one), *fields) for one in page.items])
        for run_id, (format, seq, created, state) in zip(page.items, rows, strict=True):
            if format is None or (wanted.until is not None and int(created) >= wanted.until):
                continue
            if int(created) < (wanted.since or 0):
                return Page(found)
            check_format(format, "a run in this list")
            if not wanted.error_code or _error_code(state) == wanted.error_code:
                if len(found) == limit:
                    return Page(found, str(int(seq) + 1))
                found.append(run_id)
        if (cursor := page.next) is None:
            break
    return Page(found, cursor)


def _error_code(state: bytes) -> str | None:
    run = decode_run(state)
    return run.ending.error.code if run.ended and run.ending and run.ending.error else None


def _searched(store: Store, wanted: WantedRuns, cursor: str | None, limit: int) -> Page[str]:
    # With no history_url it says what to set, before SQLAlchemy is imported.
    database_for(store.settings, "a search by text")
    from stepwell_broker.history.asking.search import search_runs

    return page_of(search_runs(store, wanted, int(cursor) if cursor else None, limit + 1), limit)


def _with_the_moved(
    store: Store, wanted: WantedRuns, page: Page[str], cursor: str | None, limit: int
) -> Page[str]:
    places = store.pipeline([("HGET", store.keys.run(one), "seq") for one in page.items])
    if not (moved := require_moved_runs(store, "a list")):
        return page
    rows = {(int(seq), one) for seq, one in zip(places, page.items, strict=True) if seq}
    rows.update(moved.newest(wanted, int(cursor) if cursor else None, limit + 1))
    # What Redis has beyond its page is not known yet.
    known = sorted((row for row in rows if row[0] >= int(page.next or 0)), reverse=True)
    return page_of(known, limit, page.next)
