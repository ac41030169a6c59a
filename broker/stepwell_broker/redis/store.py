"""One process's handle on a namespace of Redis."""

import time
from collections.abc import Sequence
from typing import Any

from redis.exceptions import NoScriptError

from stepwell_broker.redis.connections import Command, Connections
from stepwell_broker.redis.keys import Keys
from stepwell_broker.redis.private.server import PrivateRedis
from stepwell_broker.redis.scripts import Script
from stepwell_shared.errors import invalid_config
from stepwell_shared.settings import AGENTS_FOLDER, PROJECT_FILE, Settings, check_redis_url

PRODUCER_PATIENCE = 15
WORKER_PATIENCE = 300


class Store:
    """With no URL given or configured, it joins the project's private Redis until it is closed.

    `patience` is for how many seconds a command is resent while Redis is away. Other packages only
    hand a store to the broker's functions: its keys and commands are for the broker alone.
    """

    def __init__(
        self, settings: Settings, url: str | None = None, patience: float = PRODUCER_PATIENCE
    ) -> None:
        self.settings = settings
        self.keys = Keys(settings.namespace)
        self.lease_ms = round(settings.timing.lease * 1000)
        self.resend_grace_ms = round(settings.timing.resend_grace * 1000)
        self._private: PrivateRedis | None = None
        if url is not None:
            try:
                check_redis_url(url)
            except ValueError as problem:
                raise invalid_config("redis_url", f"{problem}.") from None
        elif settings.redis_url:
            url = settings.redis_url.get_secret_value()
        elif not any((settings.root / name).exists() for name in (PROJECT_FILE, AGENTS_FOLDER)):
            raise invalid_config(
                "redis_url",
                "none is set, and there is no project here to keep a private Redis in. "
                "Set STEPWELL_REDIS_URL, or make a project with `stepwell init`.",
            )
        else:
            self._private = PrivateRedis(settings.root)
            self._private.start()
            url = self._private.url
        self.url: str = url
        self.connections = Connections(url, patience)
        self._clock_offset: float | None = None

    def call(self, *command: str | bytes | int | float) -> Any:
        return self.connections.send([command])[0]

    def pipeline(self, commands: Sequence[Command]) -> list[Any]:
        return self.connections.send(commands) if commands else []

    def transaction(self, commands: Sequence[Command]) -> list[Any]:
        replies: list[Any] = self.connections.send([("MULTI",), *commands, ("EXEC",)])[-1]
        return replies

    def run(
        self, script: Script, *args: str | bytes | int | float, patience: float | None = None
    ) -> Any:
        rest = (0, self.keys.prefix, *args)
        try:
            return self.connections.send([("EVALSHA", script.sha, *rest)], patience)[0]
        except NoScriptError:
            return self.connections.send([("EVAL", script.source, *rest)], patience)[0]

    def set_clock(self, redis_now: int) -> None:
        self._clock_offset = redis_now - time.monotonic() * 1000

    def now(self) -> int:
        """Redis's time in ms, carried forward from its last reply that told it."""
        return self.read_clock() if self._clock_offset is None else self._estimate()

    def read_clock(self) -> int:
        seconds, micros = self.call("TIME")
        self.set_clock(int(seconds) * 1000 + int(micros) // 1000)
        return self._estimate()

    def _estimate(self) -> int:
        return round((self._clock_offset or 0) + time.monotonic() * 1000)

    def close(self) -> None:
        self.connections.close()
        if self._private:
            self._private.stop()
