"""Commands to Redis, resent through an outage. Everything sent here must be safe to repeat."""

import os
import threading
import time
from collections.abc import Sequence
from typing import Any
from urllib.parse import urlsplit

import hiredis
import redis
from redis.backoff import NoBackoff
from redis.connection import AbstractConnection
from redis.exceptions import (
    AuthenticationError,
    NoScriptError,
    OutOfMemoryError,
    ReadOnlyError,
    ResponseError,
)
from redis.retry import Retry

from stepwell_broker.redis.scripts import Script
from stepwell_shared.errors import NoRoom, StepwellError

Command = Sequence[str | bytes | int | float]

SOCKET_TIMEOUT = 10
MOST_CONNECTIONS = 32
OPTIONS: dict[str, Any] = {
    "protocol": 2,
    "socket_timeout": SOCKET_TIMEOUT,
    "socket_connect_timeout": 3,
}
# Redis is restarting, loading its data, or has just become a replica.
OUTAGES = (redis.ConnectionError, redis.TimeoutError, ReadOnlyError, OSError)

_IGNORE_OOM = Script("redis/ignore_oom")


def without_password(url: str) -> str:
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


class Connections:
    """A stack of redis-py connections. Its client class would double the cost of a command."""

    def __init__(self, url: str, patience: float) -> None:
        self.url = url
        self.patience = patience
        self.has_connected = False
        try:
            self._pool = redis.ConnectionPool.from_url(url, retry=Retry(NoBackoff(), 0), **OPTIONS)
            self._connect()
        except (ValueError, TypeError, redis.RedisError) as error:
            raise StepwellError("INVALID_CONFIG", f"redis_url: {error}.") from None
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._pid = os.getpid()
        self._idle: list[AbstractConnection] = []
        self._places = threading.Semaphore(MOST_CONNECTIONS)

    def _connect(self) -> AbstractConnection:
        connection: AbstractConnection
        connection = self._pool.connection_class(**self._pool.connection_kwargs)
        return connection

    def send(self, commands: Sequence[Command], patience: float | None = None) -> list[Any]:
        """Send commands in one round trip, and return their replies."""
        give_up_at, pause = None, 0.0
        while True:
            try:
                if self._pid != os.getpid():
                    self._start_afresh()
                with self._places:
                    try:
                        return self._exchange(commands)
                    except NoRoom:
                        return self._exchange_ignoring_oom(commands)
            except OUTAGES as error:
                if not self.is_passing(error):
                    raise self.explain(error) from None
                if give_up_at is None:
                    # Always one more try: an idle connection may have died with the last server.
                    give_up_at = time.monotonic() + (
                        self.patience if patience is None else patience
                    )
                    self.close()
                elif time.monotonic() >= give_up_at:
                    raise self.explain(error) from None
            time.sleep(pause)
            pause = min(2 * pause + 0.02, 0.5)

    def send_blocking(self, command: Command) -> Any:
        """Send a command that waits, once, without using up a place."""
        if self._pid != os.getpid():
            self._start_afresh()
        return self._exchange([command])[0]

    def _exchange_ignoring_oom(self, commands: Sequence[Command]) -> list[Any]:
        """A full Redis refuses even a MULTI of reads. Accepted runs must go on all the same."""
        is_transaction = commands[0][0] == "MULTI"
        inner = commands[1:-1] if is_transaction else commands
        words = [word for command in inner for word in (len(command), *command)]
        replies: list[Any] = self._exchange([("EVAL", _IGNORE_OOM.source, 0, "", *words)])
        return replies if is_transaction else replies[0]

    def _exchange(self, commands: Sequence[Command]) -> list[Any]:
        try:
            connection = self._idle.pop()
        except IndexError:
            connection = self._connect()
        try:
            packed = b"".join([hiredis.pack_command(tuple(one)) for one in commands])  # type: ignore[arg-type]
            connection.send_packed_command([packed], check_health=False)  # type: ignore[no-untyped-call]
            self.has_connected = True
            replies = [connection.read_response() for _ in commands]
        except BaseException as error:
            connection.disconnect()  # type: ignore[no-untyped-call]
            if isinstance(error, ResponseError) and not isinstance(error, NoScriptError):
                raise self.refusal(error) from None
            raise
        self._idle.append(connection)
        return replies

    def refusal(self, error: ResponseError) -> Exception:
        if isinstance(error, ReadOnlyError) or str(error).startswith(("BUSY ", "MISCONF ")):
            return redis.ConnectionError(str(error))
        if isinstance(error, OutOfMemoryError):
            return out_of_memory()
        return StepwellError(
            "UNAVAILABLE",
            f"Redis at {without_password(self.url)} refused a command: {error}. "
            "Run `stepwell doctor`.",
        )

    def is_passing(self, error: BaseException) -> bool:
        """A server that has never answered is taken to be misconfigured, not restarting."""
        if isinstance(error, AuthenticationError):
            return False
        return self.has_connected or isinstance(error, redis.BusyLoadingError)

    def explain(self, error: BaseException) -> StepwellError:
        place = without_password(self.url)
        if isinstance(error, AuthenticationError):
            problem = f"Redis at {place} refused the password. Put the right one in redis_url."
        else:
            problem = (
                f"can't reach Redis at {place} ({str(error).rstrip('.')}). "
                "Start it, or correct redis_url or STEPWELL_REDIS_URL."
            )
        return StepwellError("UNAVAILABLE", problem)

    def close(self) -> None:
        idle, self._idle = self._idle, []
        for connection in idle:
            connection.disconnect()  # type: ignore[no-untyped-call]


def out_of_memory() -> StepwellError:
    return NoRoom(
        "LIMIT_EXCEEDED",
        "Redis is out of memory for new work. Raise its maxmemory, or lower retention.",
    )
