"""Reading a run's stream, from a thread or from an event loop.

A process's first few readers each block on their run's stream, which is quickest and writes
nothing. All others share a `Watcher`. No connection belongs to a loop, so none dies with one.
"""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from queue import Empty, SimpleQueue
from weakref import WeakValueDictionary

from stepwell_broker.per_process import PerProcess
from stepwell_broker.redis.store import Store
from stepwell_broker.runs import events
from stepwell_broker.runs.events import Entries
from stepwell_broker.runs.following.inbox import Position
from stepwell_broker.runs.following.watcher import Answer, Wait, Watcher
from stepwell_shared.errors import StepwellError

MOST_BLOCKED = 4
# With those, and the watcher's two, a client stays well under 20 connections.
FOR_COMMANDS = 8


class _Shared:
    def __init__(self) -> None:
        self.places = threading.Semaphore(MOST_BLOCKED)
        self._lock = threading.Lock()
        self._watchers: WeakValueDictionary[object, Watcher] = WeakValueDictionary()

    def watcher(self, store: Store) -> Watcher:
        key = (store.url, store.keys.prefix, store.settings.replicas)
        with self._lock:
            if (watcher := self._watchers.get(key)) is None:
                watcher = self._watchers[key] = Watcher(store)
        _share_contact(store, watcher.store)
        return watcher


_shared = PerProcess(_Shared)


def use_few_connections(store: Store) -> None:
    """For a producer, of whose processes there may be many."""
    store.connections.limit(FOR_COMMANDS)


def read(store: Store, run_id: str, after: int, timeout: float) -> Entries:
    """Return what follows event `after`, or nothing by `timeout` at the latest."""
    try:
        return _read(store, run_id, after, timeout)
    except StepwellError as error:
        if error.code != "NOT_FOUND":
            raise
    return events.read_from_history(store, run_id, after)


async def read_async(store: Store, run_id: str, after: int, timeout: float) -> Entries:
    """`read` for asyncio."""
    try:
        return await _read_async(store, run_id, after, timeout)
    except StepwellError as error:
        if error.code != "NOT_FOUND":
            raise
    return await asyncio.to_thread(events.read_from_history, store, run_id, after)


def _read(store: Store, run_id: str, after: int, timeout: float) -> Entries:
    shared = _shared.get()
    if shared.places.acquire(blocking=False):
        try:
            return events.read_from_redis(store, run_id, after, timeout)
        finally:
            shared.places.release()
    answers: SimpleQueue[Answer] = SimpleQueue()
    watcher, wait = shared.watcher(store), Wait(Position(run_id, after), answers.put)
    try:
        watcher.add(wait)
        try:
            answer = answers.get(timeout=_bounded(timeout))
        except Empty:
            watcher.expire(wait)
            answer = answers.get()
    finally:
        watcher.remove(wait)
    _share_contact(store, watcher.store)
    return answer()


async def _read_async(store: Store, run_id: str, after: int, timeout: float) -> Entries:
    loop, shared = asyncio.get_running_loop(), _shared.get()
    answered: asyncio.Future[Answer] = loop.create_future()

    def settle(answer: Answer) -> None:
        if not answered.cancelled():
            answered.set_result(answer)

    def deliver(answer: Answer) -> None:
        # The loop may have been closed.
        with suppress(RuntimeError):
            loop.call_soon_threadsafe(settle, answer)

    if shared.places.acquire(blocking=False):
        _on_a_thread(
            lambda: events.read_from_redis(store, run_id, after, timeout), shared.places, deliver
        )
        return (await answered)()
    watcher, wait = shared.watcher(store), Wait(Position(run_id, after), deliver, loop.is_closed)
    watcher.add(wait)
    deadline = loop.call_later(_bounded(timeout), watcher.expire, wait)
    try:
        answer = await answered
    finally:
        deadline.cancel()
        watcher.remove(wait)
    _share_contact(store, watcher.store)
    return answer()


def _on_a_thread(
    read: Answer, place: threading.Semaphore, deliver: Callable[[Answer], None]
) -> None:
    def work() -> None:
        result: Future[Entries] = Future()
        try:
            result.set_result(read())
        except Exception as error:
            result.set_exception(error)
        place.release()
        deliver(result.result)

    # Not an executor's thread, for which the process would wait as it exits.
    threading.Thread(target=work, name="stepwell-reader", daemon=True).start()


def _bounded(timeout: float) -> float:
    return max(0, min(timeout, threading.TIMEOUT_MAX / 2))


def _share_contact(one: Store, other: Store) -> None:
    """Once either has reached Redis, its absence is an outage for both, and not a wrong URL."""
    if one.connections.has_connected or other.connections.has_connected:
        one.connections.has_connected = other.connections.has_connected = True
