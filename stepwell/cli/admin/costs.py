"""`stepwell costs`"""

import csv
import io
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

import click
from msgspec.structs import astuple

from stepwell.cli.connection import connect
from stepwell.cli.display.terminal import clean, show_json, show_table
from stepwell.cli.options import json_option, span_options, tag_filter, tenant_filter
from stepwell_shared.errors import invalid_input
from stepwell_shared.money import MICROS_PER_DOLLAR, format_usd
from stepwell_shared.records.costs import GROUPS, TAG, CostRow
from stepwell_shared.records.usage import Usage

# A spreadsheet may take a cell that starts with one of these for a formula.
_FORMULA_STARTS = (*"=+-@", *"\uff1d\uff0b\uff0d\uff20")


@click.command()
@click.option(
    "--by",
    metavar="GROUP",
    multiple=True,
    help=f"{', '.join(GROUPS)} or {TAG}NAME. Repeatable.  [default: agent]",
)
@span_options
@tag_filter
@tenant_filter
@click.option("--agent", metavar="NAME", help="Only this agent's own calls.")
@click.option("--user", "user_id", metavar="ID", help="Only this user's.")
@click.option("--batch", metavar="NAME", help="Only this batch's.")
@click.option("--model", metavar="NAME", help="Only the calls to this model.")
@click.option("--tool", metavar="NAME", help="Only the calls to this tool.")
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV, for a spreadsheet.")
@json_option
def costs(by: Sequence[str], as_csv: bool, as_json: bool, **filters: Any) -> None:
    """Add up what finished runs spent, by when each ended. It needs history_url."""
    if as_csv and as_json:
        raise invalid_input("--csv", "give it or --json, not both.")
    groups = [*dict.fromkeys(by or ["agent"])]
    rows = connect().costs.report(groups, **filters)
    if as_json:
        show_json(rows)
    elif as_csv:
        _show_csv(groups, rows)
    else:
        _show(groups, rows)


def _show(groups: Sequence[str], rows: Sequence[CostRow]) -> None:
    lines = [
        [*(one or "-" for one in _labels(groups, row)), f"{row.runs:,}", *_sums([row])]
        for row in rows
    ]
    if len(rows) > 1:
        # A run may be in several rows, so runs have no total.
        lines.append(["total", *[""] * len(groups), *_sums(rows)])
    show_table([*groups, "runs", "tokens", "cost", "unconfirmed"], lines, "No finished runs.")


def _sums(rows: Sequence[CostRow]) -> list[str]:
    unconfirmed = sum(row.unconfirmed_micros for row in rows)
    return [
        f"{sum(row.usage.total_tokens for row in rows):,}",
        format_usd(sum(row.cost_micros for row in rows)),
        format_usd(unconfirmed) if unconfirmed else "",
    ]


def _show_csv(groups: Sequence[str], rows: Sequence[CostRow]) -> None:
    table = io.StringIO()
    # All text is quoted, or a spreadsheet that splits at semicolons would find a cell inside one.
    writer = csv.writer(table, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    sums = ("runs", "cost_usd", "cost_micros", "unconfirmed_micros", *Usage.__struct_fields__)
    writer.writerow([*map(_as_text, groups), *sums])
    for row in rows:
        money = (Decimal(row.cost_micros) / MICROS_PER_DOLLAR, row.cost_micros)
        figures = (row.runs, *money, row.unconfirmed_micros, *astuple(row.usage))
        writer.writerow([*map(_as_text, _labels(groups, row)), *figures])
    click.echo(table.getvalue(), nl=False)


def _labels(groups: Sequence[str], row: CostRow) -> list[str]:
    return [
        str((row.tags[one[len(TAG) :]] if one.startswith(TAG) else getattr(row, one)) or "")
        for one in groups
    ]


def _as_text(label: str) -> str:
    label = clean(label).replace("\n", "\\n").replace("\t", "\\t")
    return f"'{label}" if label.lstrip().startswith(_FORMULA_STARTS) else label
