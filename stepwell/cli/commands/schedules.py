"""`stepwell schedules`"""

from typing import Any, get_args

import click

from stepwell.cli.connection import connect, store_of
from stepwell.cli.display.phrases import field, labels, show_fields, with_tenants
from stepwell.cli.display.terminal import (
    Piece,
    brief,
    local_time,
    note,
    show,
    show_json,
    show_table,
    status_text,
)
from stepwell.cli.inputs import input_for, typed_text
from stepwell.cli.options import (
    count_option,
    first,
    json_option,
    run_options,
    tenant_filter,
    tenant_option,
)
from stepwell.cli.project.local_agents import publish_local_agents
from stepwell.client.blocking import Client
from stepwell_broker.registry.catalogue import Catalogue
from stepwell_broker.registry.fleet import live_workers
from stepwell_broker.schedules.records import Overlap, Schedule
from stepwell_broker.submit.arguments import check_agent_name


@click.group()
def schedules() -> None:
    """Submit runs at set times. Any live worker fires them."""


@schedules.command("set")
@click.argument("name")
@click.argument("agent")
@click.argument("input")
@click.option("--cron", metavar="EXPRESSION", help="When it ticks, such as '30 9 * * mon-fri'.")
@click.option("--every", type=float, metavar="SECONDS", help="The time between ticks.")
@click.option("--timezone", metavar="ZONE", default="UTC", help="Of --cron.  [default: UTC]")
@click.option(
    "--overlap",
    type=click.Choice(get_args(Overlap)),
    default="skip",
    help="What a tick does while an earlier run is live.  [default: skip]",
)
@run_options
@json_option
def set_schedule(
    name: str, agent: str, input: str, options: dict[str, Any], as_json: bool, **timing: Any
) -> None:
    """Create or replace a schedule, which submits INPUT to AGENT at each tick."""
    check_agent_name(agent)
    client = connect()
    publish_local_agents(store_of(client), agent)
    value = input_for(Catalogue(store_of(client)).find(agent), typed_text(input))
    _show(client, client.schedules.set(name, agent, value, **timing, **options), as_json)


@schedules.command("show")
@click.argument("name")
@tenant_option
@json_option
def show_schedule(name: str, tenant: str | None, as_json: bool) -> None:
    """Show a schedule's next times and last runs."""
    client = connect()
    _show(client, client.schedules.get(name, tenant=tenant), as_json)


@schedules.command("list")
@tenant_filter
@count_option
@json_option
def list_schedules(tenant: str | None, max_count: int, as_json: bool) -> None:
    """List schedules by name."""
    found = first(connect().schedules.list(tenant=tenant), max_count)
    if as_json:
        show_json(found)
        return
    empty = "No schedules. Set one: stepwell schedules set NAME AGENT INPUT --cron '0 9 * * *'"
    headings = ("schedule", "agent", "when", "next", "last run")
    show_table(*with_tenants(headings, map(_row, found), found), empty)


@schedules.command()
@click.argument("name")
@tenant_option
@json_option
def pause(name: str, tenant: str | None, as_json: bool) -> None:
    """Start no more runs until it is resumed."""
    client = connect()
    _show(client, client.schedules.pause(name, tenant=tenant), as_json)


@schedules.command()
@click.argument("name")
@tenant_option
@json_option
def resume(name: str, tenant: str | None, as_json: bool) -> None:
    """Go on from its next tick."""
    client = connect()
    _show(client, client.schedules.resume(name, tenant=tenant), as_json)


@schedules.command()
@click.argument("name")
@tenant_option
@json_option
def delete(name: str, tenant: str | None, as_json: bool) -> None:
    """Delete a schedule. Its live runs go on."""
    client = connect()
    # A mistyped name must not read as "it won't fire again".
    client.schedules.get(name, tenant=tenant)
    deleted = client.schedules.delete(name, tenant=tenant)
    show_json({"deleted": deleted}) if as_json else show("Deleted schedule ", brief(name), ".")


def _when(schedule: Schedule) -> str:
    if schedule.every is not None:
        return f"every {schedule.every:,.10g} s"
    return f"{schedule.cron} ({schedule.timezone})"


def _row(schedule: Schedule) -> list[Piece]:
    upcoming = "paused" if schedule.paused else local_time(schedule.next_times[0])
    last = schedule.last_runs[0].status if schedule.last_runs else None
    return [schedule.name, schedule.agent, _when(schedule), upcoming, status_text(last or "")]


def _show(client: Client, schedule: Schedule, as_json: bool) -> None:
    if as_json:
        show_json(schedule)
        return
    facts = {
        "schedule": schedule.name,
        "agent": schedule.agent,
        "input": brief(schedule.input, 400),
        "when": _when(schedule),
        "overlap": f"{schedule.overlap}, with {schedule.skipped:,} skipped so far",
        "session": schedule.session_id,
        "user": schedule.user_id,
        **labels(schedule),
        "budgets": ", ".join(schedule.budgets),
        "next": "\n".join(map(local_time, schedule.next_times)) or "none: it is paused",
    }
    show_fields(facts)
    for run in schedule.last_runs:
        status = status_text(run.status) if run.status else "past its retention"
        show(field("run", f"{run.id}  {local_time(run.at)}"), "  ", status)
    if not schedule.paused and not live_workers(store_of(client)):
        note(("No worker is running. Start `stepwell worker`, or nothing will run.", "yellow"))
