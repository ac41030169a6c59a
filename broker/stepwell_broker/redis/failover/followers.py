"""redis-py's connections, made to whichever server the Sentinels name."""

import socket
from contextlib import suppress
from typing import Any

import redis

from stepwell_broker.redis.failover.reports import Address
from stepwell_broker.redis.failover.sentinels import Sentinels


class MasterConnection(redis.Connection):
    def __init__(self, *, sentinels: Sentinels, **options: Any) -> None:
        self._sentinels = sentinels
        super().__init__(**options)  # type: ignore[no-untyped-call]

    def _connect(self) -> Any:
        self.host, self.port = self._sentinels.follow(self)
        return super()._connect()  # type: ignore[no-untyped-call]

    def is_open(self) -> bool:
        return self._sock is not None

    def hang_up_unless(self, master: Address) -> None:
        # In this order, since a new socket is made after its address is set.
        if (sock := self._sock) and (self.host, self.port) != master:
            with suppress(OSError):
                # Beneath TLS, whose state belongs to the thread that is reading.
                socket.socket.shutdown(sock, socket.SHUT_RDWR)


class TlsMasterConnection(MasterConnection, redis.SSLConnection):
    pass
