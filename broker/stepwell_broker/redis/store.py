"""One process's handle on a namespace of Redis."""

import copy
import time
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from redis.exceptions import NoScriptError

from stepwell_broker.redis import Command
from stepwell_broker.redis.connections import Connections
from stepwell_broker.redis.failover.replication import REPORT, Replication
from stepwell_broker.redis.failover.reports import master_report
from stepwell_broker.redis.failover.rules import Counted, Promotable
from stepwell_broker.redis.keys import Keys
from stepwell_broker.redis.private.server import PrivateRedis
from stepwell_broker.redis.scripts import Script
from stepwell_broker.redis.unsent import send_unsent_commit
from stepwell_shared.errors import StepwellError, invalid_config
from stepwell_shared.redis_urls import check_redis_url
from stepwell_shared.settings import Settings

PRODUCER_RETRY_SECONDS = 15
WORKER_RETRY_SECONDS = 300

T = TypeVar("T")


class _Clock:
    """How far Redis's time is ahead of this process's monotonic one, in ms."""

    offset: float | None = None


class Store:
    """With no URL given or configured, it joins the project's private Redis until it is closed.

    `retry_for` is for how many seconds a command is resent while Redis is away. Other packages only
    hand a store to the broker's functions: its keys and commands are for the broker alone.
    """

    def __init__(
        self, settings: Settings, url: str | None = None, retry_for: float = PRODUCER_RETRY_SECONDS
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
        elif not settings.is_project:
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
        self.connections = Connections(url, retry_for)
        self._clock = _Clock()
        self._replication = self._choose_replication()
        # These two are set in the copies that `replicated` makes.
        self._awaited: Replication | None = None
        self._retry_for: float | None = None

    def _choose_replication(self) -> Replication | None:
        replicas, sentinels = self.settings.replicas, self.connections.endpoint.sentinels
        if sentinels and replicas != 0:
            return Replication(Promotable(sentinels), self.keys.replication)
        if replicas and not self._private:
            rule = Counted(replicas, self.settings.timing.replica_grace, self.keys.prefix)
            return Replication(rule, self.keys.replication)
        return None

    @property
    def waits_for_replicas(self) -> bool:
        return self._replication is not None

    def replicated(self, retry_for: float | None = None) -> "Store":
        """Return this store, with replies that come only once no failover can take them back."""
        if self._replication is None:
            return self
        store = copy.copy(self)
        store._awaited, store._retry_for = self._replication, retry_for
        return store

    def read_replicated(
        self, read: Callable[["Store"], T], is_relied_on: Callable[[T], object]
    ) -> T:
        """Read, and if the outside world may act on what was found, read it again replicated.

        That something is missing counts too: a master that was just replaced may lack it.
        """
        if self._replication is None:
            return read(self)
        try:
            if not is_relied_on(found := read(self)):
                return found
        except StepwellError as error:
            if error.code != "NOT_FOUND":
                raise
        return read(self.replicated())

    def require_replicas(self, retry_for: float | None = None) -> None:
        """Raise if a write would not be replicated, while there is still nothing to take back."""
        if self._replication and not self._replication.is_presumed_well:
            self.connections.send([], retry_for, self._replication)

    def count_replicas(self) -> None:
        """Keep up the record of how long a replica has been gone, where one is needed."""
        if self._replication and isinstance(rule := self._replication.rule, Counted):
            report = master_report(self._send([REPORT], retry_for=0)[0])
            rule.note_shortfall(lambda commands: self._send(commands, retry_for=0), report)

    def _send(self, commands: Sequence[Command], retry_for: float | None = None) -> list[Any]:
        send_unsent_commit()
        retry_for = self._retry_for if retry_for is None else retry_for
        return self.connections.send(commands, retry_for, self._awaited)

    def call(self, *command: str | bytes | int | float) -> Any:
        return self._send([command])[0]

    def pipeline(self, commands: Sequence[Command]) -> list[Any]:
        return self._send(commands) if commands else []

    def transaction(self, commands: Sequence[Command]) -> list[Any]:
        replies: list[Any] = self._send([("MULTI",), *commands, ("EXEC",)])[-1]
        return replies

    def run(
        self, script: Script, *args: str | bytes | int | float, retry_for: float | None = None
    ) -> Any:
        rest = (0, self.keys.prefix, *args)
        try:
            return self._send([("EVALSHA", script.sha, *rest)], retry_for)[0]
        except NoScriptError:
            return self._send([("EVAL", script.source, *rest)], retry_for)[0]

    def run_each(self, script: Script, calls: Sequence[Command]) -> list[Any]:
        """Run a script once for each list of arguments, in one round trip."""
        commands: list[Command] = [
            ("EVALSHA", script.sha, 0, self.keys.prefix, *one) for one in calls
        ]
        try:
            return self.pipeline(commands)
        except NoScriptError:
            return self.pipeline([("EVAL", script.source, *commands[0][2:]), *commands[1:]])

    def set_clock(self, redis_now: int) -> None:
        self._clock.offset = redis_now - time.monotonic() * 1000

    def now(self) -> int:
        """Redis's time in ms, carried forward from its last reply that told it."""
        return self.read_clock() if self._clock.offset is None else self._estimate()

    def read_clock(self) -> int:
        seconds, micros = self.connections.send([("TIME",)], self._retry_for)[0]
        self.set_clock(int(seconds) * 1000 + int(micros) // 1000)
        return self._estimate()

    def _estimate(self) -> int:
        return round((self._clock.offset or 0) + time.monotonic() * 1000)

    def give_up_on_outages(self) -> None:
        self.connections.retry_for = 0

    def close(self) -> None:
        self.connections.close()
        if self._private:
            self._private.stop()
