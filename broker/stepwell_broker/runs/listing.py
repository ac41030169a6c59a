"""Lists of runs, newest first: those in Redis and those in the history, merged by their places.

Redis is read first. A run is in SQL before it leaves there, so one that moves is never missed.
"""

from stepwell_broker.history.moved import moved_runs
from stepwell_broker.history.wanted import WantedRuns
from stepwell_broker.redis.pages import Page, check_cursor, read_index
from stepwell_broker.redis.store import Store
from stepwell_broker.runs.labels import Labels, read_labelled
from stepwell_broker.runs.reports import RunSummary, summarize
from stepwell_shared.records.outcomes import FINAL_STATUSES, STATUSES


def list_runs(store: Store, wanted: WantedRuns, cursor: str | None, limit: int) -> Page[RunSummary]:
    check_cursor(cursor)
    page = _in_redis(store, wanted, cursor, limit)
    if store.settings.history_url and wanted.status in (None, *FINAL_STATUSES):
        page = _with_the_moved(store, wanted, page, cursor, limit)
    # An index may have changed since it was read, and SQL learns of a resume a moment later.
    found = [
        run
        for run in summarize(store, page.items)
        if wanted.status in (None, run.status) and not (wanted.batch and run.resumed_as)
    ]
    return Page(found, page.next)


def _in_redis(store: Store, wanted: WantedRuns, cursor: str | None, limit: int) -> Page[str]:
    keys, agent, tenant = store.keys, wanted.agent, wanted.tenant
    statuses = [wanted.status] if wanted.status else STATUSES
    labels: Labels = {"user": wanted.user_id, "batch": wanted.batch, "fork": wanted.forked_from}
    among = [[keys.tenant_runs(keys.tenant(tenant), one) for one in statuses]] if tenant else []
    is_labelled = any(labels.values())
    if agent or (not among and (wanted.status or not is_labelled)):
        among.append([keys.runs(one, agent) for one in statuses])
    if is_labelled or len(among) > 1:
        return read_labelled(store, labels, among, cursor, limit, tenant)
    return read_index(store, among[0], "newest", cursor, limit)


def _with_the_moved(
    store: Store, wanted: WantedRuns, page: Page[str], cursor: str | None, limit: int
) -> Page[str]:
    places = store.pipeline([("HGET", store.keys.run(one), "seq") for one in page.items])
    if not (moved := moved_runs(store)):
        return page
    rows = {(int(seq), one) for seq, one in zip(places, page.items, strict=True) if seq}
    rows.update(moved.newest(wanted, int(cursor) if cursor else None, limit + 1))
    # What Redis has beyond its page is not known yet.
    known = sorted((row for row in rows if row[0] >= int(page.next or 0)), reverse=True)
    onwards = str(known[limit - 1][0]) if len(known) > limit else page.next
    return Page([run_id for _, run_id in known[:limit]], onwards)
