"""Writing results into the docs' performance page, between its markers."""

import re
from pathlib import Path

from benchmarks.chart import chart
from benchmarks.plan import Plan
from benchmarks.processes import REPOSITORY
from benchmarks.results import Results
from benchmarks.tables import TABLES
from benchmarks.workload import BenchmarkError

PAGE = REPOSITORY / "docs/operations/performance.md"


def check_publishable(plan: Plan, overridden: list[str]) -> None:
    """Raise unless the figures will be what the page says they are."""
    if overridden:
        raise BenchmarkError(f"The docs give default settings: unset {', '.join(overridden)}.")
    if plan.rounds < Plan.rounds or plan != Plan(rounds=plan.rounds):
        raise BenchmarkError(
            "The docs give the whole benchmark: at least 3 rounds, and none of "
            "--contender, --measure, --scale, --slots and --profile."
        )


def write_page(results: Results, page: Path = PAGE) -> None:
    check_publishable(results.plan, results.overridden)
    picture = page.with_suffix(".svg")
    blocks = {name: table(results).markdown() for name, table in TABLES.items()}
    blocks["chart"] = f"![The table below as bar charts]({picture.name})"
    blocks["setting"] = f"{results.setting} Medians of {results.plan.rounds} rounds."
    text = page.read_text()
    for name, block in blocks.items():
        found = re.search(rf"<!-- figures: {name} -->\n(.*?)<!-- end -->", text, re.DOTALL)
        if not found:
            raise BenchmarkError(f"{page} has lost its <!-- figures: {name} --> marker.")
        text = f"{text[: found.start(1)]}\n{block}\n\n{text[found.end(1) :]}"
    picture.write_text(chart(results))
    page.write_text(text)
