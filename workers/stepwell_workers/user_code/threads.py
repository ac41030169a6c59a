"""Calls to users' functions, which may be sync or async and may never return.

A step waits for one with a timeout, so the function runs elsewhere: on a spare thread, or on the
process's one event loop. Python can't end a thread, so an overdue sync function runs on unheeded.
Each call is on the scoreboard until it has really ended, for the supervisor to see.
"""

import asyncio
import inspect
import threading
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from concurrent.futures import Future
from contextvars import copy_context
from queue import Empty, SimpleQueue
from typing import Any

from stepwell_broker.redis.unsent import send_unsent_commit
from stepwell_shared.cancellation import Cancellation
from stepwell_shared.definitions.guards import GUARD_TIMEOUT
from stepwell_shared.values import BadValue, validator_runner
from stepwell_workers.supervisor import heartbeats, scoreboard
from stepwell_workers.supervisor.scoreboard import NO_ROW, Kind, State
from stepwell_workers.telemetry.logs import current_step
from stepwell_workers.user_code.django import closing_async_connections, closing_connections
from stepwell_workers.user_code.event_loop import CallLimit, current_call, marked, shared_loop
from stepwell_workers.user_code.spare_threads import on_a_thread

_LONGEST_HOLD_UP = 300.0


class Overdue(Exception):
    """The function has not returned, and nobody waits for it any more."""


class NeverStarted(Overdue):
    """None of the function has run, and none ever will."""


class BackgroundCall:
    """One call, started at once. `what` names users' code in the log, should it stall its worker.

    `is_async` promises that calling the function runs none of its code. One that `is_repeatable`
    has not started until what it returns is awaited. `may_start` is asked at the last moment.
    `on_late` is given a result that comes after `wait` gave up.
    """

    def __init__(
        self,
        function: Callable[[], Any],
        timeout: float,
        what: str,
        *,
        is_async: bool = False,
        is_repeatable: bool = False,
        may_start: Callable[[], bool] = lambda: True,
        on_late: Callable[[Any], object] | None = None,
    ) -> None:
        send_unsent_commit()
        self._function, self._timeout, self._what = function, timeout, what
        self._is_repeatable, self._may_start, self._on_late = is_repeatable, may_start, on_late
        self._deadline = time.monotonic() + timeout
        self._wakeups: SimpleQueue[None] = SimpleQueue()
        self._lock = threading.Lock()
        self._ended: tuple[Any, BaseException | None] | None = None
        self._started = self._given_up = self._cancelled = False
        self._is_running = False
        self._on_stop: Callable[[], object] | None = None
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

    @property
    def may_yet_start(self) -> bool:
        """Whether whatever kept it from starting is over, or soon will be."""
        if self._task and heartbeats.event_loop.stalled_for():
            return _loop_is_held_up()
        return time.monotonic() - self._deadline + self._timeout > heartbeats.STALL

    def wait(self, abandon: Cancellation) -> Any:
        """Return the result or raise the error. What would end a process is a RuntimeError."""
        with abandon.calling(lambda: self._wakeups.put(None)):
            any(map(self._is_woken_within, self._allowances()))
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

    def when_over(self, callback: Callable[[], object]) -> None:
        """After `wait`, call back once none of the function runs: now, or later on a thread."""
        with self._lock:
            if self._is_running:
                self._on_stop = callback
                return
        callback()

    def _stop(self) -> None:
        with self._lock:
            self._is_running, callback, self._on_stop = False, self._on_stop, None
        if callback:
            on_a_thread(callback)

    def _is_woken_within(self, seconds: float) -> bool:
        try:
            self._wakeups.get(timeout=max(0, seconds))
        except Empty:
            return False
        return True

    def _allowances(self) -> Iterator[float]:
        """Yield the time limit, and then the time that other code has taken from this call."""
        yield self._deadline - time.monotonic()
        if not self._started:
            return
        while self._task and not self.has_the_loop and _loop_is_held_up():
            yield heartbeats.INTERVAL
        interpreter, loop = self._stalled_before
        lost = heartbeats.interpreter.stalled_seconds() - interpreter
        if self._task and not self.has_the_loop:
            lost = max(lost, heartbeats.event_loop.stalled_seconds() - loop)
        yield min(lost, self._timeout)

    def _start(self) -> bool:
        with self._lock:
            if self._given_up:
                return False
            if self._started or (time.monotonic() < self._deadline and self._may_start()):
                self._started = self._is_running = True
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
            self._started = not self._is_repeatable
            # If `wait` gives up before the loop gets to it, the rest never runs.
            self._stop()
            self._hand_to_the_loop(lambda: result)
            if inspect.iscoroutine(result) and self._task:
                self._task.add_done_callback(lambda task: _close_if_unstarted(result))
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
        current_call.set(CallLimit(self._what, self._deadline))
        self._row_on_loop = row = self._add_row(Kind.ASYNC_CALL, thread)
        try:
            result, error = await closing_async_connections(marked(function(), row)), None
        except BaseException as raised:
            result, error = None, raised
        self._row_on_loop = NO_ROW
        scoreboard.current.remove(row)
        self._end(result, error)

    def _end(self, result: Any, error: BaseException | None) -> None:
        self._stop()
        with self._lock:
            self._ended = (result, error)
            late = self._given_up
        self._wakeups.put(None)
        if late and error is None and (on_late := self._on_late):
            # In the call's context, which says what to keep out of the log and the record.
            context = copy_context()
            on_a_thread(lambda: context.run(on_late, result))


def _close_if_unstarted(coroutine: Coroutine[Any, Any, Any]) -> None:
    # Or Python warns that it was never awaited.
    if inspect.getcoroutinestate(coroutine) == inspect.CORO_CREATED:
        coroutine.close()


def _loop_is_held_up() -> bool:
    """Whether the event loop is blocked by code that a supervisor still allows its time."""
    board = scoreboard.current
    is_watched = board.supervisor_pid and board.state.get() == State.SERVING
    return bool(is_watched) and 0 < heartbeats.event_loop.stalled_for() < _LONGEST_HOLD_UP


def call(
    function: Callable[[], Any], timeout: float, abandon: Cancellation, what: str = "a hook"
) -> Any:
    """Call what is safe to repeat. If a stall keeps it from starting, it gets its time anew."""
    while True:
        running = BackgroundCall(function, timeout, what, is_repeatable=True)
        try:
            return running.wait(abandon)
        except Overdue as overdue:
            running.cancel()
            if abandon.cancelled or not (
                isinstance(overdue, NeverStarted) and running.may_yet_start
            ):
                raise


def call_briefly(function: Callable[[], Any], what: str) -> Any:
    """Call a small piece of users' code, with the time limit of a guard."""
    return call(function, GUARD_TIMEOUT, Cancellation(), what)


def run_validators(function: Callable[[], Any]) -> Any:
    try:
        return call_briefly(function, "a validator or serializer")
    except Overdue:
        raise BadValue(f"its validators or serializers took over {GUARD_TIMEOUT:g} s.") from None
