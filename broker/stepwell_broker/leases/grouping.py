"""Group commit: while one call of a script is under way, other threads' calls gather for the next.

So they share a round trip and a sync to disk, and a call that comes alone waits for nothing.
"""

import threading
import time
from collections import deque
from collections.abc import Sequence
from itertools import chain
from operator import length_hint
from typing import Any

from stepwell_broker.redis import Command
from stepwell_broker.redis.scripts import Script
from stepwell_broker.redis.store import Store

# Few enough that one script holds Redis for a few milliseconds.
MOST_REQUESTS, MOST_BYTES = 32, 256 * 1024


class _Request:
    def __init__(self, calls: Sequence[Command]) -> None:
        self.count, self.made_at = len(calls), time.monotonic()
        self.arguments = [*chain.from_iterable(calls)]
        # The length of what has one: a number counts as nothing.
        self.size = sum(map(length_hint, self.arguments))
        self.outcome: list[Any] | BaseException | None = None
        # Released when it has its outcome, or when it is its thread's turn to send.
        self.wait = threading.Lock()
        self.wait.acquire()


class GroupedScript:
    """A script that takes the arguments of any number of calls, and has a reply for each."""

    def __init__(self, store: Store, script: Script) -> None:
        self._store, self._script = store, script
        self._lock = threading.Lock()
        self._waiting: deque[_Request] = deque()
        self._is_sending = False

    def run(self, *calls: Command) -> list[Any]:
        """Return the replies. These calls go in one script, in this order."""
        request = _Request(calls)
        with self._lock:
            self._waiting.append(request)
            must_wait, self._is_sending = self._is_sending, True
        if must_wait:
            request.wait.acquire()
        if request.outcome is None:
            self._send(self._next_group())
        if isinstance(request.outcome, BaseException):
            raise request.outcome
        assert request.outcome is not None
        return request.outcome

    def _next_group(self) -> list[_Request]:
        with self._lock:
            group = [self._waiting.popleft()]
            size = group[0].size
            while self._waiting and len(group) < MOST_REQUESTS:
                if (size := size + self._waiting[0].size) > MOST_BYTES:
                    break
                group.append(self._waiting.popleft())
        return group

    def _send(self, group: list[_Request]) -> None:
        try:
            arguments = chain.from_iterable([one.arguments for one in group])
            # Waiting behind another group counts, or an outage's waits would add up.
            waited = time.monotonic() - group[-1].made_at
            retry_for = max(0, self._store.connections.retry_for - waited)
            replies, start = self._store.run(self._script, *arguments, retry_for=retry_for), 0
            for one in group:
                one.outcome, start = replies[start : start + one.count], start + one.count
        except BaseException as error:
            for one in group:
                one.outcome = error
        # The next sender is woken first, so that Redis works while this group's threads do.
        with self._lock:
            if self._waiting:
                self._waiting[0].wait.release()
            else:
                self._is_sending = False
        for one in group[1:]:
            one.wait.release()
