"""Calls to users' functions, which may be sync or async and may never return.

A step waits for one with a timeout, so the function runs elsewhere: on a spare thread, or on the
process's one event loop. Python can't end a thread, so an overdue sync function runs on unheeded.
Each call is on the scoreboard until it has really ended, for the supervisor to see.
"""

import asyncio
import inspect
import threading
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import suppress
from contextvars import copy_context
from queue import Empty, SimpleQueue
from typing import Any

from stepwell_shared.cancellation import Cancellation
from stepwell_shared.definitions.guards import GUARD_TIMEOUT
from stepwell_shared.values import BadValue, validator_runner
from stepwell_workers.supervisor import heartbeats, scoreboard
from stepwell_workers.supervisor.scoreboard import NO_ROW, Kind
from stepwell_workers.telemetry.logs import current_step
from stepwell_workers.user_code.django import closing_async_connections, closing_connections
from stepwell_workers.user_code.event_loop import marked, shared_loop
from stepwell_workers.user_code.spare_threads import on_a_thread


class Overdue(Exception):
    """The function has not returned, and nobody waits for it any more."""


class NeverStarted(Overdue):
    """None of the function has run, and none ever will."""


class BackgroundCall:
    """One call, started at once. `what` names users' code in the log, should it stall its worker.

    `is_async` promises that calling the function runs none of its code. `may_start` is asked at
    the last moment. `on_late` is given a result that comes after `wait` gave up.
    """

    def __init__(
        self,
        function: Callable[[], Any],
        timeout: float,
        what: str,
        *,
        is_async: bool = False,
        may_start: Callable[[], bool] = lambda: True,
        on_late: Callable[[Any], object] | None = None,
    ) -> None:
        self._function, self._timeout, self._what = function, timeout, what
        self._may_start, self._on_late = may_start, on_late
        self._deadline = time.monotonic() + timeout
        self._wakeups: SimpleQueue[None] = SimpleQueue()
        self._lock = threading.Lock()
        self._ended: tuple[Any, BaseException | None] | None = None
        self._started = self._given_up = self._cancelled = False
        self._task: Future[None] | None = None
        self._row_on_loop = NO_ROW
        self._stalled_before = (
            heartbeats.interpreter.stalled_seconds(),
            heartbeats.event_loop.stalled_seconds(),
        )
        context = copy_context()
        # Whatever it validates is within its own time limit.
        context.run(validator_runner.set, None)
        if is_async:
            context.run(self._hand_to_the_loop, function)
        else:
            on_a_thread(lambda: context.run(self._call))

    @property
    def has_the_loop(self) -> bool:
        """Whether the event loop is running this call's code, and so nothing else."""
        return scoreboard.current.on_loop.get() == self._row_on_loop != NO_ROW

    def wait(self, abandon: Cancellation) -> Any:
        """Return the result or raise the error. What would end a process is a RuntimeError."""
        with abandon.calling(lambda: self._wakeups.put(None)), suppress(Empty):
            try:
                self._wakeups.get(timeout=max(0, self._deadline - time.monotonic()))
            except Empty:
                self._wakeups.get(timeout=min(self._time_lost_to_others(), self._timeout))
        with self._lock:
            if self._ended is None:
                self._given_up = True
                raise Overdue if self._started else NeverStarted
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

    def _time_lost_to_others(self) -> float:
        if not self._started:
            return 0
        interpreter, loop = self._stalled_before
        lost = heartbeats.interpreter.stalled_seconds() - interpreter
        if self._task and not self.has_the_loop:
            lost = max(lost, heartbeats.event_loop.stalled_seconds() - loop)
        return max(0, lost)

    def _start(self) -> bool:
        with self._lock:
            if self._given_up:
                return False
            if self._started or (time.monotonic() < self._deadline and self._may_start()):
                self._started = True
                return True
        self._end(None, NeverStarted())
        return False

    def _add_row(self, kind: Kind, thread: int) -> int:
        if not self._what:
            return NO_ROW
        return scoreboard.current.add(kind, thread, current_step.get(), self._what, self._deadline)

    def _call(self) -> None:
        if not self._start():
            return
        row = self._add_row(Kind.SYNC_CALL, threading.current_thread().native_id or 0)
        try:
            result, error = closing_connections(self._function), None
        except BaseException as raised:
            result, error = None, raised
        scoreboard.current.remove(row)
        if inspect.isawaitable(result):
            self._hand_to_the_loop(lambda: result)
        else:
            self._end(result, error)

    def _hand_to_the_loop(self, function: Callable[[], Awaitable[Any]]) -> None:
        loop, thread = shared_loop()
        self._task = asyncio.run_coroutine_threadsafe(self._await(function, thread), loop)
        if self._cancelled:
            self._task.cancel()

    async def _await(self, function: Callable[[], Awaitable[Any]], thread: int) -> None:
        # The loop may have been blocked for long, and a cancel is only felt at the first await.
        if not self._start():
            return
        self._row_on_loop = row = self._add_row(Kind.ASYNC_CALL, thread)
        try:
            result, error = await closing_async_connections(marked(function(), row)), None
        except BaseException as raised:
            result, error = None, raised
        self._row_on_loop = NO_ROW
        scoreboard.current.remove(row)
        self._end(result, error)

    def _end(self, result: Any, error: BaseException | None) -> None:
        with self._lock:
            self._ended = (result, error)
            late = self._given_up
        self._wakeups.put(None)
        if late and error is None and (on_late := self._on_late):
            # In the call's context, which says what to keep out of the log and the record.
            context = copy_context()
            on_a_thread(lambda: context.run(on_late, result))


def call(
    function: Callable[[], Any], timeout: float, abandon: Cancellation, what: str = "a hook"
) -> Any:
    running = BackgroundCall(function, timeout, what)
    try:
        return running.wait(abandon)
    except Overdue:
        running.cancel()
        raise


def call_briefly(function: Callable[[], Any], what: str) -> Any:
    """Call a small piece of users' code, with the time limit of a guard."""
    return call(function, GUARD_TIMEOUT, Cancellation(), what)


def run_validators(function: Callable[[], Any]) -> Any:
    try:
        return call_briefly(function, "a validator or serializer")
    except Overdue:
        raise BadValue(f"its validators or serializers took over {GUARD_TIMEOUT:g} s.") from None
