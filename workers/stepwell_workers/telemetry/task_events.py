"""Celery's task events for steps. One task may do many steps, and Flower shows each by itself."""

import time
from collections import deque
from typing import Any

from stepwell_broker.leases.lease import Lease
from stepwell_broker.queue.records import flower_names

# While Redis is away nothing takes them, and the oldest are dropped.
_MOST_UNSENT = 30_000

Event = dict[str, Any]


class TaskEvents:
    """Notes nothing until `is_wanted`. Whoever sends the events adds the worker's own fields."""

    def __init__(self) -> None:
        self.is_wanted = False
        self._unsent: deque[Event] = deque(maxlen=_MOST_UNSENT)

    def started(self, lease: Lease) -> None:
        if not self.is_wanted:
            return
        (parent, root, name), id, now = flower_names(lease.run, lease.step), lease.id, time.time()
        received = {
            "type": "task-received",
            "uuid": id,
            "timestamp": now,
            "name": name,
            "args": f"({id})",
            "kwargs": "{}",
            "root_id": root,
            "parent_id": parent or None,
            "retries": 0,
        }
        self._unsent += received, {"type": "task-started", "uuid": id, "timestamp": now}

    def succeeded(self, lease: Lease) -> None:
        if self.is_wanted:
            self._unsent.append(
                {
                    "type": "task-succeeded",
                    "uuid": lease.id,
                    "timestamp": time.time(),
                    "result": "None",
                    "runtime": time.monotonic() - lease.claimed_at,
                }
            )

    def take(self) -> list[Event]:
        return [self._unsent.popleft() for _ in range(len(self._unsent))]
