"""Reading a run's stream from asyncio. See `events`."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from redis.asyncio.connection import AbstractConnection
from redis.exceptions import ResponseError

from stepwell_broker.redis.connections import Command
from stepwell_broker.redis.outages import OUTAGES
from stepwell_broker.redis.store import Store
from stepwell_broker.runs.events import (
    PAUSE_IN_AN_OUTAGE,
    Entries,
    parse,
    read_command,
    read_replicated,
)

# A blocked read takes a connection. Past this many, readers poll on a few spare ones.
MOST_BLOCKED = 400
SPARE = 16
POLL_INTERVAL = 0.25


class AsyncReader:
    def __init__(self, store: Store) -> None:
        self._store = store
        # Its own, since a wait for replicas must not hold up the loop's other blocking work.
        self._threads = ThreadPoolExecutor(SPARE, "stepwell-reader")
        self._start_afresh(None)

    def _start_afresh(self, loop: asyncio.AbstractEventLoop | None) -> None:
        self._loop = loop
        self._idle: list[AbstractConnection] = []
        self._blocked = asyncio.Semaphore(MOST_BLOCKED)
        self._spare = asyncio.Semaphore(SPARE)

    async def read(self, run_id: str, after: int, wait: float) -> Entries:
        if self._loop is not (loop := asyncio.get_running_loop()):
            self._start_afresh(loop)
        store, is_crowded = self._store, self._blocked.locked()
        connections = store.connections
        command = read_command(store, run_id, after, 0 if is_crowded else wait)
        try:
            async with self._spare if is_crowded else self._blocked:
                reply = await self._send(command)
                if reply and not store.waits_for_replicas:
                    assert isinstance(reply, list)
                    return parse(reply[0][1])
                if reply or not await self._send(("EXISTS", store.keys.run(run_id))):
                    read = partial(read_replicated, store, run_id, after)
                    return await loop.run_in_executor(self._threads, read)
            pause = POLL_INTERVAL if is_crowded else 0
        except OUTAGES as error:
            if not connections.is_passing(error):
                raise connections.explain(error) from None
            await self.close()
            pause = PAUSE_IN_AN_OUTAGE
        await asyncio.sleep(max(0, min(wait, pause)))
        return [], None

    async def _send(self, command: Command) -> object:
        endpoint = self._store.connections.endpoint
        connection = self._idle.pop() if self._idle else endpoint.async_connection()
        try:
            await connection.send_command(*command, check_health=False)
            # Already, since the first reply may be a long time coming.
            self._store.connections.has_connected = True
            reply = await connection.read_response()
        except BaseException as error:
            await connection.disconnect(nowait=True)
            if isinstance(error, ResponseError):
                raise self._store.connections.refusal(error) from None
            raise
        self._idle.append(connection)
        return reply

    async def close(self) -> None:
        idle, self._idle = self._idle, []
        if self._loop is asyncio.get_running_loop():
            for connection in idle:
                await connection.disconnect(nowait=True)
