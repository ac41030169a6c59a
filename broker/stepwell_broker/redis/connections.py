"""Commands to Redis, resent through an outage. Everything sent here must be safe to repeat."""

import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import hiredis
import redis
from redis.connection import AbstractConnection
from redis.exceptions import AuthenticationError, NoScriptError, OutOfMemoryError, ResponseError

from stepwell_broker.per_process import PerProcess
from stepwell_broker.redis import Command
from stepwell_broker.redis.endpoint import SOCKET_TIMEOUT, endpoint_of
from stepwell_broker.redis.failover.replication import Replication
from stepwell_broker.redis.outages import (
    OUTAGES,
    Denied,
    NotNow,
    Unreplicated,
    as_outage,
    is_denial,
    words_of,
)
from stepwell_broker.redis.scripts import Script
from stepwell_shared.errors import NoRoom, StepwellError
from stepwell_shared.redis_urls import without_password

MOST_CONNECTIONS = 32
# Seconds that replicas are waited for on one connection. A new one may lead to a new master.
_SHORTEST_WAIT, _LONGEST_WAIT = 0.5, 5.0

_IGNORE_OOM = Script("redis/ignore_oom")


class Outage(StepwellError):
    """An UNAVAILABLE that may pass by itself."""


class ScriptFailed(StepwellError):
    """A bug in Stepwell's own Lua, which no waiting cures."""


class NotReplicated(Outage):
    """The master answers, but a failover could take back what it says."""


class _Pool:
    def __init__(self, most: int) -> None:
        self.idle: list[AbstractConnection] = []
        self.places = threading.Semaphore(most)
        # Apart, so that no wait for a replica holds up the renewing of leases.
        self.places_to_wait = threading.Semaphore(MOST_CONNECTIONS)


class Connections:
    """A stack of redis-py connections. Its client class would double the cost of a command."""

    def __init__(self, url: str, retry_for: float) -> None:
        self.url = url
        self.endpoint = endpoint_of(url)
        self.retry_for = retry_for
        self.has_connected = False
        # Once the password and the rights were seen to do, a denial is a change that may be undone.
        self.outlasts_denials = False
        self.limit(MOST_CONNECTIONS)

    def limit(self, most: int) -> None:
        """Say, before the first command, how many may be under way at once."""
        self._pool = PerProcess(partial(_Pool, most))

    def send(
        self,
        commands: Sequence[Command],
        retry_for: float | None = None,
        replication: Replication | None = None,
    ) -> list[Any]:
        """Send commands in one round trip, and return their replies."""
        retry_for = self.retry_for if retry_for is None else retry_for
        give_up_at, pause = time.monotonic() + retry_for, 0.0
        while True:
            try:
                try:
                    return self._try(commands, replication, give_up_at)
                except NoRoom:
                    # A full Redis refuses even a MULTI of reads. Accepted runs must go on.
                    replies: list[Any] = self._try(_as_a_script(commands), replication, give_up_at)
                    return replies if commands[0][0] == "MULTI" else replies[0]
            except OUTAGES as error:
                is_behind = isinstance(error, Unreplicated)
                if not self.is_passing(error):
                    raise self.explain(error) from None
                if not pause and not is_behind:
                    # Always one more try: an idle connection may have died with the last server.
                    give_up_at = time.monotonic() + retry_for
                    self.close()
                elif time.monotonic() >= give_up_at:
                    raise self.explain(error) from None
            time.sleep(pause)
            pause = min(2 * pause + 0.02, 0.5)

    def send_blocking(self, command: Command) -> Any:
        """Send a command that waits, once, without using up a place."""
        return self._send_once([command])[0]

    def _try(
        self, commands: Sequence[Command], replication: Replication | None, give_up_at: float
    ) -> list[Any]:
        pool, left = self._pool.get(), give_up_at - time.monotonic()
        if replication is None:
            if not pool.places.acquire(timeout=max(left, SOCKET_TIMEOUT)):
                raise redis.TimeoutError("earlier commands still wait for a reply")
            try:
                return self._send_once(commands)
            finally:
                pool.places.release()
        wait = min(max(left, _SHORTEST_WAIT), _LONGEST_WAIT)
        if not pool.places_to_wait.acquire(timeout=wait):
            raise Unreplicated("earlier writes still wait for a replica")
        try:
            return self._send_once(commands, replication, time.monotonic() + wait)
        finally:
            pool.places_to_wait.release()

    def _send_once(
        self, commands: Sequence[Command], replication: Replication | None = None, until: float = 0
    ) -> list[Any]:
        pool = self._pool.get()
        idle = pool.idle
        try:
            connection = idle.pop()
        except IndexError:
            connection = self.endpoint.connection()
        try:
            if replication is None:
                replies = self._exchange(connection, commands)
            else:
                exchange = partial(self._exchange, connection)
                replies = replication.send(exchange, partial(_peer, connection), commands, until)
        except BaseException as error:
            connection.disconnect()  # type: ignore[no-untyped-call]
            if isinstance(error, ResponseError) and not isinstance(error, NoScriptError):
                raise self.refusal(error) from None
            raise
        if idle is pool.idle:
            idle.append(connection)
        else:
            # `close` was called meanwhile.
            connection.disconnect()  # type: ignore[no-untyped-call]
        return replies

    def _exchange(self, connection: AbstractConnection, commands: Sequence[Command]) -> list[Any]:
        packed = b"".join([hiredis.pack_command(tuple(one)) for one in commands])  # type: ignore[arg-type]
        connection.send_packed_command([packed], check_health=False)  # type: ignore[no-untyped-call]
        self.has_connected = True
        return [connection.read_response() for _ in commands]

    def refusal(self, error: ResponseError) -> Exception:
        if isinstance(error, OutOfMemoryError):
            return out_of_memory()
        if outage := as_outage(error):
            return outage
        if "user_script:" in str(error) and not str(error).startswith("WRONGTYPE"):
            return ScriptFailed(
                "INTERNAL_ERROR",
                f"one of Stepwell's scripts failed in Redis: {words_of(error)}. Please report it.",
            )
        return StepwellError(
            "UNAVAILABLE",
            f"Redis at {without_password(self.url)} refused a command: {words_of(error)}. "
            "Run `stepwell doctor`.",
        )

    def failure_in_a_script(self, reply: bytes) -> StepwellError:
        """Return the error for one that a script has caught, and replied with."""
        words = reply.decode(errors="replace")
        error = self.refusal(ResponseError(f"{words} (user_script: caught)"))
        return error if isinstance(error, StepwellError) else self.explain(error)

    def is_passing(self, error: BaseException) -> bool:
        """A server that has never answered is taken to be misconfigured, not restarting."""
        if is_denial(error):
            return self.outlasts_denials
        if self.has_connected or isinstance(error, redis.BusyLoadingError):
            return True
        sentinels = self.endpoint.sentinels
        return sentinels is not None and sentinels.have_answered

    def explain(self, error: BaseException) -> StepwellError:
        place, words = without_password(self.url), words_of(error)
        if isinstance(error, Unreplicated):
            return NotReplicated(
                "UNAVAILABLE",
                f"Redis at {place} is not safe from a failover: {words}. "
                "Try again once its replicas follow it.",
            )
        if isinstance(error, AuthenticationError):
            problem = f"Redis at {place} refused the password. Put the right one in redis_url."
        elif isinstance(error, NotNow):
            problem = f"Redis at {place} refuses for now ({words}). If that lasts, read its log."
        elif isinstance(error, Denied):
            problem = f"Redis at {place} denied a command ({words}). Run `stepwell doctor`."
        else:
            problem = (
                f"can't reach Redis at {place} ({words}). "
                "Start it, or correct redis_url or STEPWELL_REDIS_URL."
            )
        return (Outage if self.is_passing(error) else StepwellError)("UNAVAILABLE", problem)

    def close(self) -> None:
        pool = self._pool.get()
        idle, pool.idle = pool.idle, []
        # One at a time, since another thread may still take from this list.
        with suppress(IndexError):
            while True:
                idle.pop().disconnect()  # type: ignore[no-untyped-call]


def _as_a_script(commands: Sequence[Command]) -> list[Command]:
    inner = commands[1:-1] if commands[0][0] == "MULTI" else commands
    words = [word for command in inner for word in (len(command), *command)]
    return [("EVAL", _IGNORE_OOM.source, 0, "", *words)]


def _peer(connection: AbstractConnection) -> tuple[str, int]:
    return (
        (connection.host, connection.port) if isinstance(connection, redis.Connection) else ("", 0)
    )


def out_of_memory() -> StepwellError:
    return NoRoom(
        "LIMIT_EXCEEDED",
        "Redis is out of memory for new work. Raise its maxmemory, or lower retention.",
    )
