"""The process's one event loop, so that an async client made at import works in every call."""

import asyncio
import threading
import types
from collections.abc import Awaitable, Generator
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

from stepwell_workers.supervisor import heartbeats, scoreboard
from stepwell_workers.user_code.cores import on_every_core

_starting = threading.Lock()


class SharedLoop(NamedTuple):
    loop: asyncio.AbstractEventLoop
    thread: int


def shared_loop() -> SharedLoop:
    with _starting:
        return _start()


@cache
def _start() -> SharedLoop:
    loop = asyncio.new_event_loop()
    loop.call_soon(heartbeats.beat_on, loop)
    thread = threading.Thread(
        target=_keep_running, args=(loop,), name="stepwell-async", daemon=True
    )
    thread.start()
    return SharedLoop(loop, thread.native_id or 0)


def _keep_running(loop: asyncio.AbstractEventLoop) -> None:
    with on_every_core():
        # These stop a loop if any task raises one, and no async function would ever run again.
        while True:
            with suppress(SystemExit, KeyboardInterrupt):
                loop.run_forever()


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
