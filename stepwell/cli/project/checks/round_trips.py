"""Whether steps really get through: a worker may be listed, and still take none."""

from collections.abc import Iterator, Sequence

from stepwell.cli.project.checks.findings import Finding
from stepwell_broker.leases.probes import probe
from stepwell_broker.redis.store import Store
from stepwell_broker.registry.fleet import WorkerInfo, count_running_steps

SECONDS_TO_ANSWER = 5


def round_trips(store: Store, workers: Sequence[WorkerInfo]) -> Iterator[Finding]:
    queues = sorted({queue for worker in workers for queue in worker.queues})
    for queue, reach in probe(store, queues, SECONDS_TO_ANSWER).items():
        step = f"A step sent to queue {queue!r}"
        slots = sum(worker.concurrency for worker in workers if queue in worker.queues)
        if reach == "committed":
            yield Finding("ok", "workers", f"{step} was done.")
        elif reach == "claimed":
            problem = f"{step} was claimed, and not finished in {SECONDS_TO_ANSWER} s."
            yield Finding("problem", "workers", problem, "Read the workers' logs.")
        elif count_running_steps(store) >= slots:
            problem = f"{step} is waiting, as every slot seems to be taken."
            yield Finding("warning", "workers", problem, "Add workers, or raise --concurrency.")
        else:
            problem = f"{step} was not claimed in {SECONDS_TO_ANSWER} s, though a worker is listed."
            cure = "Read its log: it may be stalled, an older Stepwell, or no longer consuming."
            yield Finding("problem", "workers", problem, cure)
