"""Which workers are alive, and how much is waiting for them."""

import msgspec
from msgspec import Struct

from stepwell_broker.redis.store import Store
from stepwell_shared.records.outcomes import STATUSES, Status
from stepwell_shared.values import to_json


class WorkerInfo(Struct, frozen=True):
    """`serves` has each agent's name, and "agent tool" and "agent tool version" for its tools."""

    id: str
    queues: tuple[str, ...]
    concurrency: int
    serves: frozenset[str]


class QueueInfo(Struct, frozen=True):
    """`depth` counts the steps that are ready and unclaimed."""

    name: str
    depth: int
    oldest_seconds: float
    workers: int


def announce(store: Store, worker: WorkerInfo) -> bool:
    """Say that a worker lives, for one lease. Return whether Redis had forgotten it."""
    known = extend_listing(store, worker.id)
    if not known:
        store.call("SET", store.keys.worker(worker.id), to_json(worker), "PX", store.lease_ms)
    return not known


def extend_listing(store: Store, worker_id: str) -> bool:
    """Keep a worker listed for one more lease. Return whether Redis still knows it."""
    now, life = store.now(), store.lease_ms
    known, *_ = store.pipeline(
        [
            ("PEXPIRE", store.keys.worker(worker_id), life),
            ("ZREMRANGEBYSCORE", store.keys.workers, "-inf", now),
            ("ZADD", store.keys.workers, now + life, worker_id),
        ]
    )
    return bool(known)


def deregister(store: Store, worker_id: str) -> None:
    commands = [("DEL", store.keys.worker(worker_id)), ("ZREM", store.keys.workers, worker_id)]
    store.connections.send(commands, retry_for=0)


def live_workers(store: Store) -> list[WorkerInfo]:
    listed = sorted(store.call("ZRANGE", store.keys.workers, 0, -1))
    stored = store.pipeline([("GET", store.keys.worker(one.decode())) for one in listed])
    return [msgspec.json.decode(one, type=WorkerInfo) for one in stored if one]


def queues(store: Store) -> list[QueueInfo]:
    """Return every queue that has had a step or has a worker."""
    workers, now = live_workers(store), store.read_clock()
    lanes = [lane.decode() for lane in store.call("ZRANGE", store.keys.lanes, 0, -1)]
    indexes = [*map(store.keys.lane, lanes), *map(store.keys.backlog, lanes)]
    depths = store.pipeline([("ZCARD", index) for index in indexes])
    heads = store.pipeline([("ZRANGE", index, 0, 0, "WITHSCORES") for index in indexes])
    found = {name: (0, 0.0) for worker in workers for name in worker.queues}
    for lane, depth, head in zip(lanes * 2, depths, heads, strict=True):
        name = lane.partition(":")[0]
        total, oldest = found.get(name, (0, 0.0))
        found[name] = (total + depth, max(oldest, (now - float(head[1])) / 1000 if head else 0))
    return [
        QueueInfo(name, *found[name], sum(name in worker.queues for worker in workers))
        for name in sorted(found)
    ]


def count_runs(store: Store, tenant: str | None = None) -> dict[Status, int]:
    counts = store.pipeline([("ZCARD", store.keys.runs_of(tenant, status)) for status in STATUSES])
    return dict(zip(STATUSES, counts, strict=True))


def count_running_steps(store: Store) -> int:
    return int(store.call("ZCARD", store.keys.leases))
