"""What a wait costs while it lasts, and how soon its run goes on."""

import statistics
import time
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

from benchmarks.contender import timed
from benchmarks.deployment import Deployment, deployment
from benchmarks.findings import Finding, at_most
from benchmarks.plan import Plan
from benchmarks.stand_in import StandIn
from benchmarks.step_costs import cpu_ms, flat, step_cost
from benchmarks.workload import BenchmarkError, Job, check, new_jobs
from stepwell_broker.registry.fleet import count_runs

_AT_ONCE = 1000


def _count(stepwell: Deployment, status: Any) -> int:
    return count_runs(stepwell.client._store)[status]


def _park(stepwell: Deployment, agent: str, jobs: Sequence[Job], **options: Any) -> list[Any]:
    runs: list[Any] = []
    for start in range(0, len(jobs), _AT_ONCE):
        prompts = [job.prompt for job in jobs[start : start + _AT_ONCE]]
        wanted = _count(stepwell, "waiting") + len(prompts)
        runs += stepwell.client.submit_many(agent, prompts, **options)
        stepwell.worker.wait_until(
            lambda n=wanted: _count(stepwell, "waiting") >= n, "park its runs"
        )
    return runs


def parked(model: StandIn, plan: Plan) -> list[Finding]:
    few, many, idle_seconds = plan.sized(100), plan.sized(100_000), plan.sized(30)
    with deployment(model) as stepwell:
        stepwell.start_workers(slots=plan.slots)
        _park(stepwell, "notified-adder", new_jobs(few, tool_calls=1))
        costs, before = {few: step_cost(stepwell, model, plan)}, stepwell.stored_bytes()
        _park(stepwell, "notified-adder", new_jobs(many - few, tool_calls=1))
        size = (stepwell.stored_bytes() - before) / (many - few)
        cpu = cpu_ms(stepwell)
        time.sleep(idle_seconds)
        share = (cpu_ms(stepwell) - cpu) / idle_seconds / 10
        costs[many] = step_cost(stepwell, model, plan)
    return [
        Finding("Redis memory for a run that waits for a notification", size, "B", at_most(4000)),
        Finding(f"CPU of an idle worker and Redis with {many:,} of them", share, "%", at_most(2)),
        flat("parked runs", costs),
    ]


def notified(model: StandIn, plan: Plan) -> list[Finding]:
    with deployment(model, "always") as stepwell:
        stepwell.start_workers(slots=plan.slots)
        timed(stepwell, model, new_jobs(plan.sized(50)))
        model.reset()
        jobs, answers, delays = new_jobs(plan.sized(200), tool_calls=1), [], []
        for job, run in zip(jobs, _park(stepwell, "notified-adder", jobs), strict=True):
            began = time.time()
            stepwell.client.notify(f"sum:{job.start}", int(job.answer))
            answers += stepwell.collect([run])
            delays.append(1000 * (model.latest() - began))
        check(jobs, answers, model.calls())
    label = "Median time from `notify` to the next model request, fsync always"
    return [Finding(label, statistics.median(delays), "ms", at_most(20))]


def sleeps(model: StandIn, plan: Plan) -> list[Finding]:
    with deployment(model, "always") as stepwell:
        # The worker's own dispatcher shares a GIL with the steps that it wakes.
        stepwell.start("dispatcher")
        stepwell.start_workers(slots=plan.slots)
        sample, jobs = new_jobs(plan.sized(500)), new_jobs(plan.sized(10_000), tool_calls=1)
        # A run of five steps takes well over the time of the two before a sleep.
        to_park = 2 + len(jobs) * timed(stepwell, model, sample) / len(sample)
        due = datetime.now(UTC) + timedelta(seconds=to_park)
        model.reset()
        runs = _park(stepwell, "sleeping-adder", jobs, headers={"due": due.isoformat()})
        time.sleep(max(0, due.timestamp() - time.time()))
        stepwell.worker.wait_until(lambda: not _count(stepwell, "waiting"), "wake its runs")
        woken = time.time() - due.timestamp()
        stepwell.collect(runs)
        if model.calls() != {job.prompt: 2 for job in jobs}:
            raise BenchmarkError("Not every run asked the model once after its sleep.")
        asked = model.latest() - due.timestamp()
    label = f"{len(jobs):,} sleeps that are due together"
    return [
        Finding(f"{label}: all runs have their next step queued after", woken, "s", at_most(10)),
        Finding(f"{label}: one worker has made every next model request after", asked, "s"),
    ]
