"""The events of a run and its descendants, in an order that reads well."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from stepwell_broker.redis.store import Store
from stepwell_broker.runs import events
from stepwell_shared.records.outcomes import Event, Outcome

CHILDREN_AT_ONCE = 50


class TreeEvents:
    """A reader's place in one run's events, and in those of its unfinished children."""

    def __init__(self, store: Store, run_id: str, after: int = 0, depth: int = 0) -> None:
        self.run_id = run_id
        self.depth = depth
        self.outcome: Outcome[Any] | None = None
        self._store = store
        self._after = after
        self._children: dict[str, TreeEvents] = {}

    def read(self, wait: float) -> Iterator[tuple["TreeEvents", Event]]:
        """Yield all that is new, after waiting up to `wait` seconds for this run's own."""
        while self.outcome is None:
            happened, self.outcome = events.read(self._store, self.run_id, self._after, wait)
            if not happened:
                break
            wait = 0
            for event in happened:
                self._after = event.number
                yield from self._with_children(event)
        # A workflow may have thousands, so they take turns.
        for run_id in [*islice(self._children, CHILDREN_AT_ONCE)]:
            child = self._children[run_id] = self._children.pop(run_id)
            yield from child.read(0)

    def _with_children(self, event: Event) -> Iterator[tuple["TreeEvents", Event]]:
        other = event.data.get("run_id", self.run_id)
        if event.type == "delegate.started":
            self._children[other] = TreeEvents(self._store, other, depth=self.depth + 1)
        elif event.type == "delegate.completed":
            child = self._children.pop(other, None)
            yield from child.read(0) if child else ()
        elif other != self.run_id:
            # The root's copy of a descendant's approval, which is told where it happened.
            yield from self._children[other].read(0) if other in self._children else ()
            return
        yield self, event
