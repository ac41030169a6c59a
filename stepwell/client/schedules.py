"""Runs that are submitted at set times."""

from collections.abc import Iterable
from functools import partial
from typing import Any, TypedDict, Unpack, get_args

from stepwell.client.inputs import validated
from stepwell.client.listings import Listing
from stepwell_broker.redis.store import Store
from stepwell_broker.registry.catalogue import Catalogue
from stepwell_broker.schedules import changes, records
from stepwell_broker.schedules.records import Overlap, Plan, Schedule
from stepwell_broker.schedules.timing import checked_timing
from stepwell_broker.submit.attachments import without_files
from stepwell_broker.submit.requests import check_label, check_option_names, checked_request
from stepwell_shared.definitions.agents import Agent
from stepwell_shared.definitions.limits import Limits
from stepwell_shared.errors import invalid_input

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
        """
        check_label("schedule", name)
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
        return self.get(name)

    def get(self, name: str) -> Schedule:
        """Return a schedule with its next times and last runs. Raise NOT_FOUND if there is none."""
        check_label("schedule", name)
        return records.get_schedule(self._store, name)

    def list(self) -> Listing[Schedule]:
        """Schedules by name."""
        return Listing(partial(records.list_schedules, self._store))

    def pause(self, name: str) -> Schedule:
        """Start no more runs until it is resumed. Those that are live go on."""
        check_label("schedule", name)
        changes.set_paused(self._replicated(), name, True)
        return self.get(name)

    def resume(self, name: str) -> Schedule:
        """Go on from its next tick. Those of the pause are not made up for."""
        check_label("schedule", name)
        changes.set_paused(self._replicated(), name, False)
        return self.get(name)

    def delete(self, name: str) -> bool:
        """Delete a schedule, and return whether there was one. Its live runs go on."""
        check_label("schedule", name)
        return changes.delete_schedule(self._replicated(), name)

    def _replicated(self) -> Store:
        self._store.require_replicas()
        return self._store.replicated()
