"""Steps for which this worker has no code. In a deploy another worker has it, or soon will."""

import random
import time

from stepwell_broker.leases.lease import Lease
from stepwell_broker.redis.store import Store
from stepwell_broker.registry.catalogue import Catalogue
from stepwell_broker.registry.fleet import WorkerInfo, live_workers
from stepwell_shared.errors import StepwellError
from stepwell_shared.machine import facts as f
from stepwell_shared.machine.state import StepKind

_REMEMBER_FOR = 0.5


class Requeuer:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._started_at = store.now()
        self._seen: tuple[float, list[WorkerInfo]] = (0, [])

    def __call__(self, lease: Lease, needs: tuple[str, ...]) -> None:
        now, wanted, since = self._store.now(), " ".join(needs), None
        if not any(
            wanted in one.serves and lease.step.queue in one.queues for one in self._fleet()
        ):
            # Time in which there may have been no worker at all doesn't count.
            since = max(lease.step.unserved_since or now, self._started_at)
        if since is None or now - since < self._store.settings.timing.deploy_grace * 1000:
            delay = random.uniform(0.05, 0.3) if since is None else random.uniform(0.5, 1)
            lease.finish(f.Deferred(lease.name, delay, unserved_since=since))
        elif lease.step.kind == StepKind.HOOK:
            lease.finish(f.FollowUpDone(lease.name))
        else:
            lease.finish(self._ending(lease, needs))

    def _fleet(self) -> list[WorkerInfo]:
        if time.monotonic() - self._seen[0] > _REMEMBER_FOR:
            self._seen = (time.monotonic(), live_workers(self._store))
        return self._seen[1]

    def _ending(self, lease: Lease, needs: tuple[str, ...]) -> f.Halt:
        try:
            Catalogue(self._store).find(needs[0])
        except StepwellError as error:
            if error.code != "NOT_FOUND":
                raise
            return f.Halt(error.code, error.message)
        parts = zip(("agent", "tool", "version"), needs, strict=False)
        missing = " of ".join(reversed([f"{kind} {name!r}" for kind, name in parts]))
        grace = self._store.settings.timing.deploy_grace
        return f.Halt(
            "DEFINITION_CHANGED",
            f"for {grace:g} s no worker of queue {lease.step.queue!r} has had {missing}. "
            "Deploy it again, or submit a new run.",
        )
