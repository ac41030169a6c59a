"""Who did what, and when."""

from contextlib import AbstractContextManager
from datetime import UTC, date, datetime, time
from functools import partial

from stepwell.client.filters import check_filters, checked_span
from stepwell.client.listings import Listing
from stepwell_broker.audit.acts import ACTIONS, KINDS, AuditAction, acting_as
from stepwell_broker.audit.entries import AuditEntry, WantedActs
from stepwell_broker.audit.listing import list_entries
from stepwell_broker.history.state import require_history_url
from stepwell_broker.redis.store import Store
from stepwell_broker.submit.arguments import check_label, checked_tenant
from stepwell_shared.errors import invalid_input, suggest


class Audit:
    """Every decision, cancel, resume and erasure, and each change of budget, tenant or schedule."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def list(
        self,
        action: str | None = None,
        *,
        actor: str | None = None,
        run_id: str | None = None,
        tool: str | None = None,
        subject: str | None = None,
        user_id: str | None = None,
        tenant: str | None = None,
        since: date | None = None,
        until: date | None = None,
    ) -> Listing[AuditEntry]:
        """The audit log, newest first. It needs `history_url`.

        Args:
            action: Only this one, such as "decision.approve", or all of a kind, such as "decision".
            actor: Only what was done under this name.
            run_id: Only what was done to this run or, if it is a root, to any of its tree.
            tool: Only the decisions on this tool's calls.
            subject: Only what was done to the approval, budget, schedule or tenant of this name.
            user_id: Only what was done to this user's runs and schedules.
            tenant: Only what was done to this tenant and its things. None is all, and none's.
            since: Only from then on: a time with a zone, or a day in UTC.
            until: Only before then.
        """
        check_filters(
            actor=actor, run_id=run_id, tool=tool, subject=subject, action=action, user_id=user_id
        )
        checked_span(since, until)
        wanted = WantedActs(
            actions=None if action is None else _actions_named(action),
            actor=actor,
            run_id=run_id,
            tool=tool,
            subject=subject,
            user_id=user_id,
            tenant=checked_tenant(tenant),
            since=_time(since),
            until=_time(until),
        )
        require_history_url(self._store.settings, "the audit log")
        return Listing(partial(list_entries, self._store, wanted))

    def acting_as(self, actor: str) -> AbstractContextManager[None]:
        """Have the log name `actor` for what this thread or task does in a `with` block.

        Outside one it names the login of the process. Decisions and erasures name their own actor.
        """
        check_label("actor", actor)
        return acting_as(actor)


def _time(given: date | None) -> datetime | None:
    if given is None or isinstance(given, datetime):
        return given
    return datetime.combine(given, time(), UTC)


def _actions_named(name: str) -> tuple[AuditAction, ...]:
    if found := tuple(one for one in ACTIONS if name in (one, one.partition(".")[0])):
        return found
    known = (*KINDS, *ACTIONS)
    raise invalid_input("action", f"{name!r:.80} is not one.{suggest(name[:80], known)}")
