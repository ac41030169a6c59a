"""How Stepwell's costs grow: each measure at a usual size and at ten times that."""

import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

from benchmarks.capacity import capacity
from benchmarks.contender import timed
from benchmarks.deployment import Deployment, deployment
from benchmarks.fairness import overtaking, tenants, weights
from benchmarks.findings import Finding, at_least, at_most
from benchmarks.history import history
from benchmarks.plan import Plan
from benchmarks.processes import run_to_end
from benchmarks.stand_in import StandIn
from benchmarks.step_costs import PROBE_RUNS, draining_cost, flat, step_cost
from benchmarks.waits import notified, parked, sleeps
from benchmarks.workflows import workflows
from benchmarks.workload import check, new_jobs


def scaling(model: StandIn, plan: Plan) -> list[Finding]:
    findings = []
    # Calls are slow enough at both sizes that four workers leave the cores mostly idle.
    for slots, delay, waves in ((2, 0.1, plan.sized(6)), (plan.sized(20), 1, 2)):
        rates = {}
        with deployment(model) as stepwell:
            for workers in (1, 2, 4):
                stepwell.start_workers(workers - len(stepwell.workers), slots)
                timed(stepwell, model, new_jobs(workers * slots, tool_calls=1), delay / 10)
                jobs = new_jobs(workers * slots * waves)
                rates[workers] = len(jobs) / timed(stepwell, model, jobs, delay)
        findings += [
            Finding(
                f"Share of linear throughput: {workers} workers of {slots} slots, {delay} s a call",
                rates[workers] / rates[1] / workers,
                "x",
                at_least(0.85),
                f"{rates[workers]:.1f} runs/s against {rates[1]:.1f} with one",
            )
            for workers in (2, 4)
        ]
    return findings


def _tenfold(usual: int) -> tuple[int, int]:
    return usual, usual * 10


def stored(model: StandIn, plan: Plan) -> list[Finding]:
    with deployment(model) as stepwell:
        stepwell.start_workers(slots=plan.slots)
        probed = 3 * plan.sized(PROBE_RUNS)
        usual, empty = plan.sized(300), stepwell.stored_bytes()
        timed(stepwell, model, new_jobs(usual))
        size = (stepwell.stored_bytes() - empty) / usual
        costs = {usual: step_cost(stepwell, model, plan)}
        timed(stepwell, model, new_jobs(max(0, 9 * usual - probed), tool_calls=0))
        costs[10 * usual] = step_cost(stepwell, model, plan)
    return [flat("stored runs", costs), Finding("Redis memory for a finished run", size, "B")]


def _wait_for_approvals(stepwell: Deployment, runs: list[Any]) -> None:
    def all_waiting() -> bool:
        while runs and runs[-1].status() == "waiting":
            runs.pop()
        return not runs

    stepwell.worker.wait_until(all_waiting, "ask for every approval")


def waiting(model: StandIn, plan: Plan) -> list[Finding]:
    costs, sizes = {}, []
    with deployment(model) as stepwell:
        stepwell.start_workers(slots=plan.slots)
        pending = 0
        for wanted in _tenfold(plan.sized(300)):
            jobs, before = new_jobs(wanted - pending), stepwell.stored_bytes()
            _wait_for_approvals(stepwell, stepwell.submit(jobs, "approved-adder"))
            sizes.append((stepwell.stored_bytes() - before) / len(jobs))
            pending = wanted
            costs[pending] = step_cost(stepwell, model, plan)
    memory = Finding("Redis memory for a run that waits for approval", sizes[-1], "B")
    return [flat("waiting approvals", costs), memory]


def queued(model: StandIn, plan: Plan) -> list[Finding]:
    findings, costs = [], {}
    for backlog in _tenfold(plan.sized(2000)):
        with deployment(model) as stepwell:
            jobs, began = new_jobs(backlog), time.perf_counter()
            stepwell.submit(jobs)
            rate = backlog / (time.perf_counter() - began)
            findings.append(Finding(f"submit_many of {backlog:,}", rate, "runs/s", at_least(3000)))
            size = stepwell.stored_bytes() / backlog
            costs[backlog] = draining_cost(stepwell, model, plan, jobs)
    memory = Finding("Redis memory for a queued run", size, "B")
    return [flat("queued runs", costs), *findings, memory]


def writes(model: StandIn, plan: Plan) -> list[Finding]:
    written = {}
    with deployment(model, "always") as stepwell:
        stepwell.start_workers(slots=plan.slots)
        timed(stepwell, model, new_jobs(2))
        for tool_calls in (2, 25):
            jobs = new_jobs(plan.sized(20), tool_calls)
            before = stepwell.logged_bytes()
            timed(stepwell, model, jobs)
            grown = stepwell.logged_bytes() - before
            written[jobs[0].steps] = grown / sum(job.steps for job in jobs)
    (short, each), (long, later_each) = written.items()
    label = f"Bytes that Redis logs for a step in a run of {long} steps, against {short}"
    detail = f"{later_each:,.0f} B against {each:,.0f} B"
    return [Finding(label, later_each / each, "x", at_most(1.15), detail)]


def long_run(model: StandIn, plan: Plan) -> list[Finding]:
    read = {}
    with deployment(model) as stepwell:
        stepwell.start_workers(slots=plan.slots)
        timed(stepwell, model, new_jobs(2))
        for tool_calls in _tenfold(min(10, plan.sized(10))):
            model.reset()
            jobs, before = new_jobs(1, tool_calls), stepwell.store_counters()["bytes_read"]
            with stepwell.worker.watching_memory() as samples:
                answers = stepwell.collect(stepwell.submit(jobs, "long-adder"))
            read[jobs[0].steps] = (stepwell.store_counters()["bytes_read"] - before) / jobs[0].steps
            check(jobs, answers, model.calls())
    (short, each), (long, later_each) = read.items()
    of, detail = (
        f"a run of {long} steps with 100 KB results",
        f"{later_each:,.0f} B against {each:,.0f} B",
    )
    label = f"Bytes read from Redis for a step in {of}, against {short}"
    return [
        Finding(label, later_each / each, "x", at_most(1.25), detail),
        Finding(f"A worker's peak memory in {of}", max(samples) / 1e6, "MB", at_most(200)),
    ]


def startup(model: StandIn, plan: Plan) -> list[Finding]:
    def seconds(*arguments: str) -> float:
        began = time.perf_counter()
        run_to_end([sys.executable, *arguments])
        return time.perf_counter() - began

    commands = {
        "import stepwell": ["-c", "import stepwell"],
        "stepwell --help": ["-m", "stepwell", "--help"],
    }
    return [
        Finding(label, statistics.median(seconds(*words) for _ in range(5)), "s", at_most(0.4))
        for label, words in commands.items()
    ]


MEASURES = {
    take.__name__: take
    for take in (
        scaling,
        stored,
        waiting,
        parked,
        notified,
        sleeps,
        workflows,
        queued,
        overtaking,
        weights,
        tenants,
        writes,
        long_run,
        capacity,
        history,
        startup,
    )
}


def grow(model: StandIn, plan: Plan, announce: Callable[[str], None]) -> list[Finding]:
    findings = []
    for measure, take in MEASURES.items():
        if measure in plan.measures:
            announce(f"Growth: {measure}")
            findings += take(model, plan)
    return findings
