"""Calls to users' functions, which may be sync or async and may never return.

A step waits for one with a timeout, so the function runs elsewhere: on a spare thread, or on the
process's one event loop. Python can't end a thread, so an overdue sync function runs on unheeded.
"""

import asyncio
import inspect
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import suppress
from contextvars import copy_context
from functools import cache
from queue import Empty, SimpleQueue
from typing import Any

from stepwell_shared.cancellation import Cancellation
from stepwell_workers.user_code.cores import on_every_core

_SPARE_THREAD_LIFE = 10.0

_spare_threads: list[SimpleQueue[Callable[[], None]]] = []
_loop_lock = threading.Lock()


class Overdue(Exception):
    """The function has not returned, and nobody waits for it any more."""


class BackgroundCall:
    """One call, started at once. `on_late` is given a result that comes after `wait` gave up."""

    def __init__(
        self, function: Callable[[], Any], on_late: Callable[[Any], object] | None = None
    ) -> None:
        self._function, self._on_late = function, on_late
        self._wakeups: SimpleQueue[None] = SimpleQueue()
        self._lock = threading.Lock()
        self._ended: tuple[Any, BaseException | None] | None = None
        self._given_up = self._cancelled = False
        self._task: Future[None] | None = None
        context = copy_context()
        _on_a_thread(lambda: context.run(self._call))

    def wait(self, timeout: float, abandon: Cancellation) -> Any:
        """Return the result or raise the error. What would end a process is a RuntimeError."""
        with abandon.calling(lambda: self._wakeups.put(None)), suppress(Empty):
            self._wakeups.get(timeout=timeout)
        with self._lock:
            if self._ended is None:
                self._given_up = True
                raise Overdue
        result, error = self._ended
        if isinstance(error, Exception):
            raise error
        if error is not None:
            raise RuntimeError(repr(error)) from error
        return result

    def cancel(self) -> None:
        """Cancel the function if it is async."""
        self._cancelled = True
        if self._task:
            self._task.cancel()

    def _call(self) -> None:
        try:
            result = self._function()
        except BaseException as error:
            self._end(None, error)
            return
        if not inspect.isawaitable(result):
            self._end(result, None)
            return
        with _loop_lock:
            loop = _event_loop()
        self._task = asyncio.run_coroutine_threadsafe(self._await(result), loop)
        if self._cancelled:
            self._task.cancel()

    async def _await(self, awaitable: Awaitable[Any]) -> None:
        try:
            result = await awaitable
        except BaseException as error:
            self._end(None, error)
        else:
            self._end(result, None)

    def _end(self, result: Any, error: BaseException | None) -> None:
        with self._lock:
            self._ended = (result, error)
            late = self._given_up
        self._wakeups.put(None)
        if late and error is None and (on_late := self._on_late):
            context = copy_context()
            _on_a_thread(lambda: context.run(on_late, result))


def call(function: Callable[[], Any], timeout: float, abandon: Cancellation) -> Any:
    running = BackgroundCall(function)
    try:
        return running.wait(timeout, abandon)
    except Overdue:
        running.cancel()
        raise


def _on_a_thread(job: Callable[[], Any]) -> None:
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
        with on_every_core():
            job()
        del job
        _spare_threads.append(inbox)


@cache
def _event_loop() -> asyncio.AbstractEventLoop:
    # One for the process, so that an async client made at import works in every call.
    loop = asyncio.new_event_loop()
    threading.Thread(target=_keep_running, args=(loop,), name="stepwell-async", daemon=True).start()
    return loop


def _keep_running(loop: asyncio.AbstractEventLoop) -> None:
    # These stop a loop if any task raises one, and no async function would ever run again.
    while True:
        with suppress(SystemExit, KeyboardInterrupt):
            loop.run_forever()
