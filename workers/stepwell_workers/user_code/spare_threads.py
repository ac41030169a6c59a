"""Threads that take one job at a time, and end when they have had none for a while."""

import threading
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any

from stepwell_workers.user_code.cores import on_every_core

_SPARE_THREAD_LIFE = 10.0

_spare_threads: list[SimpleQueue[Callable[[], None]]] = []


def on_a_thread(job: Callable[[], Any]) -> None:
    # Not an executor: its threads are joined at exit, which a hung tool would prevent.
    try:
        inbox = _spare_threads.pop()
    except IndexError:
        inbox = SimpleQueue()
        threading.Thread(target=_serve, args=(inbox,), name="stepwell-call", daemon=True).start()
    inbox.put(job)


def _serve(inbox: SimpleQueue[Callable[[], None]]) -> None:
    while True:
        try:
            job = inbox.get(timeout=_SPARE_THREAD_LIFE)
        except Empty:
            # If it is no longer listed, somebody has just taken this thread.
            with suppress(ValueError):
                _spare_threads.remove(inbox)
                return
            continue
        on_every_core(job)
        del job
        _spare_threads.append(inbox)
