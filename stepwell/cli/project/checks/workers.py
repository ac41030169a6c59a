"""Whether each queue and agent has a worker, and steps really get through."""

from collections.abc import Iterator, Sequence

from stepwell.cli.connection import is_private
from stepwell.cli.display.terminal import counted, duration
from stepwell.cli.local_worker import how_to_serve
from stepwell.cli.project.checks.findings import Finding
from stepwell_broker.leases.probes import probe
from stepwell_broker.redis.store import Store
from stepwell_broker.registry import fleet
from stepwell_broker.registry.catalogue import Catalogue
from stepwell_shared.definitions.catalogue import AgentInfo
from stepwell_shared.settings import (
    DEFAULT_QUEUE,
)

SECONDS_TO_ANSWER = 5
LONG_WAIT_SECONDS = 60


def examine_workers(store: Store, local: list[AgentInfo]) -> Iterator[Finding]:
    workers = fleet.live_workers(store)
    queues = {queue.name: queue for queue in fleet.queues(store) if queue.depth or queue.workers}
    if is_private(store) and not queues:
        yield Finding("ok", "workers", "None runs now. `run` and `dev` start their own.")
        return
    served = {name for worker in workers for name in worker.serves}
    agents = [*local, *(one for one in Catalogue(store).all() if one.name in served)]
    in_use = {DEFAULT_QUEUE, *queues, *(tool.queue for agent in agents for tool in agent.tools)}
    for name in sorted(in_use):
        queue = queues.get(name) or fleet.QueueInfo(name, 0, 0, 0)
        state = f"Queue {name!r} has {counted(queue.workers, 'worker')}"
        state += f" and {counted(queue.depth, 'waiting step')}."
        if not queue.workers:
            yield Finding("problem", "workers", state, f"Start one: {how_to_serve(name)}")
        elif queue.oldest_seconds > LONG_WAIT_SECONDS:
            state += f" The oldest has waited {duration(queue.oldest_seconds)}."
            yield Finding("warning", "workers", state, "Add workers, or raise --concurrency.")
        else:
            yield Finding("ok", "workers", state)
    yield from _round_trips(store, workers)
    for agent in local:
        if workers and agent.name not in served:
            problem = f"No live worker has agent {agent.name!r}."
            yield Finding("problem", "workers", problem, "Restart the workers on this code.")


def _round_trips(store: Store, workers: Sequence[fleet.WorkerInfo]) -> Iterator[Finding]:
    """A worker may be listed, and still take no step."""
    queues = sorted({queue for worker in workers for queue in worker.queues})
    for queue, reach in probe(store, queues, SECONDS_TO_ANSWER).items():
        step = f"A step sent to queue {queue!r}"
        slots = sum(worker.concurrency for worker in workers if queue in worker.queues)
        if reach == "committed":
            yield Finding("ok", "workers", f"{step} was done.")
        elif reach == "claimed":
            problem = f"{step} was claimed, and not finished in {SECONDS_TO_ANSWER} s."
            yield Finding("problem", "workers", problem, "Read the workers' logs.")
        elif fleet.count_running_steps(store) >= slots:
            problem = f"{step} is waiting, as every slot seems to be taken."
            yield Finding("warning", "workers", problem, "Add workers, or raise --concurrency.")
        else:
            problem = f"{step} was not claimed in {SECONDS_TO_ANSWER} s, though a worker is listed."
            cure = "Read its log: it may be stalled, an older Stepwell, or no longer consuming."
            yield Finding("problem", "workers", problem, cure)
