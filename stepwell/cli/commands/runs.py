"""`stepwell runs`"""

from functools import partial
from typing import Any

import click
from msgspec.structs import replace

from stepwell.cli.connection import connect, store_of
from stepwell.cli.display.phrases import awaited, cost, with_tenants
from stepwell.cli.display.reports import is_too_long, show_report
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
from stepwell.cli.local_worker import LocalWorker, idle_queues, warn_of_idle_queues
from stepwell.cli.options import (
    count_option,
    first,
    json_option,
    restart_options,
    span_options,
    tag_filter,
    tenant_filter,
)
from stepwell.cli.signals import stop_as_on_ctrl_c
from stepwell.client.blocking import Client
from stepwell.client.run import Run, check_after
from stepwell_broker.registry.catalogue import Catalogue
from stepwell_broker.runs.records import read_run
from stepwell_broker.runs.reports.runs import RunReport, RunSummary
from stepwell_shared.errors import StepwellError
from stepwell_shared.records.outcomes import FINAL_STATUSES, STATUSES


@click.group()
def runs() -> None:
    """List, show, watch, cancel, resume and fork runs."""


@runs.command("list")
@click.option("--agent", metavar="NAME", help="Only this agent's.")
@click.option("--status", metavar="STATUS", help=f"One of {', '.join(STATUSES)}.")
@click.option("--user", "user_id", metavar="ID", help="Only this user's.")
@click.option("--batch", metavar="NAME", help="Only those that this batch counts.")
@click.option("--session", "session_id", metavar="ID", help="Only this session's turns.")
@click.option("--error", "error_code", metavar="CODE", help="Only those that ended with it.")
@click.option("--text", metavar="WORDS", help="In the input or output. It needs history_url.")
@span_options
@tag_filter
@tenant_filter
@count_option
@json_option
def list_runs(
    agent: str | None,
    status: Any,
    batch: str | None,
    tenant: str | None,
    max_count: int,
    as_json: bool,
    **filters: Any,
) -> None:
    """List runs, newest first. A delegate's run is marked with an arrow."""
    client = connect()
    listed = client.runs.list(agent, status, batch=batch, tenant=tenant, **filters)
    found = first(listed, max_count)
    if agent and not found:
        # Refuses a mistyped name.
        Catalogue(store_of(client)).find(agent)
    if batch and not found:
        client.batches.get(batch, tenant=tenant)
    if as_json:
        show_json(found)
    else:
        headings = ["run", "agent", "status", "created", "cost"]
        if any(run.waiting_for for run in found):
            headings.append("waits for")
        rows = (_row(run)[: len(headings)] for run in found)
        show_table(*with_tenants(headings, rows, found), "No runs.")


@runs.command("show")
@click.argument("run_id", metavar="RUN")
@click.option("--messages", is_flag=True, help="Print its conversation too.")
@click.option("--all", "is_whole", is_flag=True, help="Draw every step, with its id.")
@json_option
def show_run(run_id: str, messages: bool, is_whole: bool, as_json: bool) -> None:
    """Draw a run's tree, with the time, tokens and cost of each step."""
    client = connect()
    report = client.run(run_id).inspect() if is_whole or as_json else _to_draw(client, run_id)
    show_json(report) if as_json else show_report(report, messages, is_whole)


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
@click.argument("text")
@json_option
def steer(run_id: str, text: str, as_json: bool) -> None:
    """Add a user's message before a run's next model call."""
    connect().run(run_id).steer(text)
    show_json({"id": run_id}) if as_json else show(f"{run_id} will be told at its next model call.")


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


_wait_option = click.option(
    "--wait", is_flag=True, help="Follow it to its end, as `run` does. Ctrl-C leaves it going."
)


@runs.command()
@click.argument("run_id", metavar="RUN")
@_wait_option
@restart_options
@json_option
def resume(run_id: str, wait: bool, options: dict[str, Any], as_json: bool) -> None:
    """Go on, as a new run, from where one failed, or was blocked, cancelled or in doubt.

    No finished call is made again. Limits, if any is given, replace all those of the submit. So do
    budgets.
    """
    client = connect()
    _hand_over(client, client.run(run_id).resume(**options), wait, as_json)


@runs.command()
@click.argument("run_id", metavar="RUN")
@click.option("--at", metavar="STEP", required=True, help="A step's id, from `runs show --all`.")
@_wait_option
@restart_options
@json_option
def fork(run_id: str, at: str, wait: bool, options: dict[str, Any], as_json: bool) -> None:
    """Start a new run from the history before a step. Each of its writes needs approval."""
    client = connect()
    _hand_over(client, client.run(run_id).fork(at, **options), wait, as_json)


def _hand_over(client: Client, run: Run[Any], wait: bool, as_json: bool) -> None:
    store = store_of(client)
    if not wait:
        show_json({"id": run.id}) if as_json else click.echo(run.id)
        warn_of_idle_queues(store)
        return
    stop_as_on_ctrl_c()
    with LocalWorker(store) as worker:
        worker.provide(read_run(store, run.id).spec.agent)
        follower = Follower(client, run.id, worker.when_quiet)
        follower.conclude(follower.follow(), as_json)


def _to_draw(client: Client, run_id: str) -> RunReport:
    """Leave unread the children of a workflow that is too long to draw."""
    report = client.run(run_id).inspect(children=False)
    steps = [] if is_too_long(report) else report.steps
    children = [_to_draw(client, step.child_run_id) for step in steps if step.child_run_id]
    return replace(report, children=children)


def _row(run: RunSummary) -> list[Piece]:
    agent = styled(("↳ " if run.parent_run_id else "", "dim"), run.agent)
    if mark := "resumed" if run.resumed_as else "fork" if run.forked_from else "":
        agent.append(f" ({mark})", "dim")
    created = local_time(run.created_at)
    waits = "; ".join(map(awaited, run.waiting_for[:1]))
    if len(run.waiting_for) > 1:
        waits += f", and {len(run.waiting_for) - 1} more"
    return [run.id, agent, status_text(run.status), created, cost(run.cost_micros), waits]
