"""An event loop on which the same events always lead to the same things in the same order.

It has no I/O and no clock of its own. Its owner moves its time, and then runs it until it is idle.
"""

import asyncio
import hashlib
import heapq
import math
from collections import deque
from collections.abc import Callable
from contextvars import Context, copy_context
from itertools import count
from random import Random
from typing import Any, NoReturn

from stepwell_shared.checks import MAX_SECONDS

_REAL_WORK = (
    "add_reader add_signal_handler add_writer call_soon_threadsafe connect_read_pipe "
    "connect_write_pipe create_connection create_datagram_endpoint create_server "
    "create_unix_connection create_unix_server getaddrinfo getnameinfo run_in_executor sendfile "
    "sock_accept sock_connect sock_recv sock_recv_into sock_recvfrom sock_sendall sock_sendto "
    "start_tls subprocess_exec subprocess_shell"
)


class NotInAWorkflow(RuntimeError):
    """The code asked for something that a replay could not give it again."""


class _Numbered:
    """`wait` and `TaskGroup` keep these in sets, whose order would depend on their addresses."""

    number = 0

    def __hash__(self) -> int:
        return self.number


class _Future(_Numbered, asyncio.Future[Any]):
    pass


class Task(_Numbered, asyncio.Task[Any]):
    """`path` is "" for the first, and else its parent's path and its place among the children."""

    def __init__(self, coroutine: Any, loop: "Loop", path: str, **options: Any) -> None:
        self.number, self.path = loop.next_number(), path
        self.children, self.calls, self.timers = count(1), count(1), count(1)
        # The timer that last cancelled it, and the step that it last took over from an earlier run.
        self.cancelled_by = self.took_over = ""
        self.random: tuple[str, Random] | None = None
        super().__init__(coroutine, loop=loop, **options)


class _Callback(asyncio.TimerHandle):
    name = ""

    def __init__(
        self, when: float, call: Callable[..., Any], args: Any, loop: "Loop", context: Any
    ) -> None:
        super().__init__(when, call, args, loop, context)
        self._call, self._arguments = call, args
        self._in: Context = copy_context() if context is None else context

    def run(self) -> None:
        if not self.cancelled():
            self._in.run(self._call, *self._arguments)


class Loop(asyncio.AbstractEventLoop):
    """`now` is in ms from its start. After a `failure`, it runs nothing more.

    `fired` names the timer from which whatever it is running follows, if it does from one.
    """

    def __init__(self) -> None:
        self.now, self.fired = 0, ""
        self.failure: BaseException | None = None
        self.tasks: dict[Task, None] = {}
        self._ready: deque[_Callback] = deque()
        self._timers: list[tuple[int, int, _Callback]] = []
        self._when_idle: list[tuple[int, _Callback]] = []
        self._numbers, self._orphans = count(), count(1)

    def salt(self, seed: str) -> None:
        """Number tasks unlike other runs', since asyncio keeps those of all loops in one set."""
        self._numbers = count(int.from_bytes(hashlib.sha256(seed.encode()).digest()[:6]))

    def run_until_idle(self, is_over: Callable[[], bool] = lambda: False) -> None:
        self.fired = ""
        asyncio._set_running_loop(self)
        try:
            while self.failure is None and not is_over():
                if self._ready:
                    self._run(self._ready.popleft())
                elif self._timers and self._timers[0][0] <= self.now:
                    timer = heapq.heappop(self._timers)[2]
                    self.fired = timer.name
                    self._run(timer)
                elif self._when_idle:
                    self.fired = ""
                    self._run(heapq.heappop(self._when_idle)[1])
                else:
                    return
        finally:
            asyncio._set_running_loop(None)

    def next_timer(self) -> int | None:
        while self._timers and self._timers[0][2].cancelled():
            heapq.heappop(self._timers)
        return self._timers[0][0] if self._timers else None

    def call_when_idle(self, order: int, callback: Any, *args: Any) -> None:
        """Of these, the lowest goes first, and the next only once all that follows from it has."""
        heapq.heappush(self._when_idle, (order, _Callback(0, callback, args, self, None)))

    def hasten(self, name: str) -> bool:
        """Make a timer due now. Return False if there is none of this name."""
        for place, (due, number, timer) in enumerate(self._timers):
            if timer.name == name and not timer.cancelled():
                self._timers[place] = min(due, self.now), number, timer
                heapq.heapify(self._timers)
                return True
        return False

    def next_number(self) -> int:
        return next(self._numbers)

    def current_task(self) -> Task | None:
        task = asyncio.current_task(self)
        return task if isinstance(task, Task) else None

    def start(self, coroutine: Any, path: str, **options: Any) -> Task:
        task = Task(coroutine, self, path, **options)
        self.tasks[task] = None
        task.add_done_callback(self.tasks.pop)
        return task

    def _run(self, callback: _Callback) -> None:
        try:
            callback.run()
        except BaseException as error:
            self.failure = self.failure or error

    def time(self) -> float:
        return self.now / 1000

    def call_soon(self, callback: Any, *args: Any, context: Any = None) -> Any:  # type: ignore[override]
        self._ready.append(handle := _Callback(0, callback, args, self, context))
        return handle

    def call_later(self, delay: float, callback: Any, *args: Any, context: Any = None) -> Any:  # type: ignore[override]
        return self.call_at(self.time() + delay, callback, *args, context=context)

    def call_at(self, when: float, callback: Any, *args: Any, context: Any = None) -> Any:  # type: ignore[override]
        handle = _Callback(when, callback, args, self, context)
        if task := self.current_task():
            handle.name = f"{task.path}@{next(task.timers)}"
        due = math.ceil(round(min(when, 2 * MAX_SECONDS) * 1000, 3))
        heapq.heappush(self._timers, (due, self.next_number(), handle))
        return handle

    def create_future(self) -> Any:
        future = _Future(loop=self)
        future.number = self.next_number()
        return future

    def create_task(self, coro: Any, **options: Any) -> Any:
        options.pop("eager_start", None)
        if parent := self.current_task():
            return self.start(coro, f"{parent.path}.{next(parent.children)}".lstrip("."), **options)
        return self.start(coro, f"0.{next(self._orphans)}", **options)

    def is_running(self) -> bool:
        return True

    def is_closed(self) -> bool:
        return False

    def get_debug(self) -> bool:
        return False

    def get_task_factory(self) -> None:
        return None

    def call_exception_handler(self, context: dict[str, Any]) -> None:
        """It is told of errors that nobody awaited, whenever garbage happens to be collected."""

    def _timer_handle_cancelled(self, handle: asyncio.TimerHandle) -> None:
        pass


def _refusal(method: str) -> Callable[..., NoReturn]:
    def refuse(loop: Loop, *args: Any, **kwargs: Any) -> NoReturn:
        error = NotInAWorkflow(
            f"a workflow is replayed, so it can't do I/O or use threads (loop.{method}). "
            "Do that in a tool, and await flow.call(tool, ...)."
        )
        # A library may take this for a network error, and try again.
        loop.failure = loop.failure or error
        raise error

    return refuse


for _method in _REAL_WORK.split():
    setattr(Loop, _method, _refusal(_method))
