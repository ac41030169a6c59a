"""Kombu's Redis transport, for messages that are only hints."""

from contextlib import suppress
from functools import cached_property
from typing import Any

import kombu
from kombu.transport import redis


class Channel(redis.Channel):  # type: ignore[misc]
    # The dispatcher resends what a worker held. Kombu would dump it to a pickle file.
    do_restore = False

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
