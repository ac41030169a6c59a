"""What all workers together may ask of a provider: its limits, and a breaker for each model."""

from collections.abc import Iterator
from contextlib import contextmanager

from stepwell_broker import scripts
from stepwell_broker.leases import Lease
from stepwell_broker.plans import Write
from stepwell_shared.settings import Provider

FAILURES_THAT_OPEN = 3


class Passage:
    """One call's way past a provider's gate and its model's breaker.

    `checks` and `writes` go in the commit that starts the call, so that a slot is taken together
    with the money, or not at all.
    """

    def __init__(self, lease: Lease, alias: str, provider: Provider, model: str) -> None:
        self._lease, self._store = lease, lease.store
        keys, timing = lease.store.keys, lease.store.settings.timing
        self.gate, self.breaker = keys.gate(alias), keys.breaker(alias, model)
        self._cooldown = round(timing.breaker_cooldown * 1000)
        self._limits = (provider.max_concurrency or 0, provider.requests_per_minute or 0)
        self._slot = f"{lease.id} {lease.token}"
        self.checks: list[Write] = [("breaker", self.breaker, lease.name)]
        self.writes: list[Write] = []
        if any(self._limits):
            self.checks.append(("gate", self.gate, lease.name, *self._limits))
            lease_ms = round(timing.lease * 1000)
            self.writes.append(("enter", self.gate, *self._limits, self._slot, lease_ms))

    def is_held_up(self) -> bool:
        """Say whether the gate would refuse the call now."""
        place = (self._lease.id, self.breaker, self.gate)
        return any(self._limits) and bool(self._store.run(scripts.HELD_UP, *place, *self._limits))

    @contextmanager
    def in_flight(self) -> Iterator[None]:
        """Have the slot renewed with the lease, and give it back even if the lease is lost."""
        at_once, _ = self._limits
        self._lease.gate = self.gate if at_once else ""
        try:
            yield
        finally:
            if at_once:
                self._lease.gate = ""
                self._store.publish(*self._store.run(scripts.LEAVE, self.gate, self._slot))

    def report(self, model_is_up: bool) -> Write:
        if model_is_up:
            return ("model_answered", self.breaker)
        return ("model_failed", self.breaker, FAILURES_THAT_OPEN, self._cooldown)
