"""Whether tenants get their shares, and what many of them cost."""

import random
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from datetime import datetime
from typing import Any

from benchmarks.deployment import Deployment, deployment
from benchmarks.findings import Finding, at_most
from benchmarks.plan import Plan
from benchmarks.stand_in import StandIn, stand_in
from benchmarks.step_costs import draining_cost, flat
from benchmarks.workload import Job, check, new_jobs

_STARTS, _ENDS = ("model.started", "tool.started"), ("model.completed", "tool.completed")
_WEIGHTS = {"heavy": 3, "light": 1}


def _submit(stepwell: Deployment, jobs: Sequence[Job], tenant: str) -> list[Any]:
    return stepwell.client.submit_many("adder", [job.prompt for job in jobs], tenant=tenant)


def _alone(stepwell: Deployment, model: StandIn) -> tuple[Any, float]:
    """Return a single run of a tenant of its own, once it has ended, and the seconds it took."""
    jobs, began = new_jobs(1), time.perf_counter()
    runs = _submit(stepwell, jobs, "single")
    answers, seconds = stepwell.collect(runs), time.perf_counter() - began
    check(jobs, answers, {job.prompt: model.calls()[job.prompt] for job in jobs})
    return runs[0], seconds


def _waits(run: Any) -> Iterator[tuple[datetime, datetime]]:
    """Yield when each step was ready, and when it began."""
    ready = run.inspect().created_at
    for event in run.events():
        if event.type in _STARTS:
            yield ready, event.at
        elif event.type in _ENDS:
            ready = event.at


def _starts(stepwell: Deployment, tenant: str) -> Iterator[datetime]:
    """Yield when each step of a tenant began. No worker may be left."""
    for status in ("running", "waiting", "succeeded"):
        for listed in stepwell.client.runs.list(tenant=tenant, status=status):
            try:
                for event in stepwell.client.run(listed.id).events(timeout=0):
                    if event.type in _STARTS:
                        yield event.at
            except TimeoutError:
                continue


def overtaking(model: StandIn, plan: Plan) -> list[Finding]:
    backlog, singles = plan.sized(20_000), []
    with deployment(model) as stepwell:
        _submit(stepwell, new_jobs(backlog), "bulk")
        model.reset(delay=0.02)
        # With one slot, steps begin in the order in which they were given it.
        stepwell.start_workers(slots=1)
        for _ in range(plan.sized(40)):
            time.sleep(random.uniform(0.05, 0.15))
            singles.append(_alone(stepwell, model)[0])
        stepwell.stop_workers()
        others = list(_starts(stepwell, "bulk"))
        waits = [wait for run in singles for wait in _waits(run)]
        ahead = [sum(ready < at < began for at in others) for ready, began in waits]

        model.reset(delay=1)
        stepwell.start_workers(slots=plan.slots)
        stepwell.worker.wait_until(model.count, "call the model")
        slowest = max(_alone(stepwell, model)[1] for _ in range(3))
    behind = f"behind another tenant's {backlog:,}"
    label = f"The most steps that begin while one of a single run waits, {behind}"
    detail = f"{ahead.count(0)} of {len(ahead)} steps saw none"
    return [
        Finding(label, max(ahead), "", at_most(1), detail),
        Finding(f"A run of three model calls of 1 s {behind}, the slowest of three", slowest, "s"),
    ]


def weights(model: StandIn, plan: Plan) -> list[Finding]:
    with deployment(model) as stepwell:
        tenants = {}
        for name, weight in _WEIGHTS.items():
            stepwell.client.tenants.set(name, weight=weight)
            _submit(stepwell, jobs := new_jobs(plan.sized(5000)), name)
            tenants |= {job.prompt: name for job in jobs}
        model.reset()
        stepwell.start_workers(slots=plan.slots)
        wanted = plan.sized(4000)
        stepwell.worker.wait_until(lambda: model.count() >= wanted, "make its calls")
        calls: dict[str, int] = defaultdict(int)
        for prompt, count in model.calls().items():
            calls[tenants[prompt]] += count
    ratio = calls["heavy"] / max(1, calls["light"])
    label = "How far the model calls of tenants with weights 3 and 1 are from 3 to 1"
    detail = f"{calls['heavy']:,} against {calls['light']:,}"
    return [Finding(label, abs(ratio / 3 - 1) * 100, "%", at_most(10), detail)]


def tenants(_: StandIn, plan: Plan) -> list[Finding]:
    """The two sizes drain side by side, so that a busy machine slows both alike."""
    many, queued = plan.sized(10_000), {}
    with ExitStack() as stack:
        for count in (min(10, many // 2), many):
            model, jobs = stack.enter_context(stand_in()), new_jobs(2 * many)
            stepwell = stack.enter_context(deployment(model))
            for number in range(count):
                _submit(stepwell, jobs[number::count], f"tenant-{number}")
            queued[count] = (stepwell, model, plan, jobs)
        with ThreadPoolExecutor() as threads:
            costs = {count: threads.submit(draining_cost, *one) for count, one in queued.items()}
    return [flat("tenants waiting", {count: cost.result() for count, cost in costs.items()})]
