"""Kombu's Redis transport, for messages that are only hints."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any

import kombu
import msgspec
from kombu.transport import redis
from redis.exceptions import OutOfMemoryError

from stepwell_broker.connections import Command

_PAUSE_BEFORE_SUBSCRIBING_AGAIN = 2.0


class Channel(redis.Channel):  # type: ignore[misc]
    # The dispatcher resends what a worker held. Kombu would dump it to a pickle file.
    do_restore = False
    _collected: list[Command] | None = None
    _subscribe_at = 0.0

    @contextmanager
    def collecting(self) -> Iterator[list[Command]]:
        """Yield the commands for what is published meanwhile, for the caller to send.

        That takes one round trip, and a fraction of the CPU of redis-py's client.
        """
        self._collected = []
        try:
            yield self._collected
        finally:
            self._collected = None

    def _put(self, queue: str, message: dict[str, Any], **options: Any) -> None:
        if self._collected is None:
            super()._put(queue, message, **options)
            return
        key = self.global_keyprefix + self._q_for_pri(queue, message["properties"]["priority"])
        self._collected.append(("LPUSH", key, msgspec.json.encode(message)))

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
        except OutOfMemoryError:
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


class Connection(kombu.Connection):  # type: ignore[misc]
    def get_transport_cls(self) -> type[Transport]:
        return Transport

    def ensure_connection(self, *args: Any, **options: Any) -> Any:
        # Kombu's pause grows to 30 s, for which a worker would sit idle after a long outage.
        pauses = {"interval_start": 0.25, "interval_step": 0.5, "interval_max": 3}
        return super().ensure_connection(*args, **pauses | options)
