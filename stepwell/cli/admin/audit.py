"""`stepwell audit`"""

import click

from stepwell.cli.connection import connect
from stepwell.cli.display.terminal import Piece, brief, show_json, show_table
from stepwell.cli.options import count_option, day_or_time, first, json_option, tenant_filter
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
@click.option("--since", metavar="TIME", help="From then on. A day alone is in UTC.")
@click.option("--until", metavar="TIME", help="Before then, such as 2027-02-01.")
@count_option
@json_option
def audit(
    since: str | None, until: str | None, max_count: int, as_json: bool, **filters: str | None
) -> None:
    """List decisions, cancels, resumes, erasures and changes, newest first.

    With --json, each has its whole input and details.
    """
    span = day_or_time("--since", since), day_or_time("--until", until)
    found = first(connect().audit.list(since=span[0], until=span[1], **filters), max_count)
    if as_json:
        show_json(found)
    else:
        headings = ("when", "actor", "action", "of", "tenant", "details")
        show_table(headings, map(_row, found), "No entries.")


def _row(entry: AuditEntry) -> list[Piece]:
    call = [entry.tool, None if entry.input is None else to_json(entry.input)]
    details = (f"{name}={to_json(value)}" for name, value in entry.details.items())
    return [
        f"{entry.at.astimezone():%Y-%m-%d %H:%M:%S}",
        entry.actor or ("erased", "dim"),
        entry.action,
        ("erased", "dim") if entry.is_erased else entry.run_id or entry.subject or "",
        entry.tenant or "",
        brief(" ".join(filter(None, [*call, *details]))),
    ]
