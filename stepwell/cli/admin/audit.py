"""`stepwell audit`"""

from typing import Any

import click

from stepwell.cli.connection import connect
from stepwell.cli.display.terminal import Piece, brief, local_time, show_json, show_table
from stepwell.cli.options import (
    count_option,
    first,
    json_option,
    span_options,
    tenant_filter,
)
from stepwell_broker.audit.entries import AuditEntry
from stepwell_shared.values import to_json


@click.command()
@click.option("--action", metavar="NAME", help="Such as decision.approve, or a kind: decision.")
@click.option("--actor", metavar="NAME", help="Only what they did.")
@click.option("--run", "run_id", metavar="RUN", help="Only what was done to this run's tree.")
@click.option("--tool", metavar="NAME", help="Only the decisions on its calls.")
@click.option("--subject", metavar="NAME", help="An approval, budget, schedule or tenant.")
@click.option("--user", "user_id", metavar="ID", help="Only what was done to this user's.")
@tenant_filter
@span_options
@count_option
@json_option
def audit(max_count: int, as_json: bool, **filters: Any) -> None:
    """List decisions, cancels, resumes, erasures and changes, newest first.

    With --json, each has its whole input and details.
    """
    found = first(connect().audit.list(**filters), max_count)
    if as_json:
        show_json(found)
    else:
        headings = ("when", "actor", "action", "of", "tenant", "details")
        show_table(headings, map(_row, found), "No entries.")


def _row(entry: AuditEntry) -> list[Piece]:
    call = [entry.tool, None if entry.input is None else to_json(entry.input)]
    details = (f"{name}={to_json(value)}" for name, value in entry.details.items())
    return [
        local_time(entry.at),
        entry.actor or ("erased", "dim"),
        entry.action,
        ("erased", "dim") if entry.is_erased else entry.run_id or entry.subject or "",
        entry.tenant or "",
        brief(" ".join(filter(None, [*call, *details]))),
    ]
