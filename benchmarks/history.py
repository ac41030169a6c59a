"""What it costs a worker to copy its runs to PostgreSQL, what they leave in Redis, and asking."""

import statistics
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from benchmarks.contender import timed
from benchmarks.deployment import Deployment, deployment
from benchmarks.findings import Finding, at_most
from benchmarks.plan import Plan
from benchmarks.processes import run_to_end
from benchmarks.stand_in import StandIn
from benchmarks.stored_history import ask_a_full_history, fill
from benchmarks.stores import Store, private_postgres
from benchmarks.workload import new_jobs

_ROUNDS = 3


@contextmanager
def with_history(model: StandIn, hot_retention: float = 0) -> Iterator[tuple[Deployment, Store]]:
    """Yield a deployment and the empty PostgreSQL that has its history."""
    with (
        private_postgres() as postgres,
        deployment(model, history=(postgres.url, hot_retention)) as made,
    ):
        run_to_end([sys.executable, "-m", "stepwell", "history", "migrate"], cwd=made.project)
        yield made, postgres


def _at_full_speed(stepwell: Deployment, model: StandIn, runs: int) -> tuple[float, float, float]:
    """Return a run's seconds and its worker's CPU, and the seconds by which copying ends later."""
    jobs, cpu, began = new_jobs(runs), stepwell.worker.cpu_seconds(), time.monotonic()
    timed(stepwell, model, jobs)
    ended = time.monotonic()
    stepwell.worker.wait_until(lambda: not stepwell.redis.zcard("stepwell:uncopied"), "copy")
    lag = time.monotonic() - ended
    return (ended - began) / runs, (stepwell.worker.cpu_seconds() - cpu) / runs, lag


def history(model: StandIn, plan: Plan) -> list[Finding]:
    runs = plan.sized(1000)
    with deployment(model) as plain, with_history(model, hot_retention=3600) as (copying, _):
        for stepwell in (plain, copying):
            stepwell.start_workers(slots=plan.slots)
            _at_full_speed(stepwell, model, plan.sized(200))
        # In turns, so that whatever else the machine does falls on both.
        rounds = [
            [_at_full_speed(stepwell, model, runs) for stepwell in (plain, copying)]
            for _ in range(_ROUNDS)
        ]
    findings = []
    for index, what in enumerate(("Time", "A worker's CPU")):
        without, with_it = (
            statistics.median(one[side][index] for one in rounds) for side in (0, 1)
        )
        detail = f"{with_it * 1000:.2f} ms against {without * 1000:.2f} ms"
        label = f"{what} for a run that is copied to PostgreSQL, against one that is not"
        findings.append(
            Finding(label, with_it / without if without else None, "x", at_most(1.15), detail)
        )
    lag = max(one[1][2] for one in rounds)
    label = f"From the end of {runs:,} runs at full speed until all are copied"
    return [*findings, Finding(label, lag, "s", at_most(2)), *_once_moved(model, plan)]


def _once_moved(model: StandIn, plan: Plan) -> list[Finding]:
    runs = plan.sized(500)
    with with_history(model) as (stepwell, postgres):
        stepwell.start_workers(slots=plan.slots)
        sizes = []
        for _ in range(2):
            timed(stepwell, model, new_jobs(runs))
            stepwell.worker.wait_until(lambda: not stepwell.redis.keys("stepwell:run:*"), "move")
            sizes.append(stepwell.stored_bytes())
        stored = max(1000, plan.sized(1_000_000))
        asked = ask_a_full_history(stepwell.client, postgres, stored, fill(stepwell, stored))
    left = max(0, sizes[1] - sizes[0]) / runs
    return [
        Finding("Redis memory for a run that has moved to SQL", left, "B", at_most(200)),
        *asked,
    ]
