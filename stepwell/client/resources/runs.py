"""Listing and searching runs."""

from collections.abc import Mapping
from datetime import date, datetime
from functools import partial

from stepwell.client.filters import check_error_code, check_filters, checked_span, checked_words
from stepwell.client.listings import Listing
from stepwell_broker.history.wanted import WantedRuns
from stepwell_broker.redis.indexes.pages import Page
from stepwell_broker.redis.store import Store
from stepwell_broker.runs.lists.listing import list_runs
from stepwell_broker.runs.reports.runs import RunSummary
from stepwell_broker.submit.arguments import (
    check_agent_name,
    checked_tags,
    checked_tenant,
)
from stepwell_shared.errors import invalid_input, suggest
from stepwell_shared.records.outcomes import FINAL_STATUSES, STATUSES, Status


class Runs:
    """The runs that are still kept, whoever submitted them."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def list(
        self,
        agent: str | None = None,
        status: Status | None = None,
        *,
        user_id: str | None = None,
        batch: str | None = None,
        tenant: str | None = None,
        session_id: str | None = None,
        tags: Mapping[str, str] | None = None,
        error_code: str | None = None,
        since: datetime | date | None = None,
        until: datetime | date | None = None,
        text: str | None = None,
    ) -> Listing[RunSummary]:
        """Runs, children included, newest first.

        Args:
            agent: Only the runs of the agent with this name.
            status: Only the runs that have this status now.
            user_id: Only the runs that were submitted for this user, and their descendants.
            batch: Only the runs that this batch counts: no children, and none that was resumed.
            tenant: Only this tenant's runs, and whose `batch` is meant. None is the runs of all.
            session_id: Only the turns of the sessions with this id.
            tags: Only the runs that have all of these.
            error_code: Only the runs that ended with this error.
            since: Only the runs that were created then or later. A date is its start, in UTC.
            until: Only the runs that were created before then.
            text: Only the runs of finished trees that have each of these words in their input or
                output, in any case. It needs `history_url`.
        """
        if agent is not None:
            check_agent_name(agent)
        if status is not None and status not in STATUSES:
            problem = f"{status!r:.80} is not one.{suggest(str(status)[:80], STATUSES)}"
            raise invalid_input("status", problem)
        check_filters(user_id=user_id, batch=batch, session_id=session_id)
        check_error_code(error_code)
        start, end = checked_span(since, until)
        wanted = WantedRuns(
            agent=agent,
            status=status,
            tenant=checked_tenant(tenant),
            user_id=user_id,
            batch=batch,
            session_id=session_id,
            tags=checked_tags(tags),
            error_code=error_code,
            since=start,
            until=end,
            words=checked_words(text),
        )
        return Listing(partial(self._page, wanted))

    def _page(self, wanted: WantedRuns, cursor: str | None, limit: int) -> Page[RunSummary]:
        return self._store.read_replicated(
            lambda store: list_runs(store, wanted, cursor, limit),
            lambda page: any(run.status in FINAL_STATUSES for run in page.items),
        )
