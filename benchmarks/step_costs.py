"""The CPU that a step takes, and whether that stays flat as something grows."""

import statistics
from collections.abc import Sequence
from itertools import pairwise

from benchmarks.contender import timed
from benchmarks.deployment import Deployment
from benchmarks.findings import Finding, at_most
from benchmarks.plan import Plan
from benchmarks.stand_in import StandIn
from benchmarks.workload import Job, check, new_jobs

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


def draining_cost(stepwell: Deployment, model: StandIn, plan: Plan, jobs: Sequence[Job]) -> float:
    """Start a worker on these queued jobs, and return the same cost for the first of their steps.

    The backlog drains all the while, so the model's count says how much work was done.
    """
    model.reset()
    stepwell.start_workers(slots=plan.slots)
    marks = []
    # The first stretch only warms it up.
    for stretch in range(1, 5):
        calls = stretch * plan.sized(600)
        stepwell.worker.wait_until(lambda n=calls: model.count() >= n, "make its calls")
        marks.append((cpu_ms(stepwell), model.count() * jobs[0].steps / jobs[0].model_calls))
    stepwell.stop_workers()
    ended = [stepwell.client.run(run.id) for run in stepwell.client.runs.list(status="succeeded")]
    made, by_answer = model.calls(), {job.answer: job for job in jobs}
    answers = stepwell.collect(ended)
    done = [by_answer.get(str(answer), jobs[0]) for answer in answers]
    check(done, answers, {job.prompt: made.get(job.prompt, 0) for job in done})
    return statistics.median(
        (cpu - cpu_before) / max(1, steps - steps_before)
        for (cpu_before, steps_before), (cpu, steps) in pairwise(marks)
    )


def flat(what: str, costs: dict[int, float]) -> Finding:
    (few, cost), (many, later_cost) = costs.items()
    return Finding(
        f"CPU for a step with {many:,} {what}, against {few:,}",
        later_cost / cost if cost else None,
        "x",
        at_most(NOISE),
        f"{later_cost:.2f} ms against {cost:.2f} ms",
    )
