"""Keeps a worker's own threads together on one core, and moves them if that core gets crowded.

Only one of them runs at a time anyway, and passing the GIL between cores doubles the CPU that a
step takes. Users' code is left free to use every core, as are the processes that it starts.
"""

import os
import random
import sys
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress

import psutil

_INTERVAL = 0.5
# The share of a core that a move must gain.
_WORTH_MOVING = 0.15

_allowed: set[int] = set()
_core = 0


def keep_to_one_core() -> None:
    """Pin this thread, and so the threads that it starts from now on. Only Linux can."""
    global _core
    if sys.platform == "linux" and os.sched_getscheduler(0) == os.SCHED_OTHER:
        # Otherwise a thread that is woken takes the core from its waker, which has the GIL.
        with suppress(OSError):
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    if sys.platform == "linux" and len(allowed := os.sched_getaffinity(0)) > 1:
        _allowed.update(allowed)
        _core = random.choice(sorted(allowed))
        with suppress(OSError):
            os.sched_setaffinity(0, {_core})
            threading.Thread(target=_watch, name="stepwell-core", daemon=True).start()


def on_every_core(job: Callable[[], object]) -> None:
    """Unpin this thread for a job. Pinned again, it is woken on the core that holds the GIL."""
    _confine(_allowed)
    try:
        job()
    finally:
        _confine({_core})


def _confine(cores: set[int]) -> None:
    if sys.platform == "linux" and _allowed:
        with suppress(OSError):
            os.sched_setaffinity(0, cores)


def roomier_core(idle: Mapping[int, float], core: int, used: float) -> int:
    """Return the core to be on, from each one's idle share and the share that we used of ours."""
    best = max(idle, key=idle.__getitem__, default=core)
    return best if idle.get(best, 0) > idle.get(core, 0) + used + _WORTH_MOVING else core


def _watch() -> None:
    global _core
    psutil.cpu_percent(percpu=True)
    while True:
        before = time.process_time()
        time.sleep(_INTERVAL)
        busy = enumerate(psutil.cpu_percent(percpu=True))
        idle = {one: 1 - percent / 100 for one, percent in busy if one in _allowed}
        better = roomier_core(idle, _core, (time.process_time() - before) / _INTERVAL)
        # By a coin toss, or two workers on one core would move together for ever.
        if better != _core and random.random() < 0.5:
            old, _core = _core, better
            _move(old, better)


def _move(old: int, new: int) -> None:
    if sys.platform == "linux":
        for thread in threading.enumerate():
            with suppress(OSError):
                if thread.native_id and os.sched_getaffinity(thread.native_id) == {old}:
                    os.sched_setaffinity(thread.native_id, {new})
