"""`stepwell runs`"""

from functools import partial
from typing import Any

import click

from stepwell.cli.connection import connect, store_of
from stepwell.cli.display.reports import awaited, cost, show_report
from stepwell.cli.display.terminal import (
    Piece,
    local_time,
    show,
    show_json,
    show_table,
    status_text,
    styled,
)
from stepwell.cli.following import Follower
from stepwell.cli.local_worker import idle_queues
from stepwell.cli.options import count_option, first, json_option
from stepwell.client.runs import check_after
from stepwell_broker.registry.catalogue import Catalogue
from stepwell_broker.runs.reports import RunSummary
from stepwell_shared.errors import StepwellError
from stepwell_shared.records.outcomes import FINAL_STATUSES, STATUSES


@click.group()
def runs() -> None:
    """List, show, watch and cancel runs."""


@runs.command("list")
@click.option("--agent", metavar="NAME", help="Only this agent's.")
@click.option("--status", metavar="STATUS", help=f"One of {', '.join(STATUSES)}.")
@click.option("--user", "user_id", metavar="ID", help="Only this user's.")
@count_option
@json_option
def list_runs(
    agent: str | None, status: Any, user_id: str | None, max_count: int, as_json: bool
) -> None:
    """List runs, newest first. A delegate's run is marked with an arrow."""
    client = connect()
    found = first(client.runs.list(agent, status, user_id=user_id), max_count)
    if agent and not found:
        # Refuses a mistyped name.
        Catalogue(store_of(client)).find(agent)
    if as_json:
        show_json(found)
    else:
        headings = ["run", "agent", "status", "created", "cost"]
        if any(run.waiting_for for run in found):
            headings.append("waits for")
        show_table(headings, (_row(run)[: len(headings)] for run in found), "No runs.")


@runs.command("show")
@click.argument("run_id", metavar="RUN")
@click.option("--messages", is_flag=True, help="Print its conversation too.")
@json_option
def show_run(run_id: str, messages: bool, as_json: bool) -> None:
    """Draw a run's tree, with the time, tokens and cost of each step."""
    report = connect().run(run_id).inspect()
    show_json(report) if as_json else show_report(report, messages)


@runs.command()
@click.argument("run_id", metavar="RUN")
@click.option("--after", type=int, metavar="N", default=0, help="Skip events up to this number.")
@json_option
def watch(run_id: str, after: int, as_json: bool) -> None:
    """Follow a run to its end. Ctrl-C leaves it going.

    With --json, each of its events is a line.
    """
    check_after(after)
    client = connect()
    run = client.run(run_id)
    run.status()
    if as_json:
        for event in run.events(after):
            show_json(event)
        click.get_current_context().exit(run.result().status != "succeeded")
    advice = partial(idle_queues, store_of(client))
    follower = Follower(client, run_id, advice, after=after, asks=False)
    follower.conclude(follower.follow(), as_json=False)


@runs.command()
@click.argument("run_id", metavar="RUN")
@json_option
def cancel(run_id: str, as_json: bool) -> None:
    """End a run and its children. A write that has begun is waited for."""
    run = connect().run(run_id)
    if not run.cancel():
        raise StepwellError("CONFLICT", f"run {run_id} has already ended as {run.status()}.")
    status = run.status()
    if as_json:
        show_json({"id": run_id, "status": status})
    elif status in FINAL_STATUSES:
        show(f"{run_id} ended as ", status_text(status), ".")
    else:
        show(f"{run_id} is ending, once its children and any write under way have.")


def _row(run: RunSummary) -> list[Piece]:
    agent = styled(("↳ " if run.parent_run_id else "", "dim"), run.agent)
    created = local_time(run.created_at)
    waits = "; ".join(map(awaited, run.waiting_for[:1]))
    if len(run.waiting_for) > 1:
        waits += f", and {len(run.waiting_for) - 1} more"
    return [run.id, agent, status_text(run.status), created, cost(run.cost_micros), waits]
