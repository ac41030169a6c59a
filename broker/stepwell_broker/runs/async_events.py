"""Reading a run's stream from asyncio. See `events`."""

import asyncio

from redis.asyncio import ConnectionPool
from redis.asyncio.connection import AbstractConnection
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import ResponseError

from stepwell_broker.redis.connections import OPTIONS, OUTAGES, Command
from stepwell_broker.redis.store import Store
from stepwell_broker.runs.events import PAUSE_IN_AN_OUTAGE, Entries, parse, read_command
from stepwell_broker.runs.records import no_such_run

# A blocked read takes a connection. Past this many, readers poll on a few spare ones.
MOST_BLOCKED = 400
SPARE = 16
POLL_INTERVAL = 0.25


class AsyncReader:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._pool = ConnectionPool.from_url(store.url, retry=Retry(NoBackoff(), 0), **OPTIONS)
        self._start_afresh(None)

    def _start_afresh(self, loop: asyncio.AbstractEventLoop | None) -> None:
        self._loop = loop
        self._idle: list[AbstractConnection] = []
        self._blocked = asyncio.Semaphore(MOST_BLOCKED)
        self._spare = asyncio.Semaphore(SPARE)

    async def read(self, run_id: str, after: int, wait: float) -> Entries:
        if self._loop is not (loop := asyncio.get_running_loop()):
            self._start_afresh(loop)
        connections, is_crowded = self._store.connections, self._blocked.locked()
        command = read_command(self._store, run_id, after, 0 if is_crowded else wait)
        try:
            async with self._spare if is_crowded else self._blocked:
                if reply := await self._send(command):
                    assert isinstance(reply, list)
                    return parse(reply[0][1])
                if not await self._send(("EXISTS", self._store.keys.run(run_id))):
                    raise no_such_run(run_id)
            pause = POLL_INTERVAL if is_crowded else 0
        except OUTAGES as error:
            if not connections.is_passing(error):
                raise connections.explain(error) from None
            await self.close()
            pause = PAUSE_IN_AN_OUTAGE
        await asyncio.sleep(max(0, min(wait, pause)))
        return [], None

    async def _send(self, command: Command) -> object:
        connection = self._idle.pop() if self._idle else self._pool.make_connection()  # type: ignore[no-untyped-call]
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
