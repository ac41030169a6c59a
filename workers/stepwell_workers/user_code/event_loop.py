"""The process's one event loop, so that an async client made at import works in every call."""

import asyncio
import threading
import types
from collections.abc import Awaitable, Callable, Generator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from contextvars import ContextVar
from functools import cache, partial
from typing import Any, NamedTuple

from stepwell_workers.supervisor import heartbeats, scoreboard
from stepwell_workers.supervisor.scoreboard import Kind
from stepwell_workers.telemetry.logs import current_step
from stepwell_workers.user_code.cores import on_every_core
from stepwell_workers.user_code.django import closing_connections
from stepwell_workers.user_code.spare_threads import on_a_thread

_starting = threading.Lock()


class SharedLoop(NamedTuple):
    loop: asyncio.AbstractEventLoop
    thread: int


class CallLimit(NamedTuple):
    what: str
    deadline: float


# The async call whose code, or whose task's, is running.
current_call: ContextVar[CallLimit | None] = ContextVar("stepwell_call", default=None)


class _SpareThreads(ThreadPoolExecutor):
    """What `asyncio.to_thread` runs on, so that its work counts as the calling tool's."""

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        future: Future[Any] = Future()
        limit, step_id, board = current_call.get(), current_step.get(), scoreboard.current

        def work() -> None:
            if not future.set_running_or_notify_cancel():
                return
            thread, row = threading.current_thread().native_id or 0, scoreboard.NO_ROW
            if limit:
                row = board.add(Kind.SYNC_CALL, thread, step_id, limit.what, limit.deadline)
            try:
                future.set_result(closing_connections(partial(function, *args, **kwargs)))
            except BaseException as error:
                future.set_exception(error)
            board.remove(row)

        on_a_thread(work)
        return future


def shared_loop() -> SharedLoop:
    with _starting:
        return _start()


@cache
def _start() -> SharedLoop:
    loop = asyncio.new_event_loop()
    loop.set_default_executor(_SpareThreads())
    loop.call_soon(heartbeats.beat_on, loop)
    thread = threading.Thread(
        target=_keep_running, args=(loop,), name="stepwell-async", daemon=True
    )
    thread.start()
    return SharedLoop(loop, thread.native_id or 0)


def _keep_running(loop: asyncio.AbstractEventLoop) -> None:
    # These stop a loop if any task raises one, and no async function would ever run again.
    while True:
        with suppress(SystemExit, KeyboardInterrupt):
            on_every_core(loop.run_forever)


@types.coroutine
def marked(awaitable: Awaitable[Any], row: int) -> Generator[Any, Any, Any]:
    """Await it, with its row on the scoreboard whenever its code has the loop."""
    on_loop, coroutine = scoreboard.current.on_loop, _as_coroutine(awaitable)
    resume: Any = coroutine.send
    value = None
    while True:
        on_loop.set(row)
        try:
            awaited = resume(value)
        except StopIteration as returned:
            return returned.value
        finally:
            on_loop.set(scoreboard.NO_ROW)
        try:
            resume, value = coroutine.send, (yield awaited)
        except BaseException as error:
            resume, value = coroutine.throw, error


async def _as_coroutine(awaitable: Awaitable[Any]) -> Any:
    return await awaitable
