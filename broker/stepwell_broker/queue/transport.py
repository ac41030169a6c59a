"""Kombu's Redis transport, for messages that are only hints."""

import time
from contextlib import suppress
from functools import cached_property
from queue import Empty
from typing import Any

import kombu
import msgspec
from kombu.connection import ConnectionPool, PooledConnection
from kombu.transport import redis
from kombu.utils.collections import HashedSeq
from kombu.utils.json import loads
from redis.exceptions import NoPermissionError, NoScriptError, OutOfMemoryError, ResponseError

from stepwell_broker.redis.endpoint import Endpoint
from stepwell_broker.redis.keys import Keys
from stepwell_broker.redis.scripts import Script

# More gains nothing: the steps would only queue for the GIL.
_MESSAGES_AT_ONCE = 8
_PAUSE_BEFORE_SUBSCRIBING_AGAIN = 2.0

# The routing key of a batch of task events.
STEP_EVENTS = "task.multi"

_FEED = Script("queue/feed")


class Channel(redis.Channel):  # type: ignore[misc]
    # The dispatcher resends what a worker held. Kombu would dump it to a pickle file.
    do_restore = False
    _subscribe_at = 0.0
    _has_script = _is_fed = False

    def __init__(self, transport: Any, **options: Any) -> None:
        self._endpoint: Endpoint = transport.client.endpoint
        self._keys: Keys = transport.client.keys
        self.connection_class = self._endpoint.connection_class
        super().__init__(transport, **options)

    def _connparams(self, asynchronous: bool = False) -> dict[str, Any]:
        """Kombu reads a URL by rules of its own, and drops most of what redis-py takes."""
        theirs = super()._connparams(asynchronous)
        kept = ("connection_class", "health_check_interval", "max_connections")
        return self._endpoint.options | {name: theirs[name] for name in kept}

    def _brpop_start(self, timeout: float | None = None) -> None:
        """Have the lists fed and pop a few messages, in one round trip."""
        queues, keys = self._queue_cycle.consume(len(self.active_queues)), self._keys
        if not queues:
            return
        # Never more than there are free slots, or steps would wait here and not for any worker.
        count = min(_MESSAGES_AT_ONCE, self.qos.can_consume_max_estimate() or 1)
        script = ("EVALSHA", _FEED.sha) if self._has_script else ("EVAL", _FEED.source)
        lists = [*map(keys.celery_list, queues), *map(keys.bell, queues)]
        wait = self.brpop_timeout if timeout is None else timeout
        commands = [
            (*script, 0, keys.prefix, count, *queues),
            ("BLMPOP", wait or 0, len(lists), *lists, "RIGHT", "COUNT", count),
        ]
        self._in_poll, self._brpop_sent_at = self.client.connection, time.monotonic()
        self._is_fed = False
        self._in_poll.send_packed_command(self._in_poll.pack_commands(commands))

    def _brpop_read(self, **options: Any) -> bool:
        key, messages = self._read_popped(self.client.connection) or (b"", ())
        if not key.decode().startswith(self._keys.celery):
            raise Empty
        queue = key.decode().removeprefix(self._keys.celery)
        self._queue_cycle.rotate(queue)
        for message in messages:
            self.connection._deliver(loads(message), queue)
        return True

    def _read_popped(self, connection: Any) -> Any:
        """Return None, with the poll still open, if only the script has replied so far."""
        try:
            if not self._is_fed:
                self._is_fed = self._has_script = True
                try:
                    connection.read_response()
                except NoScriptError:
                    self._has_script = False
                if not (self._closing or connection.can_read()):
                    return None
            popped = connection.read_response()
        except BaseException:
            # A reply may be left unread.
            connection.disconnect()
            self._in_poll = None
            raise
        self._in_poll = None
        return popped

    def _put_fanout(self, exchange: str, message: Any, routing_key: str, **options: Any) -> None:
        if routing_key != STEP_EVENTS:
            super()._put_fanout(exchange, message, routing_key, **options)
            return
        # They are one long string by now, over which Kombu's encoder is slow.
        with self.conn_or_acquire() as client:
            for topic in self._get_publish_topics(exchange, routing_key):
                client.publish(topic, msgspec.json.encode(message))

    # A full Redis refuses these three, and steps need none of them.
    def _size(self, queue: str) -> int:
        with suppress(OutOfMemoryError):
            return int(super()._size(queue))
        return 0

    def _queue_bind(self, *binding: Any) -> None:
        with suppress(OutOfMemoryError):
            super()._queue_bind(*binding)

    def maybe_refresh_binding_expiry(self) -> None:
        with suppress(OutOfMemoryError):
            super().maybe_refresh_binding_expiry()

    def _receive_one(self, subscription: Any) -> Any:
        try:
            return super()._receive_one(subscription)
        except (OutOfMemoryError, NoPermissionError):
            # A full Redis 8 refuses a subscription too. Only remote control needs it.
            self._in_listen = None
            self._subscribe_at = time.monotonic() + _PAUSE_BEFORE_SUBSCRIBING_AGAIN
            return None

    def _subscribe(self) -> None:
        if time.monotonic() >= self._subscribe_at:
            super()._subscribe()

    @cached_property
    def _shared_client(self) -> Any:
        return super()._create_client()

    def _create_client(self, asynchronous: bool = False) -> Any:
        # Kombu builds a client for each message, which costs more than sending it.
        return super()._create_client(True) if asynchronous else self._shared_client

    def close(self) -> None:
        with suppress(*self.connection_errors):
            super().close()


class Transport(redis.Transport):  # type: ignore[misc]
    Channel = Channel
    # Celery exits on any other kind of error, and reconnects on these.
    connection_errors = (*redis.Transport.connection_errors, ResponseError)


class Connection(kombu.Connection):  # type: ignore[misc]
    endpoint: Endpoint
    keys: Keys

    def __eqhash__(self) -> Any:
        # Kombu shares its pools between connections whose settings look the same.
        return HashedSeq(super().__eqhash__(), self.endpoint)

    def Pool(self, limit: int | None = None, **options: Any) -> ConnectionPool:
        return _Pool(self, limit, **options)

    def get_transport_cls(self) -> type[Transport]:
        return Transport

    def ensure_connection(self, *args: Any, **options: Any) -> Any:
        # Kombu's pause grows to 30 s, for which a worker would sit idle after a long outage.
        pauses = {"interval_start": 0.25, "interval_step": 0.5, "interval_max": 3}
        return super().ensure_connection(*args, **pauses | options)


class _Pooled(PooledConnection, Connection):  # type: ignore[misc]
    def clone(self, **changes: Any) -> Any:
        return self._pool.connection.clone(**changes)


class _Pool(ConnectionPool):  # type: ignore[misc]
    """Kombu's own fills itself with plain connections, which would go by the URL."""

    def new(self) -> _Pooled:
        connection = _Pooled(self, **dict(self.connection._info(resolve=False)))
        connection.endpoint, connection.keys = self.connection.endpoint, self.connection.keys
        return connection


def connection_to(endpoint: Endpoint, keys: Keys) -> type[Connection]:
    """The endpoint goes by the class, since Celery's settings are shown in Flower."""
    return type("Connection", (Connection,), {"endpoint": endpoint, "keys": keys})
