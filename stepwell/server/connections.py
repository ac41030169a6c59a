"""Accepting connections, so that those without a token can't take the room of those with one.

uvicorn would accept until no file is left, and has no time limit for a request to arrive.
"""

import asyncio
import logging
import resource
import socket
from collections.abc import Callable
from contextlib import suppress
from typing import Any, cast

log = logging.getLogger(__name__)

# Seconds for a connection without a token to send a request and take its reply.
ANONYMOUS_TIMEOUT = 10.0
MOST_ANONYMOUS = 1024
# Seconds for which a new connection is not closed to make room: its token may be on its way.
_GRACE = 0.25
_FILES_WANTED = 65_536
_FILES_FOR_THE_PROCESS = 48
# Requests share their connections to Redis, of which there are most while replicas are awaited.
_FILES_FOR_REDIS = 128

MakeProtocol = Callable[[dict[str, Any]], asyncio.Protocol]


class Connection(asyncio.Protocol):
    """Stands before uvicorn's protocol. Each request finds it as `request.state.connection`."""

    def __init__(self, acceptor: "Acceptor", make_protocol: MakeProtocol) -> None:
        self._acceptor, self._http = acceptor, make_protocol({"connection": self})
        self._deadline: asyncio.TimerHandle | None = None

    def note_request(self, has_token: bool) -> None:
        """A connection counts as its last request does, since a proxy shares one among callers."""
        loop, acceptor = asyncio.get_running_loop(), self._acceptor
        if self._deadline:
            self._deadline.cancel()
        if has_token or self not in acceptor.open:
            acceptor.anonymous.pop(self, None)
        else:
            acceptor.anonymous.setdefault(self, loop.time())
            self._deadline = loop.call_later(ANONYMOUS_TIMEOUT, self.abort)

    def abort(self) -> None:
        self._transport.abort()
        self._forget()

    def _forget(self) -> None:
        if self._deadline:
            self._deadline.cancel()
        self._acceptor.open.discard(self)
        self._acceptor.anonymous.pop(self, None)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._acceptor.open.add(self)
        self.note_request(has_token=False)
        self._http.connection_made(transport)

    def connection_lost(self, exc: Exception | None) -> None:
        self._forget()
        self._http.connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self._http.data_received(data)

    def eof_received(self) -> bool | None:
        return self._http.eof_received()

    def pause_writing(self) -> None:
        self._http.pause_writing()

    def resume_writing(self) -> None:
        self._http.resume_writing()


class Acceptor:
    """`anonymous` has the connections that have shown no token, and since when, oldest first."""

    def __init__(self, listener: socket.socket, make_protocol: MakeProtocol) -> None:
        self._listener, self._make_protocol = listener, make_protocol
        self._most = _most_connections()
        self.open: set[Connection] = set()
        self.anonymous: dict[Connection, float] = {}

    async def run(self) -> None:
        loop = asyncio.get_running_loop()
        self._listener.setblocking(False)
        while True:
            try:
                accepted, _ = await loop.sock_accept(self._listener)
            except OSError as error:
                log.warning("A connection was not accepted: %s", error.strerror)
                self._close_the_oldest_anonymous()
                await asyncio.sleep(0.05)
                continue
            try:
                await self._make_room()
                await loop.connect_accepted_socket(
                    lambda: Connection(self, self._make_protocol), accepted
                )
            except OSError:
                accepted.close()
            except asyncio.CancelledError:
                accepted.close()
                raise

    async def _make_room(self) -> None:
        """Meanwhile newer connections wait in the kernel's queue, where they take no file."""
        while len(self.open) >= self._most or len(self.anonymous) >= MOST_ANONYMOUS:
            if not self.anonymous:
                log.warning(
                    "All %d connections are in use, so new ones wait. Raise `ulimit -n`, or add "
                    "a server.",
                    self._most,
                )
            if not self._close_the_oldest_anonymous():
                await asyncio.sleep(0.05)

    def _close_the_oldest_anonymous(self) -> bool:
        oldest = next(iter(self.anonymous), None)
        if oldest is None or asyncio.get_running_loop().time() < self.anonymous[oldest] + _GRACE:
            return False
        oldest.abort()
        return True


def _most_connections() -> int:
    files, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _FILES_WANTED if hard == resource.RLIM_INFINITY else min(hard, _FILES_WANTED)
    if files == resource.RLIM_INFINITY:
        files = _FILES_WANTED
    elif files < wanted:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
            files = wanted
    spare = max(2, files - _FILES_FOR_THE_PROCESS)
    return spare - min(spare // 2, _FILES_FOR_REDIS)
