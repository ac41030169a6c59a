"""`stepwell submit`"""

import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import nullcontext, suppress
from typing import Any

import click
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from stepwell.cli.commands.agent import publish_local_agents
from stepwell.cli.connection import connect, on_stop_signals, stop_as_on_ctrl_c, store_of
from stepwell.cli.display.reports import cost
from stepwell.cli.display.terminal import (
    brief,
    counted,
    err,
    note,
    out,
    show,
    show_json,
    status_text,
)
from stepwell.cli.following import QUIET_SECONDS, outcome_record
from stepwell.cli.inputs import input_for, read_lines, typed_text
from stepwell.cli.local_worker import LocalWorker, warn_of_idle_queues
from stepwell.cli.options import json_option, submit_options
from stepwell.cli.questions import how_to_decide
from stepwell.client.blocking import Client
from stepwell_broker.registry.catalogue import Catalogue
from stepwell_broker.submit.requests import check_agent_name, submit_runs
from stepwell_shared.definitions.catalogue import AgentInfo
from stepwell_shared.errors import StepwellError, invalid_input
from stepwell_shared.records.outcomes import Outcome


@click.command()
@click.argument("agent")
@click.argument("input", required=False)
@click.option("--file", metavar="PATH", help="JSON Lines: an input on each line. - is stdin.")
@click.option("--wait", is_flag=True, help="Print each outcome, in the order of the inputs.")
@submit_options
@json_option
def submit(
    agent: str,
    input: str | None,
    file: str | None,
    wait: bool,
    options: dict[str, Any],
    as_json: bool,
) -> None:
    """Queue one run, or one for each line of a file, and print their ids.

    If any line is bad, nothing is queued.
    """
    check_agent_name(agent)
    if (input is None) == (file is None):
        raise invalid_input("submit", "give INPUT or --file, but not both.")
    if file is not None and (options["session_id"], options["idempotency_key"]) != (None, None):
        raise invalid_input("--file", "--session and --idempotency-key belong to a single run.")
    stop_as_on_ctrl_c()
    client = connect()
    store = store_of(client)
    catalogue = Catalogue(store)
    with LocalWorker(store) as worker:
        worker.provide(agent) if wait else publish_local_agents(store, agent)
        info = catalogue.find(agent)
        inputs = [("input", input_for(info, typed_text(input)))] if input is not None else []
        if file is not None:
            inputs = _read_file(file, info, store.settings.max_queued_runs)
        # A file is written in several scripts, and Ctrl-C between two would submit half of it.
        with on_stop_signals(lambda *_: None) if file is not None else nullcontext():
            run_ids = submit_runs(store, catalogue, agent, inputs, **options)
        if wait:
            _wait_for(client, run_ids, worker.when_quiet, as_json)
            return
    for run_id in run_ids:
        show_json({"id": run_id}) if as_json else click.echo(run_id)
    if file is not None:
        note(f"Queued {counted(len(run_ids), 'run')} of {agent}.")
    warn_of_idle_queues(store)


def _bar(label: str) -> Progress:
    columns = (TextColumn(label), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
    return Progress(
        *columns, console=err, transient=True, redirect_stdout=False, disable=not err.is_terminal
    )


def _read_file(path: str, agent: AgentInfo | None, most: int) -> list[tuple[str, Any]]:
    name = "standard input" if path == "-" else path
    inputs: list[tuple[str, Any]] = []
    try:
        with (
            nullcontext(sys.stdin.buffer) if path == "-" else open(path, "rb") as file,
            _bar("Checking") as bar,
        ):
            for number, value in bar.track(read_lines(file, name, agent)):
                if len(inputs) == most:
                    problem = f"{name}: it has more inputs than max_queued_runs, {most:,}."
                    raise StepwellError("LIMIT_EXCEEDED", f"{problem} Split it.")
                inputs.append((f"{name}, line {number}", value))
    except OSError as error:
        raise invalid_input(name, f"{error.strerror}. Give a JSON Lines file.") from None
    if not inputs:
        raise invalid_input(name, "it is empty. Write one JSON value on each line.")
    return inputs


def _wait_for(
    client: Client, run_ids: list[str], when_quiet: Callable[[], list[str]], as_json: bool
) -> None:
    statuses: Counter[str] = Counter()
    spent = 0
    try:
        with _bar("Running") as bar:
            ended = bar.track(_outcomes(client, run_ids, when_quiet), len(run_ids))
            if out.is_terminal:
                # Lines would be written over the bar, so they come after it.
                ended = list(ended)
                bar.stop()
            for run_id, outcome in zip(run_ids, ended, strict=True):
                statuses[outcome.status] += 1
                spent += outcome.cost_micros
                show_json(outcome_record(run_id, outcome)) if as_json else _show(run_id, outcome)
    except KeyboardInterrupt:
        note(("Stopped waiting. No run was cancelled: see `stepwell runs list`.", "dim"))
        raise
    summary = ", ".join(f"{count:,} {status}" for status, count in statuses.most_common())
    note(f"{summary} · {cost(spent)}")
    click.get_current_context().exit(statuses["succeeded"] != len(run_ids))


def _outcomes(
    client: Client, run_ids: list[str], when_quiet: Callable[[], list[str]]
) -> Iterator[Outcome[Any]]:
    told: set[str] = set()
    for run_id in run_ids:
        outcome = None
        while outcome is None:
            with suppress(TimeoutError):
                outcome = client.run(run_id).result(QUIET_SECONDS)
                break
            pending = client.approvals.list(run_id)
            asks = [f"{one.tool} waits for a person: {how_to_decide(one)}" for one in pending]
            for line in (*when_quiet(), *asks):
                if line not in told:
                    told.add(line)
                    note((line, "yellow"))
        yield outcome


def _show(run_id: str, outcome: Outcome[Any]) -> None:
    error = outcome.error
    result = f"{error.code}: {error.message}" if error else outcome.output
    show(run_id, "  ", status_text(outcome.status), "  ", "" if result is None else brief(result))
