"""The command behind `make bench`."""

import resource
import signal
import time
from pathlib import Path

import click
from rich.console import Console

from benchmarks.comparison import compare
from benchmarks.contender import DBOS, LANGGRAPH, STEPWELL, STEPWELL_ALWAYS, TITLES
from benchmarks.deployment import overridden_settings
from benchmarks.growth import grow
from benchmarks.page import PAGE, check_publishable, write_page
from benchmarks.peers.remote import install_peers
from benchmarks.plan import COMPARISONS, GROWTH, Plan
from benchmarks.processes import TOOLS
from benchmarks.results import Results, describe_setting, load
from benchmarks.stand_in import stand_in
from benchmarks.tables import TABLES
from benchmarks.workload import BenchmarkError

GROUPS = {"comparison": COMPARISONS, "growth": GROWTH}
OPEN_FILES = 8192
FILE = click.Path(dir_okay=False, path_type=Path)


def plan_for(contenders: tuple[str, ...], asked: tuple[str, ...]) -> Plan:
    """Return the plan for these names; one left out means all that make sense."""
    measures = [each for name in asked or GROUPS for each in GROUPS.get(name, [name])]
    if not {*measures} & {*COMPARISONS}:
        contenders = contenders or (STEPWELL,)
    if contenders and not {STEPWELL, STEPWELL_ALWAYS} & {*contenders}:
        if asked and {*measures} & {*GROWTH}:
            raise BenchmarkError("Growth is measured for Stepwell alone: add -c stepwell.")
        measures = [each for each in measures if each in COMPARISONS]
    return Plan(tuple(dict.fromkeys(contenders or TITLES)), tuple(measures))


def measure(plan: Plan) -> Results:
    began = time.monotonic()

    def announce(what: str) -> None:
        minutes, seconds = divmod(round(time.monotonic() - began), 60)
        click.echo(f"{minutes:2}:{seconds:02}  {what}", err=True)

    # A thousand calls at once are a thousand sockets, in the worker and in the stand-in.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft < OPEN_FILES:
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(OPEN_FILES, hard), hard))
    if {DBOS, LANGGRAPH} & {*plan.contenders}:
        install_peers()
    setting = describe_setting(plan)
    with stand_in() as model:
        rounds, growth = compare(model, plan, announce), grow(model, plan, announce)
    announce("Done")
    return Results(plan, setting, overridden_settings(), rounds, growth)


def show(results: Results) -> None:
    console = Console(markup=False, highlight=False)
    if not console.is_terminal:
        console.width = 150
    for table in (make(results) for make in TABLES.values()):
        if table.rows:
            console.print(table.for_terminal())
    console.print(results.setting)
    if results.overridden:
        console.print(f"Not the default settings: {', '.join(results.overridden)}.")


@click.command(context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.option("-c", "--contender", type=click.Choice(TITLES), multiple=True, help="Only these.")
@click.option(
    "-m",
    "--measure",
    "measures",
    type=click.Choice([*GROUPS, *COMPARISONS, *GROWTH]),
    multiple=True,
    help="Only these. CPU and round trips come with throughput; crowd is the slow model.",
)
@click.option("-r", "--rounds", type=click.IntRange(1), default=Plan.rounds, help="Of comparison.")
@click.option("-s", "--scale", type=click.FloatRange(0.001, 100), default=1.0, help="Of all sizes.")
@click.option("--slots", type=click.IntRange(1), help="Stepwell's --concurrency, where it is free.")
@click.option(
    "--profile",
    type=FILE,
    help="Run py-spy on Stepwell's worker. NAME.svg gives a flame graph of each compared measure, "
    "as NAME-MEASURE.svg; another ending gives folded stacks.",
)
@click.option("--output", type=FILE, help="The JSON result file.  [default: .tools/bench.json]")
@click.option(
    "--load",
    "earlier",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Use this result file and measure nothing.",
)
@click.option(
    "--write-docs", is_flag=True, help="Put the figures in docs/operations/performance.md."
)
def main(
    contender: tuple[str, ...],
    measures: tuple[str, ...],
    rounds: int,
    scale: float,
    slots: int | None,
    profile: Path | None,
    output: Path | None,
    earlier: Path | None,
    write_docs: bool,
) -> None:
    """Measure Stepwell beside DBOS and LangGraph. docs/operations/performance.md has the method.

    A missed target is reported and is not an error; a wrong answer or a repeated call is.
    """
    try:
        if earlier:
            results = load(earlier)
        else:
            chosen = plan_for(contender, measures)
            plan = Plan(chosen.contenders, chosen.measures, rounds, scale, slots, profile)
            if write_docs:
                check_publishable(plan, overridden_settings())
            results = measure(plan)
            results.save(output := output or TOOLS / "bench.json")
            click.echo(f"Wrote {output}.", err=True)
        show(results)
        if write_docs:
            write_page(results)
            click.echo(f"Wrote {PAGE} and its chart.", err=True)
    except BenchmarkError as error:
        raise click.ClickException(str(error)) from None


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the servers are stopped.
    main(prog_name="python -m benchmarks")
