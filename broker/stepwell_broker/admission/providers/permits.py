"""Leave to make one call under a rate limit: a tool's, or a provider's with a model's breaker."""

from functools import lru_cache
from typing import NamedTuple

from stepwell_broker.redis.batch import Check, Write
from stepwell_broker.redis.keys import Keys
from stepwell_broker.redis.scripts import Script
from stepwell_broker.redis.store import Store
from stepwell_shared.records.usage import Usage
from stepwell_shared.records.waitlists import Breaker, RateLimit
from stepwell_shared.settings import Provider

FAILURES_THAT_OPEN = 3

_IS_RATE_LIMITED = Script("admission/providers/is_rate_limited")
_RELEASE_PERMIT = Script("admission/providers/release_permit")


class PermitIsFree(Check, frozen=True, tag="permit_is_free"):
    """There is a permit for this step, beside those for the woken and for waiters ahead of it."""

    step_id: str
    rate_limit: str
    at_once: int
    a_minute: int
    token_limit: int = 0
    tokens: int = 0


class TakePermit(Write, frozen=True, tag="take_permit"):
    permit: str
    rate_limit: str
    at_once: int
    a_minute: int
    lease: int


class ReserveTokens(Write, frozen=True, tag="reserve_tokens"):
    permit: str
    rate_limit: str
    tokens: int


class SettleTokens(Write, frozen=True, tag="settle_tokens"):
    """Count what a call used, for a minute from now, in place of what it reserved."""

    permit: str
    rate_limit: str
    reserved: int
    used: int


class BreakerAllows(Check, frozen=True, tag="breaker_allows"):
    """The breaker is closed, or this step is the one that may try the model again."""

    step_id: str
    breaker: str


class CloseBreaker(Write, frozen=True, tag="close_breaker"):
    breaker: str


class CountFailure(Write, frozen=True, tag="count_failure"):
    """At the `opens_at`th failure in a row, open the breaker for `cooldown` ms."""

    breaker: str
    opens_at: int
    cooldown: int


class ToolLimits(NamedTuple):
    """A tool's limits, under the names that a provider's have."""

    max_concurrency: int | None
    requests_per_minute: int | None
    tokens_per_minute: None = None


@lru_cache(maxsize=1024)
def _guarding(keys: Keys, callee: Breaker | RateLimit) -> tuple[str, RateLimit, str]:
    """Return the key of its breaker, if it has one, its rate limit, and that one's key."""
    if isinstance(callee, RateLimit):
        return "", callee, keys.waitlist(callee)
    rate_limit = RateLimit(callee.provider, callee.key_digest)
    return keys.waitlist(callee), rate_limit, keys.waitlist(rate_limit)


class Permit:
    """It is taken in the commit that starts the call: together with the money, or not at all.

    The step's lease puts `checks` and `start_writes` in that commit, and `end_writes` in its last.
    A model is named by its breaker. A tool has none.
    """

    def __init__(
        self,
        store: Store,
        step_id: str,
        token: str,
        callee: Breaker | RateLimit,
        limits: Provider | ToolLimits,
    ) -> None:
        self._store, self._step_id, self._name = store, step_id, f"{step_id} {token}"
        self._breaker, self.waitlist, self._rate_limit = _guarding(store.keys, callee)
        self._limits = (limits.max_concurrency or 0, limits.requests_per_minute or 0)
        self._token_limit = limits.tokens_per_minute or 0
        self._is_limited = any(self._limits) or self._token_limit > 0
        self._tokens = 0
        self.end_writes: list[Write] = []
        # The rate limit under which it must be renewed with the lease, while the call is in flight.
        self.held_under = ""

    @property
    def checks(self) -> list[Check]:
        checks: list[Check] = [BreakerAllows(self._step_id, self._breaker)] if self._breaker else []
        if self._is_limited:
            limits = (*self._limits, self._token_limit, self._tokens)
            checks.append(PermitIsFree(self._step_id, self._rate_limit, *limits))
        return checks

    @property
    def start_writes(self) -> list[Write]:
        writes: list[Write] = []
        if any(self._limits):
            lease = self._store.lease_ms
            writes.append(TakePermit(self._name, self._rate_limit, *self._limits, lease))
        if self._tokens:
            writes.append(ReserveTokens(self._name, self._rate_limit, self._tokens))
        return writes

    def reserve(self, most_tokens: int) -> None:
        """Have the call hold tokens. One that might pass the whole limit holds all of it."""
        self._tokens = min(most_tokens, self._token_limit)

    def is_rate_limited(self, least_tokens: int = 0) -> bool:
        """Say whether the rate limit would refuse the call now."""
        # One that can never fit has nothing to wait for, and is told so once its run is open.
        if not self._is_limited or 0 < self._token_limit <= least_tokens:
            return False
        asked = (self._step_id, self._breaker, self._rate_limit, *self._limits)
        return bool(self._store.run(_IS_RATE_LIMITED, *asked, self._token_limit, least_tokens))

    def hold(self) -> None:
        """Have the worker renew the permit until `give_back`, whatever becomes of the lease."""
        at_once, _ = self._limits
        self.held_under = self._rate_limit if at_once else ""

    def give_back(self) -> None:
        if self.held_under:
            self.held_under = ""
            self._store.set_clock(self._store.run(_RELEASE_PERMIT, self._rate_limit, self._name))

    def __enter__(self) -> None:
        """Hold the permit for its call, and give it back even if the lease is lost."""
        self.hold()

    def __exit__(self, *exception: object) -> None:
        self.give_back()

    def report(self, model_is_up: bool, usage: Usage | None) -> None:
        """Have the breaker told how the call went. With no `usage`, its reservation stands."""
        if model_is_up:
            self.end_writes = [CloseBreaker(self._breaker)]
        else:
            cooldown = round(self._store.settings.timing.breaker_cooldown * 1000)
            self.end_writes = [CountFailure(self._breaker, FAILURES_THAT_OPEN, cooldown)]
        if self._tokens and usage is not None:
            used = usage.total_tokens
            self.end_writes.append(SettleTokens(self._name, self._rate_limit, self._tokens, used))
