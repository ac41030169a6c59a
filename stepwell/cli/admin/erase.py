"""`stepwell erase`"""

import sys
from typing import Any

import click

from stepwell.cli.connection import connect
from stepwell.cli.display.terminal import counted, note, show, show_json, show_table
from stepwell.cli.options import Command, json_option
from stepwell.client.erasing import PATIENCE
from stepwell_broker.audit.acts import login_name
from stepwell_broker.erasure.reports import Erasure
from stepwell_broker.submit.arguments import check_label
from stepwell_shared.errors import invalid_input


def _erasing_options(command: Command) -> Command:
    for option in (
        json_option,
        click.option("--yes", is_flag=True, help="Don't ask first."),
        click.option(
            "--timeout",
            type=float,
            metavar="SECONDS",
            default=PATIENCE,
            help=f"How long to wait for runs to end.  [default: {PATIENCE:g}]",
        ),
        click.option(
            "--actor", metavar="NAME", default=login_name, help="Who asks.  [default: your login]"
        ),
    ):
        command = option(command)
    return command


@click.group()
def erase() -> None:
    """Erase a user or a tenant from every store. It is safe to repeat, and can't be undone."""


@erase.command()
@click.argument("user_id", metavar="ID")
@click.option("--tenant", metavar="NAME", help="Whose user it is.  [default: none's]")
@_erasing_options
def user(user_id: str, tenant: str | None, yes: bool, as_json: bool, **options: Any) -> None:
    """Erase a user's runs, sessions, turns, files and schedules. Live runs are cancelled."""
    check_label("user_id", user_id)
    whose = "with no tenant" if tenant is None else f"of tenant {tenant!r}"
    _confirm(f"user {user_id!r} {whose}", yes)
    erasure = connect().erase_user(user_id, tenant, **options)
    _show(erasure, as_json)
    if erasure == Erasure() and tenant is None and not as_json:
        note(("For a tenant's user, give --tenant.", "dim"))


@erase.command()
@click.argument("name")
@_erasing_options
def tenant(name: str, yes: bool, as_json: bool, **options: Any) -> None:
    """Erase a tenant's entry, and all that it and its users have. Live runs are cancelled."""
    check_label("tenant", name)
    _confirm(f"tenant {name!r} and its users", yes)
    _show(connect().tenants.erase(name, **options), as_json)


def _confirm(whom: str, yes: bool) -> None:
    if yes:
        return
    if not sys.stdin.isatty():
        raise invalid_input(
            "erase", "it can't be undone, and there is no terminal to ask. Add --yes."
        )
    click.confirm(f"Erase all that is kept of {whom}? It can't be undone.", abort=True, err=True)


def _show(erasure: Erasure, as_json: bool) -> None:
    if as_json:
        show_json(erasure)
        return
    counts = {
        "run": erasure.runs,
        "session": erasure.sessions,
        "shared turn": erasure.turns,
        "file": erasure.files,
        "schedule": erasure.schedules,
        "notification": erasure.notifications,
    }
    erased = ", ".join(counted(number, noun) for noun, number in counts.items() if number)
    show(f"Erased {erased}." if erased else "No run, session, file or schedule was found.")
    if erasure.cancelled:
        show(f"Cancelled {counted(erasure.cancelled, 'live run')} first.")
    if erasure.in_doubt:
        show(("These calls may or may not have taken effect. Check what they touch.", "yellow"))
        rows = ((one.call_id, one.tool, one.agent) for one in erasure.in_doubt)
        show_table(("call", "tool", "agent"), rows, "")
