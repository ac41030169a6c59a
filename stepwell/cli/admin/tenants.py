"""`stepwell tenants`"""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import click

from stepwell.cli.connection import connect
from stepwell.cli.display.phrases import cost
from stepwell.cli.display.terminal import Piece, brief, duration, show, show_json, show_table
from stepwell.cli.options import count_option, first, json_option
from stepwell_broker.tenants.totals import Tenant
from stepwell_shared.errors import StepwellError, invalid_input

_KEPT = "  [default: as it was]"


@click.group()
def tenants() -> None:
    """Set tenants' shares, limits and budgets. A tenant needs no entry to be used."""


@tenants.command("set")
@click.argument("name")
@click.option("--weight", type=float, help="Its share.  [default: as it was; 1 for a new entry]")
@click.option("--max-running", metavar="N|none", help=f"The most runs that run at once.{_KEPT}")
@click.option("--max-queued", metavar="N|none", help=f"The most runs that are queued.{_KEPT}")
@click.option(
    "--budget",
    "budgets",
    metavar="NAME",
    multiple=True,
    help=f"All of its runs draw on it. Repeatable.{_KEPT}",
)
@click.option("--no-budgets", is_flag=True, help="Take its budgets off its entry.")
@json_option
def set_tenant(
    name: str,
    weight: float | None,
    budgets: tuple[str, ...],
    no_budgets: bool,
    as_json: bool,
    **limits: str | None,
) -> None:
    """Create a tenant's entry, or change what is given of it."""
    if budgets and no_budgets:
        raise invalid_input("--no-budgets", "give it or --budget, not both.")
    given = {field: _most(field, typed) for field, typed in limits.items() if typed is not None}
    client = connect()
    before = Tenant(name=name)
    try:
        before = client.tenants.get(name)
    except StepwellError as error:
        if error.code != "NOT_FOUND":
            raise
    terms: dict[str, Any] = {field: getattr(before, field) for field in limits} | given
    terms["weight"] = before.weight if weight is None else weight
    terms["budgets"] = budgets if budgets or no_budgets else before.budgets
    tenant = client.tenants.set(name, **terms)
    show_json(tenant) if as_json else _show([tenant])


@tenants.command("show")
@click.argument("name")
@json_option
def show_tenant(name: str, as_json: bool) -> None:
    """Show a tenant's entry, how its runs stand, and what those that are kept have cost."""
    tenant = connect().tenants.get(name)
    show_json(tenant) if as_json else _show([tenant])


@tenants.command("list")
@count_option
@json_option
def list_tenants(max_count: int, as_json: bool) -> None:
    """List the tenants that have an entry or a kept run, by name."""
    found = first(connect().tenants.list(), max_count)
    show_json(found) if as_json else _show(found)


@tenants.command()
@click.argument("name")
@json_option
def delete(name: str, as_json: bool) -> None:
    """Delete a tenant's entry. Its runs, sessions and schedules stay, and it may submit more."""
    client = connect()
    client.tenants.get(name)
    deleted = client.tenants.delete(name)
    said = ("Deleted the entry of tenant " if deleted else "There is no entry for ", brief(name))
    show_json({"deleted": deleted}) if as_json else show(*said, ".")


def _most(field: str, typed: str) -> int | None:
    with suppress(ValueError):
        return None if typed == "none" else int(typed)
    raise invalid_input(f"--{field.replace('_', '-')}", "give a whole number, or `none`.")


def _show(found: Sequence[Tenant]) -> None:
    headings = (
        "tenant",
        "weight",
        "queued",
        "running",
        "waiting",
        "oldest wait",
        "cost",
        "budgets",
    )
    empty = "No tenants. A run with --tenant makes one, and so does: stepwell tenants set NAME"
    show_table(headings, map(_row, found), empty)


def _row(tenant: Tenant) -> list[Piece]:
    def of(count: int, most: int | None) -> str:
        return f"{count:,}" + (f" of {most:,}" if most else "")

    return [
        tenant.name,
        f"{tenant.weight:g}",
        of(tenant.queued, tenant.max_queued),
        of(tenant.running, tenant.max_running),
        f"{tenant.waiting:,}",
        duration(tenant.oldest_wait) if tenant.queued else "",
        cost(tenant.cost_micros),
        ", ".join(tenant.budgets),
    ]
