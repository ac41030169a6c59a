"""Waiting, on the connection that wrote or read, until no failover can take that back.

WAIT alone proves little. It counts replicas without naming them, and a replaced master may still
have one that acknowledges. So WAIT only does the waiting, and a `Rule` then judges by name.
"""

import math
import time
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import redis

from stepwell_broker.redis import Command
from stepwell_broker.redis.failover.reports import Address, MasterReport, master_report
from stepwell_broker.redis.outages import Unreplicated

# Sends commands on one and the same connection.
Exchange = Callable[[Sequence[Command]], list[Any]]

REPORT = ("INFO", "replication")
_WAIT_MS = 100
# For this many seconds after a wait has succeeded, the replicas are presumed to be there.
_PRESUMED_FOR = 1.0


class Rule(Protocol):
    """Says whom to wait for."""

    def expected(self) -> int:
        """Return how many replicas are likely to acknowledge."""

    def obstacle(
        self, exchange: Exchange, server: Address, report: MasterReport, offset: int
    ) -> str | None:
        """Say why a failover could still lose what `server` had at `offset`, if it could."""


class Replication:
    def __init__(self, rule: Rule, channel: str) -> None:
        self.rule = rule
        # WAIT covers only what its own connection has written, and a read or a repeat writes
        # nothing. A message is replicated as a write is, yet needs no disk and no memory.
        self._mark = ("PUBLISH", channel, "")
        self._succeeded_at = -math.inf

    @property
    def is_presumed_well(self) -> bool:
        return time.monotonic() - self._succeeded_at < _PRESUMED_FOR

    def send(
        self,
        exchange: Exchange,
        server: Callable[[], Address],
        commands: Sequence[Command],
        give_up_at: float,
    ) -> list[Any]:
        """Return the commands' replies, once all that the master had by then is replicated."""
        wait = ("WAIT", max(1, self.rule.expected()), _WAIT_MS)
        *replies, _, before, count, after = exchange([*commands, self._mark, REPORT, wait, REPORT])
        written = master_report(before)
        while True:
            report = master_report(after)
            if not report.is_master or report.replication_id != written.replication_id:
                raise redis.ConnectionError("it has changed its role")
            obstacle = self.rule.obstacle(exchange, server(), report, written.offset)
            if obstacle is None:
                self._succeeded_at = time.monotonic()
                return replies
            if time.monotonic() >= give_up_at:
                self._succeeded_at = -math.inf
                raise Unreplicated(obstacle)
            _, count, after = exchange([self._mark, ("WAIT", count + 1, _WAIT_MS), REPORT])
