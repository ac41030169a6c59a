"""Any number of waits on two threads, each with one connection.

One thread *asks* about the waits that are due: it reads for those whose run has something, and has
the others watched. The other *listens* to the inbox, and makes due the waits of the runs named
there. After any trouble it opens a new inbox and makes every wait due, so no news is lost.

A wait is answered once, and nothing is kept for its reader until it waits again. So a slow reader
holds up no other, and its backlog stays in Redis.
"""

import copy
import os
import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from typing import NoReturn

from stepwell_broker.redis.connections import Connections, Outage
from stepwell_broker.redis.outages import OUTAGES
from stepwell_broker.redis.store import Store
from stepwell_broker.runs import events
from stepwell_broker.runs.events import Entries
from stepwell_broker.runs.following.inbox import Inbox, InboxLost, Position

WAITS_AT_ONCE = 250
ENTRIES_AT_ONCE = 100

# The reader calls it, so that each has values and errors of its own.
Answer = Callable[[], Entries]


@dataclass(eq=False, slots=True)
class Wait:
    """Both functions are called from the watcher's threads, and must not block."""

    position: Position
    deliver: Callable[[Answer], None]
    is_abandoned: Callable[[], bool] = lambda: False
    was_tried: bool = False
    is_overdue: bool = False
    is_on_an_older_run: bool = False


class Watcher:
    """Its threads and connections last only for as long as it has waits, and a few seconds more."""

    def __init__(self, store: Store) -> None:
        # It outlives any one client, so it has connections of its own.
        self.store = copy.copy(store)
        self.store.connections = Connections(store.url, retry_for=0)
        self._pid = os.getpid()
        self._changed = threading.Condition()
        self._waits: dict[str, set[Wait]] = {}
        self._due: dict[Wait, None] = {}
        self._inbox: Inbox | None = None
        self._running: set[str] = set()

    def add(self, wait: Wait) -> None:
        with self._changed:
            for name, work in (("listener", self._listen), ("asker", self._ask)):
                if name not in self._running:
                    threading.Thread(target=work, name=f"stepwell-{name}", daemon=True).start()
                    self._running.add(name)
            self._waits.setdefault(wait.position.run_id, set()).add(wait)
            self._make_due([wait])

    def expire(self, wait: Wait) -> None:
        """Answer it with nothing, but not before Redis was tried: the run may have ended."""
        with self._changed:
            wait.is_overdue = True
            if wait.was_tried:
                self._answer(wait, _nothing)

    def remove(self, wait: Wait) -> bool:
        """Return whether it was still waiting."""
        if self._pid != os.getpid():
            # A forked child has copies of its parent's tasks, and of a lock that may be held.
            return False
        with self._changed:
            if not self._has(wait):
                return False
            others = self._waits[wait.position.run_id]
            others.remove(wait)
            if not others:
                del self._waits[wait.position.run_id]
            self._due.pop(wait, None)
            return True

    def _listen(self) -> None:
        tidied_at = time.monotonic()
        while self._is_needed():
            try:
                moved = (self._inbox or self._open_inbox()).take()
            except Exception as error:
                with self._changed:
                    self._inbox = None
                self._ride_out(error)
            else:
                with self._changed:
                    self._make_due(wait for one in moved for wait in self._waits.get(one, ()))
            if time.monotonic() - tidied_at >= events.LONGEST_BLOCK:
                tidied_at = time.monotonic()
                self._tidy()

    def _is_needed(self) -> bool:
        with self._changed:
            if not self._waits:
                self._inbox = None
                self._running.remove("listener")
                self._changed.notify()
                self.store.connections.close()
            return bool(self._waits)

    def _open_inbox(self) -> Inbox:
        inbox = Inbox(self.store)
        with self._changed:
            self._inbox = inbox
            self._make_due(self._all())
        return inbox

    def _tidy(self) -> None:
        with self._changed:
            for wait in self._all():
                if wait.is_abandoned():
                    self.remove(wait)
                elif wait.is_on_an_older_run:
                    self._make_due([wait])

    def _ask(self) -> None:
        while True:
            with self._changed:
                while not (self._due and (inbox := self._inbox)):
                    if "listener" not in self._running:
                        self._running.remove("asker")
                        self.store.connections.close()
                        return
                    self._changed.wait()
                # Before Redis is asked, so that news which comes meanwhile makes them due again.
                waits = list(islice(self._due, WAITS_AT_ONCE))
                for wait in waits:
                    del self._due[wait]
            try:
                self._ask_about(inbox, waits)
            except Exception as error:
                with self._changed:
                    self._make_due(wait for wait in waits if self._has(wait))
                self._ride_out(error)

    def _ask_about(self, inbox: Inbox, waits: list[Wait]) -> None:
        positions = list({wait.position for wait in waits})
        verdicts = dict(zip(positions, inbox.watch(positions), strict=True))
        answers = self._read([one for one in positions if verdicts[one] == "ready"])
        with self._changed:
            for wait in waits:
                if answer := answers.get(wait.position):
                    self._answer(wait, answer)
                else:
                    wait.is_on_an_older_run = verdicts[wait.position] == "older"
                    self._note_a_try(wait)

    def _read(self, positions: list[Position]) -> dict[Position, Answer]:
        looks = (events.look(self.store, *position, ENTRIES_AT_ONCE) for position in positions)
        replies = self.store.replicated(retry_for=0).pipeline([*chain.from_iterable(looks)])
        return {
            position: partial(events.found, position.run_id, reply, exists)
            for position, reply, exists in zip(positions, replies[::2], replies[1::2], strict=True)
        }

    def _ride_out(self, error: Exception) -> None:
        """An outage is a wait. Any other error goes to the readers."""
        connections = self.store.connections
        if isinstance(error, OUTAGES) and not isinstance(error, InboxLost):
            error = connections.explain(error)
        connections.close()
        with self._changed:
            for wait in self._all():
                if isinstance(error, Outage | InboxLost):
                    self._note_a_try(wait)
                else:
                    self._answer(wait, partial(_fail, error))
        time.sleep(events.PAUSE_IN_AN_OUTAGE)

    # The rest are called with the lock held.

    def _all(self) -> list[Wait]:
        return [wait for waits in self._waits.values() for wait in waits]

    def _has(self, wait: Wait) -> bool:
        return wait in self._waits.get(wait.position.run_id, ())

    def _make_due(self, waits: Iterable[Wait]) -> None:
        self._due.update(dict.fromkeys(waits))
        if self._due:
            self._changed.notify()

    def _note_a_try(self, wait: Wait) -> None:
        wait.was_tried = True
        if wait.is_overdue:
            self._answer(wait, _nothing)

    def _answer(self, wait: Wait, answer: Answer) -> None:
        if self.remove(wait):
            wait.deliver(answer)


def _nothing() -> Entries:
    return [], None


def _fail(error: Exception) -> NoReturn:
    raise copy.copy(error)
