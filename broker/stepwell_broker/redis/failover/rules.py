"""Whom to wait for: the replicas that Sentinels could promote, or a given number of them."""

import socket
import time
from collections.abc import Iterable
from functools import lru_cache

import redis
from redis.sentinel import MasterNotFoundError

from stepwell_broker.redis.failover.replication import Exchange
from stepwell_broker.redis.failover.reports import Address, Link, MasterReport, View, spelt
from stepwell_broker.redis.failover.sentinels import Sentinels
from stepwell_broker.redis.scripts import Script

_SHORTFALL = Script("redis/failover/shortfall")
_NO_REPLICA = "no replica has acknowledged"
# A replica reports in each second.
_LONGEST_LAG = 3


class Promotable:
    """Every replica that a Sentinel could promote, and at least one."""

    def __init__(self, sentinels: Sentinels) -> None:
        self._sentinels = sentinels

    def expected(self) -> int:
        return len(self._sentinels.view().promotable)

    def obstacle(
        self, exchange: Exchange, server: Address, report: MasterReport, offset: int
    ) -> str | None:
        view = self._sentinels.view()
        if obstacle := _unacknowledged(view, server, report, offset):
            return obstacle
        # Whichever replica is promoted, whenever, it has the write.
        if not view.has_hidden and not _missing(view.eligible, _caught_up(report, offset)):
            return None
        # One is missing, and was down a moment ago. It may have come back and been promoted
        # since, so only what the Sentinels say after the write can excuse it.
        try:
            view = self._sentinels.ask()
        except MasterNotFoundError:
            return "a replica is missing, and no Sentinel answers"
        if not view.has_majority:
            return "a replica is missing, and too few Sentinels answer or are in redis_url"
        if view.is_failing_over:
            return "a failover is under way"
        return _unacknowledged(view, server, report, offset)


def _unacknowledged(view: View, server: Address, report: MasterReport, offset: int) -> str | None:
    if view.master != server:
        raise redis.ConnectionError(f"the master is now {spelt(view.master)}")
    behind = [link.address for link in report.links if link.offset < offset]
    # One that the Sentinels have not found yet counts as promotable.
    awaited = _missing(view.promotable, _caught_up(report, offset)) + _missing(behind, view.listed)
    if awaited:
        return f"replica {spelt(min(awaited))} has not acknowledged"
    return None if len(behind) < len(report.links) else _NO_REPLICA


def _caught_up(report: MasterReport, offset: int) -> list[Address]:
    return [link.address for link in report.links if link.offset >= offset]


def _missing(wanted: Iterable[Address], found: Iterable[Address]) -> list[Address]:
    """A master and a Sentinel may know one replica, the one by name and the other by number."""
    wanted, found = set(wanted), set(found)
    spare, period = found - wanted, time.monotonic() // 5
    return [
        (host, port)
        for host, port in wanted - found
        if not any(
            port == other_port and _numbers(host, period) & _numbers(other, period)
            for other, other_port in spare
        )
    ]


@lru_cache(maxsize=64)
def _numbers(host: str, period: float) -> frozenset[object]:
    try:
        return frozenset(found[4][0] for found in socket.getaddrinfo(host, None))
    except OSError:
        return frozenset()


class Counted:
    """All of `replicas`. Once some have been gone for longer than a failover takes, the rest.

    Behind one address nobody tells a replica that has died from one that was promoted. But a master
    that is still written to after `grace` seconds can't have been replaced.
    """

    def __init__(self, replicas: int, grace: float, prefix: str) -> None:
        self._replicas, self._grace, self._prefix = replicas, grace, prefix
        self._expected = replicas

    def expected(self) -> int:
        return self._expected

    def obstacle(
        self, exchange: Exchange, server: Address, report: MasterReport, offset: int
    ) -> str | None:
        caught_up, wanted = len(_caught_up(report, offset)), self._wanted(report)
        self._expected = len(live := _live(report))
        if caught_up == wanted:
            return None
        if not caught_up:
            return _NO_REPLICA
        if all(link.offset >= offset for link in live) and (
            self.note_shortfall(exchange, report) >= self._grace
        ):
            return None
        return (
            f"{caught_up} of {wanted} replicas acknowledged, and the rest are waited for "
            f"until they have been gone for {self._grace:g} s"
        )

    def note_shortfall(self, exchange: Exchange, report: MasterReport) -> float:
        """Return for how many seconds replicas have been missing. All processes share the count."""
        live, wanted = len(_live(report)), self._wanted(report)
        return int(exchange([("EVAL", _SHORTFALL.source, 0, self._prefix, live, wanted)])[0]) / 1000

    def _wanted(self, report: MasterReport) -> int:
        return max(self._replicas, len(report.links))


def _live(report: MasterReport) -> list[Link]:
    return [link for link in report.links if link.lag <= _LONGEST_LAG]
