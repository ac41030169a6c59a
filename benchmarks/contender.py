"""What the measures need of a runtime."""

import time
from collections.abc import Sequence
from typing import Protocol

from benchmarks.processes import Process
from benchmarks.stand_in import StandIn
from benchmarks.stores import Store
from benchmarks.workload import Job, check

STEPWELL = "stepwell"
STEPWELL_ALWAYS = "stepwell-always"
DBOS = "dbos"
LANGGRAPH = "langgraph"
TITLES = {
    STEPWELL: "Stepwell",
    STEPWELL_ALWAYS: "Stepwell, fsync always",
    DBOS: "DBOS",
    LANGGRAPH: "LangGraph",
}


class Contender(Protocol):
    @property
    def worker(self) -> Process: ...

    @property
    def store(self) -> Store: ...

    def answer(self, jobs: Sequence[Job]) -> Sequence[object]:
        """Submit all the jobs at once, and return their answers in order."""

    def add_in_a_workflow(self, starts: Sequence[int]) -> Sequence[object]:
        """Submit a workflow for each number at once, and return their totals in order."""

    def make_room(self, runs: int) -> None:
        """Let the worker have this many calls in flight."""

    def store_counters(self) -> dict[str, float]:
        """Return running totals of what the store has been asked to do."""


def timed(contender: Contender, model: StandIn, jobs: Sequence[Job], delay: float = 0) -> float:
    """Return the seconds from the first submit to the last answer, if all the work was right."""
    model.reset(delay)
    began = time.perf_counter()
    answers = contender.answer(jobs)
    seconds = time.perf_counter() - began
    check(jobs, answers, model.calls())
    return seconds
