"""The CPU that a step takes, and whether that stays flat as something grows."""

import statistics

from benchmarks.contender import timed
from benchmarks.deployment import Deployment
from benchmarks.findings import Finding, at_most
from benchmarks.plan import Plan
from benchmarks.stand_in import StandIn
from benchmarks.workload import new_jobs

PROBE_RUNS = 100
NOISE = 1.25
"""The most by which two timings of the same work differ."""


def cpu_ms(stepwell: Deployment) -> float:
    return (stepwell.worker.cpu_seconds() + stepwell.store.process.cpu_seconds()) * 1000


def step_cost(stepwell: Deployment, model: StandIn, plan: Plan) -> float:
    """Return the CPU milliseconds of worker and Redis for a step: the median of three batches."""
    costs = []
    for _ in range(3):
        jobs, before = new_jobs(plan.sized(PROBE_RUNS)), cpu_ms(stepwell)
        timed(stepwell, model, jobs)
        costs.append((cpu_ms(stepwell) - before) / sum(job.steps for job in jobs))
    return statistics.median(costs)


def flat(what: str, costs: dict[int, float]) -> Finding:
    (few, cost), (many, later_cost) = costs.items()
    return Finding(
        f"CPU for a step with {many:,} {what}, against {few:,}",
        later_cost / cost if cost else None,
        "x",
        at_most(NOISE),
        f"{later_cost:.2f} ms against {cost:.2f} ms",
    )
