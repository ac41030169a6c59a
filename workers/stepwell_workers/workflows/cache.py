"""The suspended workflows that a worker keeps. Losing one costs a replay, and nothing else."""

import threading
from typing import Any, NamedTuple

from stepwell_shared.definitions.agents import Agent
from stepwell_workers.workflows.replay import Replay
from stepwell_workers.workflows.running import discard

MOST_WORKFLOWS = 1000
MOST_BYTES = 64 * 1024 * 1024


class Suspended(NamedTuple):
    """`size` is that of the history so far, and `last_entry` shows whether that still stands."""

    workflow: Agent[Any, Any]
    replay: Replay
    size: int
    last_entry: bytes


class WorkflowCache:
    def __init__(self) -> None:
        self._by_run: dict[str, Suspended] = {}
        self._size = 0
        self._lock = threading.Lock()

    def take(self, run_id: str) -> Suspended | None:
        """It is gone from the cache until it is put back, so no two steps can share it."""
        with self._lock:
            return self._pop(run_id)

    def put(self, run_id: str, suspended: Suspended) -> None:
        with self._lock:
            evicted = [self._pop(run_id)]
            while self._by_run and (
                len(self._by_run) >= MOST_WORKFLOWS or self._size + suspended.size > MOST_BYTES
            ):
                evicted.append(self._pop(next(iter(self._by_run))))
            self._by_run[run_id] = suspended
            self._size += suspended.size
        for one in filter(None, evicted):
            discard(one.workflow, one.replay)

    def forget(self, run_id: str) -> None:
        if suspended := self.take(run_id):
            discard(suspended.workflow, suspended.replay)

    def _pop(self, run_id: str) -> Suspended | None:
        if suspended := self._by_run.pop(run_id, None):
            self._size -= suspended.size
        return suspended
