"""A worker's signs of life: one from a thread, which needs the GIL, and one from the event loop."""

import asyncio
import os
import signal
import threading
import time
from functools import cache

from stepwell_workers.supervisor import scoreboard
from stepwell_workers.supervisor.stacks import write_stacks

INTERVAL = 0.25
# A longer gap between two beats is a stall.
STALL = 1.0


class Heartbeat:
    def __init__(self) -> None:
        # One value, so that no reader sees a stall both added up and still going on.
        self._last_and_total: tuple[float, float] | None = None

    def beat(self) -> float:
        self._last_and_total = (now := time.monotonic(), self.stalled_seconds())
        return now

    def stalled_for(self) -> float:
        """Return the length of the stall that is going on, or 0."""
        return _stall_since(self._last_and_total[0]) if self._last_and_total else 0

    def stalled_seconds(self) -> float:
        """Return the length of all stalls so far, with the one that is going on."""
        if self._last_and_total is None:
            return 0
        last, total = self._last_and_total
        return total + _stall_since(last)


def _stall_since(beat: float) -> float:
    gap = time.monotonic() - beat
    return gap if gap > STALL else 0


interpreter, event_loop = Heartbeat(), Heartbeat()


@cache
def start() -> None:
    scoreboard.current.heartbeat.set(interpreter.beat())
    threading.Thread(target=_beat, name="stepwell-heartbeat", daemon=True).start()


def beat_on(loop: asyncio.AbstractEventLoop) -> None:
    scoreboard.current.loop_heartbeat.set(event_loop.beat())
    loop.call_later(INTERVAL, beat_on, loop)


def _beat() -> None:
    board = scoreboard.current
    while True:
        time.sleep(INTERVAL)
        board.heartbeat.set(interpreter.beat())
        if thread := board.stacks_wanted.get():
            write_stacks(thread)
            board.stacks_wanted.set(0)
        # Only Linux's kernel ends a child with its parent.
        if board.supervisor_pid not in (None, os.getppid()):
            signal.raise_signal(signal.SIGKILL)
