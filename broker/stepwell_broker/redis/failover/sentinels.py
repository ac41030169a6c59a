"""Keeping up with the Sentinels, and hanging up on a master that they have replaced.

redis-py's own pool believes the first Sentinel that answers, and asks only when it connects. But
a replaced master goes on answering, and one that is cut off says nothing at all.
"""

import math
import os
import threading
import time
import weakref
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import redis
from msgspec.structs import replace
from redis.exceptions import AuthenticationError
from redis.sentinel import MasterNotFoundError, Sentinel

from stepwell_broker.redis.failover.reports import (
    Address,
    SentinelReport,
    View,
    sentinel_report,
    spelt,
    view_of,
)
from stepwell_broker.redis.outages import words_of

TIMEOUT = 1.0
_INTERVAL = 0.25
# With no connection open, the Sentinels are left alone after this many seconds.
_IDLE = 5


class Follower(Protocol):
    """A connection to the master. Both methods are called from another thread."""

    def is_open(self) -> bool: ...

    def hang_up_unless(self, master: Address) -> None: ...


def _silence_of(answer: object) -> str:
    """Say why a Sentinel gave no report."""
    if isinstance(answer, AuthenticationError):
        return "it refused the password; add ?sentinel_password= to redis_url"
    return words_of(answer) if isinstance(answer, Exception) else "no reply"


class _Poller:
    """One Sentinel. It has a thread of its own, so that a silent one holds up no other."""

    def __init__(self, address: Address, client: redis.Redis) -> None:
        self.address, self.client = address, client
        self.is_running = False
        self.wake, self.asking = threading.Event(), threading.Lock()
        self.asked_at = -math.inf
        self.answer: SentinelReport | Exception | None = None


class Sentinels:
    """`options` are redis-py's. `login` is tried if a Sentinel refuses to answer without one."""

    def __init__(
        self,
        addresses: Sequence[Address],
        service: str,
        options: Mapping[str, Any],
        login: Mapping[str, Any],
    ) -> None:
        self.service = service
        self._addresses, self._options, self._login = addresses, options, login
        self._view: View | None = None
        self._start_afresh()
        _all.add(self)

    def _start_afresh(self) -> None:
        self._used_at = -math.inf
        self._changed = threading.Condition()
        self._followers: weakref.WeakSet[Follower] = weakref.WeakSet()
        self._pollers = [_Poller(one, self._client(one)) for one in self._addresses]

    def _client(self, address: Address, **more: Any) -> redis.Redis:
        options = {**self._options, **more}
        client: redis.Redis = Sentinel([address], sentinel_kwargs=options).sentinels[0]
        return client

    @property
    def have_answered(self) -> bool:
        return self._view is not None

    def follow(self, follower: Follower) -> Address:
        """Return the master's address, and hang up for `follower` once that has changed."""
        master = self.view().master
        with self._changed:
            self._followers.add(follower)
        return master

    def view(self) -> View:
        """Return what the Sentinels said last: a fraction of a second ago, if they answer."""
        self._keep_polling()
        with self._changed:
            self._changed.wait_for(self._has_heard, 3 * TIMEOUT)
            if self._view is None:
                raise self._no_master()
            return self._view

    def ask(self) -> View:
        """Return what they say now. One that has stopped answering is not waited for."""
        now = time.monotonic()
        self._keep_polling()
        with self._changed:
            waited = [one for one in self._pollers if not isinstance(one.answer, Exception)]
            for poller in waited:
                poller.wake.set()
            self._changed.wait_for(lambda: all(one.asked_at >= now for one in waited), 3 * TIMEOUT)
            if not (reports := self._reports(since=now)):
                raise self._no_master()
            return view_of(reports, len(self._pollers))

    def answers(self) -> dict[Address, SentinelReport | str]:
        """Return what each said last, or why it said nothing."""
        self._keep_polling()
        with self._changed:
            self._changed.wait_for(lambda: all(one.answer for one in self._pollers), 3 * TIMEOUT)
            answers = {one.address: one.answer for one in self._pollers}
        return {
            address: answer if isinstance(answer, SentinelReport) else _silence_of(answer)
            for address, answer in answers.items()
        }

    def _reports(self, since: float = -math.inf) -> list[SentinelReport]:
        answers = (one.answer for one in self._pollers if one.asked_at >= since)
        return [answer for answer in answers if isinstance(answer, SentinelReport)]

    def _has_heard(self) -> bool:
        pollers = self._pollers
        return all(one.answer for one in pollers) or 2 * len(self._reports()) > len(pollers)

    def _no_master(self) -> MasterNotFoundError:
        reasons = (f"{spelt(one.address)}: {_silence_of(one.answer)}" for one in self._pollers)
        return MasterNotFoundError(f"no Sentinel names {self.service!r}; {'; '.join(reasons)}")

    def _keep_polling(self) -> None:
        with self._changed:
            self._used_at = time.monotonic()
            for poller in self._pollers:
                if not poller.is_running:
                    threading.Thread(
                        target=self._poll, args=(poller,), name="stepwell-sentinel", daemon=True
                    ).start()
                    poller.is_running = True

    def _poll(self, poller: _Poller) -> None:
        while True:
            poller.wake.clear()
            with poller.asking:
                asked_at, answer = time.monotonic(), self._question(poller)
            with self._changed:
                poller.asked_at, poller.answer = asked_at, answer
                self._take_stock()
                self._changed.notify_all()
                is_idle = time.monotonic() - self._used_at > _IDLE
                if is_idle and not any(one.is_open() for one in self._followers):
                    poller.is_running, poller.answer = False, None
                    poller.client.connection_pool.disconnect()
                    return
            poller.wake.wait(_INTERVAL)

    def _take_stock(self) -> None:
        if reports := self._reports():
            self._view = view_of(reports, len(self._pollers))
            for follower in self._followers:
                follower.hang_up_unless(self._view.master)
        elif self._view:
            self._view = replace(self._view, has_majority=False)

    def _question(self, poller: _Poller) -> SentinelReport | Exception:
        try:
            try:
                return self._report_of(poller.client)
            except AuthenticationError:
                if not self._login:
                    raise
            client = self._client(poller.address, **self._login)
            report = self._report_of(client)
            poller.client = client
            return report
        except Exception as error:
            # Whatever it is, it is this Sentinel's answer: the thread must go on.
            return error

    def _report_of(self, client: redis.Redis) -> SentinelReport:
        questions: Any = client.pipeline(transaction=False)
        questions.sentinel_get_master_addr_by_name(self.service)
        questions.sentinel_master(self.service)
        questions.sentinel_slaves(self.service)
        master, state, replicas = replies = questions.execute(raise_on_error=False)
        for reply in replies:
            if isinstance(reply, Exception):
                raise reply
        return sentinel_report(master, state, replicas)


_all: weakref.WeakSet[Sentinels] = weakref.WeakSet()
_paused: list[_Poller] = []


def _before_fork() -> None:
    """In mid-question a thread may hold a lock of the resolver's, which the child would inherit."""
    for poller in [poller for sentinels in _all for poller in sentinels._pollers]:
        poller.asking.acquire()
        _paused.append(poller)


def _in_parent() -> None:
    while _paused:
        _paused.pop().asking.release()


def _in_child() -> None:
    """It has none of the threads, and must not hang up on its parent's connections."""
    _paused.clear()
    for sentinels in _all:
        sentinels._start_afresh()


os.register_at_fork(before=_before_fork, after_in_parent=_in_parent, after_in_child=_in_child)
