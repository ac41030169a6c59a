"""A process's inbox: one stream in Redis, which names each watched run that has moved on.

A watch is told once, by the script that adds to the run's stream. So a process blocks on one key,
however many runs it watches. One XREAD of all their streams would cost Redis a pass over every key
at each event, and a channel for each run would need the right to SUBSCRIBE.
"""

import secrets
import time
from collections.abc import Sequence
from typing import Literal, NamedTuple

from stepwell_broker.redis.outages import NotNow
from stepwell_broker.redis.scripts import Script
from stepwell_broker.redis.store import Store
from stepwell_broker.runs import events

LIFE_MS = 60_000

# Code of format 1 tells no watcher, and may still write to a run that is "older".
Verdict = Literal["ready", "watched", "older"]

_OPEN = Script("runs/following/open_inbox")
_WATCH = Script("runs/following/watch")


class Position(NamedTuple):
    """Where a reader stands: past event `after` of a run."""

    run_id: str
    after: int


class InboxLost(NotNow):
    """It has expired or overflowed, or is on another server. News may have been missed."""


class Inbox:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._key = store.keys.inbox(secrets.token_hex(8))
        self._read_through = 1
        self._renewed_at = time.monotonic()
        store.run(_OPEN, self._key, LIFE_MS)

    def watch(self, positions: Sequence[Position]) -> list[Verdict]:
        words: list[str | int] = []
        for run_id, after in positions:
            words += (run_id, "" if after == events.PAST_ALL_EVENTS else after)
        verdicts = self._store.run(_WATCH, self._key, *words)
        if verdicts is None:
            raise InboxLost
        return [verdict.decode() for verdict in verdicts]

    def take(self) -> list[str]:
        """Return the ids of the runs that have moved on, after waiting a while if none has."""
        if time.monotonic() - self._renewed_at > events.LONGEST_BLOCK / 2:
            self._renewed_at = time.monotonic()
            if not self._store.call("PEXPIRE", self._key, LIFE_MS):
                raise InboxLost
        command = events.read_command(self._key, self._read_through, events.LONGEST_BLOCK)
        reply = self._store.connections.send_blocking(command)
        entries = reply[0][1] if reply else []
        self._read_through += len(entries)
        if entries and entries[-1][0] != b"0-%d" % self._read_through:
            raise InboxLost
        return [run_id.decode() for _, (_, run_id) in entries]
