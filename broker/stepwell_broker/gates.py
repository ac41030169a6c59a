"""What all workers together may ask of a provider: its limits, and a breaker for each model."""

from stepwell_broker import scripts
from stepwell_broker.leases import Lease
from stepwell_broker.plans import Write
from stepwell_shared.settings import Provider

FAILURES_THAT_OPEN = 3


class Passage:
    """One call's way past a provider's gate and its model's breaker."""

    def __init__(self, lease: Lease, alias: str, provider: Provider, model: str) -> None:
        self._lease = lease
        keys, timing = lease.store.keys, lease.store.settings.timing
        self._breaker = keys.breaker(alias, model)
        self._cooldown = round(timing.breaker_cooldown * 1000)
        self.checks: list[Write] = [("breaker", self._breaker, lease.name)]
        self.writes: list[Write] = []
        limits = (provider.max_concurrency or 0, provider.requests_per_minute or 0)
        self._slot = keys.gate(alias) if provider.max_concurrency else ""
        if any(limits):
            gate = keys.gate(alias)
            self.checks.append(("gate", gate, *limits))
            self.writes.append(("enter", gate, *limits, lease.token, round(timing.lease * 1000)))

    def __enter__(self) -> None:
        self._lease.gate = self._slot

    def __exit__(self, *exception: object) -> None:
        if self._slot:
            self._lease.gate = ""
            store = self._lease.store
            store.publish(*store.run(scripts.LEAVE, self._slot, self._lease.token))

    def report(self, model_is_up: bool) -> Write:
        if model_is_up:
            return ("model_answered", self._breaker)
        return ("model_failed", self._breaker, FAILURES_THAT_OPEN, self._cooldown)
