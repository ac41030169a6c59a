"""What finished runs have cost, from the history."""

from collections.abc import Iterable, Mapping
from datetime import date, datetime

from stepwell.client.filters import check_filters, checked_span
from stepwell_broker.history.state import database_for
from stepwell_broker.redis.store import Store
from stepwell_broker.submit.arguments import (
    checked_labels,
    checked_tags,
    checked_tenant,
)
from stepwell_shared.errors import invalid_input, suggest
from stepwell_shared.records.costs import GROUPS, MOST_GROUPS, TAG, CostQuestion, CostRow


class Costs:
    """Reports of spending. They need `history_url`."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def report(
        self,
        by: Iterable[str] = (),
        *,
        since: datetime | date | None = None,
        until: datetime | date | None = None,
        tenant: str | None = None,
        agent: str | None = None,
        user_id: str | None = None,
        batch: str | None = None,
        model: str | None = None,
        tool: str | None = None,
        tags: Mapping[str, str] | None = None,
    ) -> list[CostRow]:
        """Add up what the runs of finished trees spent, in a row for each group, sorted by `by`.

        Args:
            by: Any of "tenant", "model", "day", "agent", "user", "tool", "batch" and "tag:NAME".
                With none, one row has the total.
            since: Only the runs that ended then or later. A date is its start, in UTC.
            until: Only the runs that ended before then.
            tenant: Only this tenant's runs. None is the runs of all.
            agent: Only the runs of the agent with this name, without their children's.
            user_id: Only the runs for this user.
            batch: Only the runs in a batch with this name, and their descendants.
            model: Only the calls to this model, named as in the report.
            tool: Only the calls to this tool.
            tags: Only the runs that have all of these.
        """
        given = {"agent": agent, "user_id": user_id, "batch": batch, "model": model, "tool": tool}
        given["tenant"] = checked_tenant(tenant)
        labels = {name: value for name, value in given.items() if value is not None}
        check_filters(**labels)
        asked = CostQuestion(_groups(by), labels, checked_tags(tags), *checked_span(since, until))
        # With no history_url it says what to set, before SQLAlchemy is imported.
        database_for(self._store.settings, "a report of costs")
        from stepwell_broker.history.asking.costs import report_costs

        return report_costs(self._store, asked)


def _groups(by: Iterable[str]) -> tuple[str, ...]:
    groups = checked_labels("by", by, MOST_GROUPS)
    for name in groups:
        if name in ("tag", "tags", TAG):
            raise invalid_input("by", f"name the tag, as in '{TAG}plan'.")
        if name not in GROUPS and not name.startswith(TAG):
            cure = suggest(name, GROUPS) or f" Give any of {', '.join(GROUPS)} and {TAG}NAME."
            raise invalid_input("by", f"{name!r:.80} is no group.{cure}")
    return groups
