"""Progress through many lines or runs."""

from collections.abc import Mapping

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from stepwell.cli.display.phrases import cost
from stepwell.cli.display.terminal import err
from stepwell_shared.records.outcomes import Status


def progress_bar(label: str) -> Progress:
    """It shows only on a terminal. A task's description goes after it."""
    columns = (TextColumn(label), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
    return Progress(
        *columns,
        TextColumn("{task.description}", style="dim", markup=False),
        console=err,
        transient=True,
        redirect_stdout=False,
        disable=not err.is_terminal,
    )


def by_status(counts: Mapping[Status, int]) -> str:
    most_first = sorted(counts.items(), key=lambda pair: -pair[1])
    return ", ".join(f"{count:,} {status}" for status, count in most_first if count)


def standing(counts: Mapping[Status, int], micros: int) -> str:
    return f"{by_status(counts)} · {cost(micros)}"
