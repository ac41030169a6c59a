"""A benchmark's results: what was measured and where, its medians, and the targets."""

import os
import platform
import re
import statistics
import sys
from dataclasses import dataclass
from datetime import date
from importlib.metadata import version
from pathlib import Path

import psutil
from msgspec import DecodeError, json, to_builtins

from benchmarks.comparison import CROWD_DELAY, Figures
from benchmarks.contender import DBOS, LANGGRAPH, STEPWELL_ALWAYS, TITLES
from benchmarks.findings import Finding, at_least, at_most
from benchmarks.peers.remote import pinned_versions
from benchmarks.plan import Plan
from benchmarks.processes import run_to_end
from benchmarks.stores import postgres_programs, redis_program
from benchmarks.workload import BenchmarkError

# Like for like: the peers sync to disk at each commit.
ALWAYS = STEPWELL_ALWAYS
# (what is compared, the figure, the contender above the line, the one below it, the least ratio)
RATIOS = (
    ("Throughput, times DBOS's", "runs_per_second", ALWAYS, DBOS, 10),
    ("Throughput, times LangGraph's", "runs_per_second", ALWAYS, LANGGRAPH, 6),
    ("CPU for a run: DBOS's over Stepwell's", "cpu_ms", DBOS, ALWAYS, 3),
    ("Latency: DBOS's over Stepwell's", "latency_ms", DBOS, ALWAYS, 7),
    ("Workflows of five calls, times DBOS's", "workflows_per_second", ALWAYS, DBOS, 4),
)
# (what is measured, the figure, what it is divided by, its unit, the most that it may be)
BOUNDS = (
    ("Time with a slow model, times the floor of 3 s", "crowd_seconds", 3 * CROWD_DELAY, "x", 1.7),
    ("Peak memory with a slow model", "peak_mb", 1, "MB", 200),
    ("Round trips to Redis for a step", "round_trips_per_step", 1, "", 1.5),
    ("Redis commands for a step, those inside scripts included", "commands_per_step", 1, "", 16),
)


@dataclass(frozen=True)
class Results:
    plan: Plan
    setting: str
    overridden: list[str]
    rounds: dict[str, list[Figures]]
    growth: list[Finding]

    def median(self, contender: str, figure: str) -> float | None:
        taken = [each[figure] for each in self.rounds.get(contender, ()) if figure in each]
        return statistics.median(taken) if taken else None

    def targets(self) -> list[Finding]:
        """Return each target of the comparison for which both sides were measured."""
        findings = []
        for label, figure, upper, lower, least in RATIOS:
            above, below = self.median(upper, figure), self.median(lower, figure)
            if above and below:
                findings.append(Finding(label, above / below, "x", at_least(least)))
        for label, figure, divisor, unit, most in BOUNDS:
            if value := self.median(ALWAYS, figure):
                findings.append(Finding(label, value / divisor, unit, at_most(most)))
        return findings

    def save(self, file: Path) -> None:
        judged = [to_builtins(each) | {"holds": each.holds} for each in self.targets()]
        record = to_builtins(self, enc_hook=str) | {"targets": judged}
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(json.format(json.encode(record)) + b"\n")


def load(file: Path) -> Results:
    try:
        return json.decode(file.read_bytes(), type=Results, dec_hook=lambda kind, text: kind(text))
    except DecodeError as error:
        raise BenchmarkError(f"{file} is not a benchmark's result file: {error}.") from None


def _version_of(program: str | Path) -> str:
    return str(re.findall(r"\d+(?:\.\d+)+", run_to_end([program, "--version"]))[0])


def describe_setting(plan: Plan) -> str:
    """Return a sentence on the machine and the versions."""
    cpuinfo = Path("/proc/cpuinfo")
    named = re.findall(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else []
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()
    memory = psutil.virtual_memory().total / 2**30
    versions = {
        "Python": platform.python_version(),
        "Stepwell": version("stepwell"),
        "Celery": version("celery"),
        Path(redis_program()).name: _version_of(redis_program()),
    }
    if {DBOS, LANGGRAPH} & {*plan.contenders}:
        pins = pinned_versions()
        versions["PostgreSQL"] = _version_of(postgres_programs() / "postgres")
        versions["Pydantic AI"] = pins["pydantic-ai-slim"]
        versions |= {TITLES[name]: pins[name] for name in (DBOS, LANGGRAPH)}
    software = ", ".join(f"{name} {number}" for name, number in versions.items())
    return (
        f"Measured on {date.today()} on {platform.system()} with {cores} cores "
        f"({named[0] if named else platform.machine()}) and {memory:.0f} GiB: {software}."
    )
