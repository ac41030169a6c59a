"""Celery's task events for steps. One task may do many steps, and Flower shows each by itself."""

import time
from collections import deque
from typing import NamedTuple

import msgspec
from msgspec import Struct

from stepwell_broker.leases.lease import Lease
from stepwell_broker.queue.records import flower_names

# While Redis is away nothing takes them, and the oldest are dropped.
_MOST_UNSENT = 30_000


class Sender(NamedTuple):
    """`clock` is the worker's logical one. Events that have the same are in order of time."""

    hostname: str
    utcoffset: int
    pid: int
    clock: int


class _Event(Struct, tag_field="type", gc=False):
    hostname: str
    utcoffset: int
    pid: int
    clock: int
    timestamp: float
    uuid: str


class _Received(_Event, tag="task-received"):
    name: str
    args: str
    root_id: str
    parent_id: str | None
    kwargs: str = "{}"
    retries: int = 0


class _Started(_Event, tag="task-started"):
    pass


class _Succeeded(_Event, tag="task-succeeded"):
    runtime: float
    result: str = "None"


class TaskEvents:
    """Notes nothing while it has no `sender`."""

    def __init__(self) -> None:
        self.sender: Sender | None = None
        self._unsent: deque[_Event] = deque(maxlen=_MOST_UNSENT)

    def started(self, lease: Lease) -> None:
        if sender := self.sender:
            parent, root, name = flower_names(lease.run, lease.step)
            common = (*sender, time.time(), lease.id)
            received = _Received(*common, name, f"({lease.id})", root, parent or None)
            self._unsent += received, _Started(*common)

    def succeeded(self, lease: Lease) -> None:
        if sender := self.sender:
            runtime = time.monotonic() - lease.claimed_at
            self._unsent.append(_Succeeded(*sender, time.time(), lease.id, runtime))

    def take(self) -> bytes | None:
        """Return those that are unsent, if any, as JSON."""
        events = [self._unsent.popleft() for _ in range(len(self._unsent))]
        return msgspec.json.encode(events) if events else None
