"""Results as tables, for the terminal and for the docs alike."""

from collections.abc import Sequence
from dataclasses import dataclass

import rich.table
from rich import box

from benchmarks.comparison import CROWD_DELAY, CROWD_RUNS, THROUGHPUT_RUNS
from benchmarks.contender import TITLES
from benchmarks.findings import Finding
from benchmarks.plan import Plan
from benchmarks.results import Results

_VERDICT = ("Target", "Holds")


@dataclass(frozen=True)
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[str]]

    def markdown(self) -> str:
        """The docs give figures, and leave targets to the terminal."""
        width = sum(name not in _VERDICT for name in self.header)
        lines = [self.header, ["---"] * width, *self.rows]
        return "\n".join(f"| {' | '.join(cells[:width])} |" for cells in lines)

    def for_terminal(self) -> rich.table.Table:
        table = rich.table.Table(*self.header, box=box.SIMPLE_HEAD)
        for row in self.rows:
            table.add_row(*row)
        return table


def amount(value: float | None, unit: str = "") -> str:
    """Return a figure to three digits or so, which is more than any of them deserves."""
    if value is None:
        return "-"
    decimals = 0 if value >= 100 else 1 if value >= 10 else 2
    return with_unit(f"{value:,.{decimals}f}", unit)


def with_unit(number: str, unit: str) -> str:
    return f"{number}{unit}" if unit in ("", "x") else f"{number} {unit}"


def captions(plan: Plan) -> dict[str, tuple[str, str]]:
    """Return the label and the unit of each figure on which contenders are compared."""
    crowd = f"{plan.sized(CROWD_RUNS):,} runs at once, {CROWD_DELAY} s a model call"
    return {
        "runs_per_second": (f"Throughput, {plan.sized(THROUGHPUT_RUNS):,} runs at once", "runs/s"),
        "cpu_ms": ("CPU for a run, worker and store", "ms"),
        "store_cpu_ms": ("The store's part of that", "ms"),
        "latency_ms": ("Median latency, one run at a time", "ms"),
        "workflows_per_second": ("Workflows of five tool calls, no model", "runs/s"),
        "crowd_seconds": (crowd, "s"),
        "peak_mb": ("The worker's peak memory during that", "MB"),
    }


def comparison(results: Results) -> Table:
    rows = []
    for figure, (label, unit) in captions(results.plan).items():
        medians = [results.median(name, figure) for name in results.rounds]
        if any(median is not None for median in medians):
            rows.append([label, *(amount(median, unit) for median in medians)])
    return Table(["One worker process", *(TITLES[name] for name in results.rounds)], rows)


def _judged(finding: Finding) -> list[str]:
    measured = amount(finding.value, finding.unit)
    measured += f" ({finding.detail})" if finding.detail else ""
    if finding.target is None:
        return [finding.label, measured, "", ""]
    bound = with_unit(f"{finding.target.bound:,g}", finding.unit)
    target = f"{'at least' if finding.target.is_floor else 'at most'} {bound}"
    return [finding.label, measured, target, {True: "yes", False: "NO", None: "-"}[finding.holds]]


def ratios(results: Results) -> Table:
    header = ["Stepwell with fsync always", "Measured", *_VERDICT]
    return Table(header, [*map(_judged, results.targets())])


def growth(results: Results) -> Table:
    return Table(["Measure", "Measured", *_VERDICT], [*map(_judged, results.growth)])


TABLES = {table.__name__: table for table in (comparison, ratios, growth)}
