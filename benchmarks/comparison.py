"""The measures that Stepwell and its peers all go through, by the same code."""

import random
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from benchmarks.contender import LANGGRAPH, STEPWELL, STEPWELL_ALWAYS, TITLES, Contender, timed
from benchmarks.deployment import deployment, profiled
from benchmarks.peers.remote import peer
from benchmarks.plan import Plan
from benchmarks.stand_in import StandIn
from benchmarks.workload import ADDEND, PIPELINE_CALLS, BenchmarkError, new_jobs

Figures = dict[str, float]

WARM_UP_RUNS = 10
THROUGHPUT_RUNS = 500
LATENCY_RUNS = 30
CROWD_RUNS = 1000
CROWD_DELAY = 1


def throughput(contender: Contender, model: StandIn, runs: int) -> Figures:
    jobs = new_jobs(runs)
    steps = sum(job.steps for job in jobs)
    processes = (contender.worker, contender.store.process, model.process)
    counters = contender.store_counters()
    before = [process.cpu_seconds() for process in processes]
    seconds = timed(contender, model, jobs)
    worker_ms, store_ms, model_ms = (
        (process.cpu_seconds() - earlier) * 1000
        for process, earlier in zip(processes, before, strict=True)
    )
    return {
        "runs_per_second": runs / seconds,
        "cpu_ms": (worker_ms + store_ms) / runs,
        "worker_cpu_ms": worker_ms / runs,
        "store_cpu_ms": store_ms / runs,
        "stand_in_cpu_ms": model_ms / runs,
        **{
            f"{name}_per_step": (total - counters.get(name, 0)) / steps
            for name, total in contender.store_counters().items()
        },
    }


def latency(contender: Contender, model: StandIn, runs: int) -> Figures:
    pauses = random.Random(0)
    seconds = []
    for job in new_jobs(runs):
        # Back to back, each submit would meet a polling loop at the same point of its cycle.
        time.sleep(pauses.uniform(0, 0.02))
        seconds.append(timed(contender, model, [job]))
    return {"latency_ms": statistics.median(seconds) * 1000}


def pipeline(contender: Contender, model: StandIn, runs: int) -> Figures:
    contender.add_in_a_workflow(range(WARM_UP_RUNS))
    began = time.perf_counter()
    totals = contender.add_in_a_workflow(range(runs))
    seconds = time.perf_counter() - began
    if totals != [start + ADDEND * PIPELINE_CALLS for start in range(runs)]:
        raise BenchmarkError(f"The workflows gave wrong totals: {totals[:3]}")
    return {"workflows_per_second": runs / seconds}


def crowd(contender: Contender, model: StandIn, runs: int) -> Figures:
    with contender.worker.watching_memory() as samples:
        seconds = timed(contender, model, new_jobs(runs), CROWD_DELAY)
    return {"crowd_seconds": seconds, "peak_mb": max(samples) / 1e6}


MEASURES = {
    "throughput": (throughput, THROUGHPUT_RUNS),
    "latency": (latency, LATENCY_RUNS),
    "pipeline": (pipeline, THROUGHPUT_RUNS),
    "crowd": (crowd, CROWD_RUNS),
}


@contextmanager
def entered(name: str, model: StandIn, plan: Plan) -> Iterator[Contender]:
    """Start a contender with one worker on an empty store."""
    if name in (STEPWELL, STEPWELL_ALWAYS):
        with deployment(model, "everysec" if name == STEPWELL else "always") as stepwell:
            stepwell.start_workers(slots=plan.slots)
            yield stepwell
    else:
        with peer(name, model) as other:
            yield other


def _profiling(name: str, measure: str, of: Contender, plan: Plan) -> AbstractContextManager[None]:
    if plan.profile and name in (STEPWELL, STEPWELL_ALWAYS):
        return profiled(of.worker, plan.profile.with_stem(f"{plan.profile.stem}-{measure}"))
    return nullcontext()


def one_round(name: str, model: StandIn, plan: Plan) -> Figures:
    figures: Figures = {}
    with entered(name, model, plan) as contender:
        for measure, (take, full_size) in MEASURES.items():
            if measure in plan.measures and (name, take) != (LANGGRAPH, pipeline):
                runs = plan.sized(full_size)
                if take is crowd:
                    contender.make_room(runs)
                timed(contender, model, new_jobs(plan.sized(WARM_UP_RUNS)))
                with _profiling(name, measure, contender, plan):
                    figures |= take(contender, model, runs)
    return figures


def compare(
    model: StandIn, plan: Plan, announce: Callable[[str], None]
) -> dict[str, list[Figures]]:
    """Return each contender's rounds. They take turns, so a slow minute falls on all alike."""
    if not MEASURES.keys() & plan.measures:
        return {}
    rounds: dict[str, list[Figures]] = {name: [] for name in plan.contenders}
    for number in range(1, plan.rounds + 1):
        for name in plan.contenders:
            announce(f"Round {number} of {plan.rounds}: {TITLES[name]}")
            rounds[name].append(one_round(name, model, plan))
    return rounds
