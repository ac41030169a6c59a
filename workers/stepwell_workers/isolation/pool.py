"""A worker's child processes: started when calls need them, and kept for the next."""

import logging
import os
import threading
import time
from collections import deque
from pathlib import Path

from stepwell_workers.isolation.process import ToolProcess
from stepwell_workers.user_code.spare_threads import on_a_thread

log = logging.getLogger(__name__)

_IDLE_LIFE = 300.0
# After a project would not load, no other process tries for this long.
_PAUSE_AFTER_A_FAILURE = 10.0


class Unloadable(Exception):
    """No child process can have the tool. The message says why."""


class ProcessPool:
    def __init__(self, root: Path, size: int) -> None:
        self._root, self._size = root, size
        # Each with the time since which it has been idle, the longest first.
        self._idle: deque[tuple[ToolProcess, float]] = deque()
        self._count = self._starting = self._waiting = 0
        self._problem, self._retry_at = "", 0.0
        self._changed = threading.Condition()
        self._is_trimming = False

    def acquire(self, tool: str, retry_for: float) -> ToolProcess | None:
        """Return a process that has `tool`, named as in `Loaded`, or None if none came free."""
        give_up_at = time.monotonic() + retry_for
        with self._changed:
            self._waiting += 1
            try:
                while (process := self._take_idle()) is None:
                    if time.monotonic() >= self._retry_at:
                        self._grow()
                    elif not self._count:
                        raise Unloadable(self._problem)
                    if (left := give_up_at - time.monotonic()) <= 0:
                        return None
                    self._changed.wait(left)
            finally:
                self._waiting -= 1
        if tool not in process.tools:
            self.release(process)
            raise Unloadable("the code on disk has no such tool, or has another version of it.")
        return process

    def release(self, process: ToolProcess) -> None:
        with self._changed:
            if process.is_alive:
                self._idle.append((process, time.monotonic()))
            else:
                self._discard(process)
            self._changed.notify()
            if not self._is_trimming:
                self._is_trimming = True
                threading.Thread(target=self._trim, name="stepwell-pool", daemon=True).start()

    def close(self) -> None:
        with self._changed:
            while self._idle:
                self._discard(self._idle.pop()[0])

    def _take_idle(self) -> ToolProcess | None:
        while self._idle:
            process, _ = self._idle.pop()
            if process.is_alive:
                return process
            self._discard(process)
        return None

    def _discard(self, process: ToolProcess) -> None:
        self._count -= 1
        process.close()

    def _grow(self) -> None:
        # A start takes a core for a while, in which a quick call may well free a process.
        if self._count < self._size and self._starting < min(self._waiting, os.cpu_count() or 1):
            self._count += 1
            self._starting += 1
            on_a_thread(self._start)

    def _start(self) -> None:
        process = None
        try:
            process = ToolProcess()
            problem = process.load(self._root)
        except OSError as error:
            problem = f"no process could be started ({error.strerror})."
        if problem:
            log.error("A process for isolated tools did not start: %s", problem)
            if process:
                process.close()
        with self._changed:
            self._starting -= 1
            if problem or process is None:
                self._count -= 1
                self._problem, self._retry_at = problem, time.monotonic() + _PAUSE_AFTER_A_FAILURE
            else:
                self.release(process)
            self._changed.notify_all()

    def _trim(self) -> None:
        while True:
            time.sleep(_IDLE_LIFE / 10)
            with self._changed:
                while self._idle and self._idle[0][1] < time.monotonic() - _IDLE_LIFE:
                    self._discard(self._idle.popleft()[0])
