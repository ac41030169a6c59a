"""Runs that are submitted at set times."""

from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any, TypedDict, Unpack, get_args

from stepwell.client.inputs import validated
from stepwell.client.listings import Listing
from stepwell_broker.redis.store import Store
from stepwell_broker.registry.catalogue import Catalogue
from stepwell_broker.schedules import changes, records
from stepwell_broker.schedules.records import Overlap, Plan, Schedule
from stepwell_broker.schedules.timing import checked_timing
from stepwell_broker.submit.arguments import check_indexed_name, check_option_names, checked_tenant
from stepwell_broker.submit.attachments import without_files
from stepwell_broker.submit.requests import checked_request
from stepwell_shared.definitions.agents import Agent
from stepwell_shared.definitions.limits import Limits
from stepwell_shared.errors import invalid_input
from stepwell_shared.records.labels import Priority

_NOT_FOR_A_SCHEDULE = {
    "headers": "a schedule would keep them for ever. Have the tool fetch its own secret.",
    "idempotency_key": "every tick would find the first run. A tick already gives exactly one.",
    "start_at": "a schedule's runs start at its ticks. For one run, use submit(start_at=).",
}


class ScheduleOptions(TypedDict, total=False):
    """What may be set on each run of a schedule."""

    session_id: str | None
    user_id: str | None
    budgets: Iterable[str]
    limits: Limits | None
    permissions: Iterable[str] | None
    tenant: str | None
    tags: Mapping[str, str] | None
    priority: Priority


class Schedules:
    """Runs that are submitted at set times. Any live worker or dispatcher fires them."""

    def __init__(self, store: Store, catalogue: Catalogue) -> None:
        self._store = store
        self._catalogue = catalogue

    def set(
        self,
        name: str,
        agent: Agent[Any, Any] | str,
        input: object,
        *,
        cron: str | None = None,
        every: float | None = None,
        timezone: str = "UTC",
        overlap: Overlap = "skip",
        **options: Unpack[ScheduleOptions],
    ) -> Schedule:
        """Create or replace a schedule. It stays paused, and with the same timing keeps its tick.

        Args:
            cron: When it ticks, such as "30 9 * * mon-fri". Give this or `every`.
            every: Seconds between ticks, and until the first.
            timezone: The zone in which `cron` is read, such as "Europe/Paris".
            overlap: What a tick does while an earlier run is live: "skip" starts none, "queue"
                starts one after it, and "allow" starts one at once.
            session_id: Makes each run a turn of this session.
            user_id: Reaches tools and delegates, and owns the session under user scope.
            budgets: Names of the budgets that each run and its descendants spend from.
            limits: Limits for each run and its descendants. The lowest of those set wins.
            permissions: Narrows each run and its descendants to these. None narrows nothing.
            tenant: Whose the schedule and its runs are. Another may have one of the same name.
            tags: Up to 20 names with their text, which each run and its descendants carry.
            priority: "high", "normal" or "low": which of its tenant's waiting work starts first.
        """
        check_indexed_name("schedule", name)
        for option in options.keys() & _NOT_FOR_A_SCHEDULE.keys():
            raise invalid_input(option, _NOT_FOR_A_SCHEDULE[option])
        known = ("cron", "every", "timezone", "overlap", *ScheduleOptions.__annotations__)
        check_option_names("schedules.set", options, known)
        if overlap not in get_args(Overlap):
            raise invalid_input("overlap", 'give "skip", "queue" or "allow".')
        timing = checked_timing(cron, every, timezone, self._store.read_clock())
        inputs: Iterable[tuple[str, object]] = [("input", input)]
        if isinstance(agent, Agent):
            inputs, agent = validated(agent, inputs), agent.name
        with without_files("a schedule's input"):
            spec, (stored,), _ = checked_request(self._catalogue, agent, inputs, **options)
        changes.set_schedule(self._replicated(), name, Plan(spec, overlap), stored, timing)
        return self.get(name, tenant=spec.tenant)

    def get(self, name: str, *, tenant: str | None = None) -> Schedule:
        """Return a schedule with its next times and last runs. Raise NOT_FOUND if there is none.

        Args:
            tenant: Whose schedule it is.
        """
        check_indexed_name("schedule", name)
        return records.get_schedule(self._store, name, checked_tenant(tenant))

    def list(self, *, tenant: str | None = None) -> Listing[Schedule]:
        """Schedules by name.

        Args:
            tenant: Only this tenant's. None is those of all, and of none.
        """
        tenant = checked_tenant(tenant)
        return Listing(partial(records.list_schedules, self._store, tenant=tenant))

    def pause(self, name: str, *, tenant: str | None = None) -> Schedule:
        """Start no more runs until it is resumed. Those that are live go on.

        Args:
            tenant: Whose schedule it is.
        """
        check_indexed_name("schedule", name)
        changes.set_paused(self._replicated(), name, True, checked_tenant(tenant))
        return self.get(name, tenant=tenant)

    def resume(self, name: str, *, tenant: str | None = None) -> Schedule:
        """Go on from its next tick. Those of the pause are not made up for.

        Args:
            tenant: Whose schedule it is.
        """
        check_indexed_name("schedule", name)
        changes.set_paused(self._replicated(), name, False, checked_tenant(tenant))
        return self.get(name, tenant=tenant)

    def delete(self, name: str, *, tenant: str | None = None) -> bool:
        """Delete a schedule, and return whether there was one. Its live runs go on.

        Args:
            tenant: Whose schedule it is.
        """
        check_indexed_name("schedule", name)
        return changes.delete_schedule(self._replicated(), name, checked_tenant(tenant))

    def _replicated(self) -> Store:
        self._store.require_replicas()
        return self._store.replicated()
