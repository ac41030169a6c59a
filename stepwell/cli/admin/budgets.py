"""`stepwell budgets`"""

from collections.abc import Sequence
from typing import Any, get_args

import click
from rich.text import Text

from stepwell.cli.connection import connect
from stepwell.cli.display.terminal import Piece, brief, show, show_json, show_table, styled
from stepwell.cli.options import count_option, dollars, first, json_option
from stepwell_broker.admission.money.budgets import Budget, WhenSpent
from stepwell_shared.errors import StepwellError
from stepwell_shared.money import format_usd

BAR_WIDTH = 12


@click.group()
def budgets() -> None:
    """Set and read named budgets, which runs draw on with --budget."""


# Unknown options are let through so that -5 is refused as an amount, not as an option.
@budgets.command("set", context_settings={"ignore_unknown_options": True})
@click.argument("name")
@click.argument("amount", metavar="DOLLARS")
@click.option(
    "--period",
    type=click.Choice(["day", "month", "none"]),
    help="When spending starts afresh, in UTC.  [default: as it was; none for a new budget]",
)
@click.option(
    "--when-spent",
    type=click.Choice(get_args(WhenSpent)),
    help="Whether its runs then end or pause.  [default: as it was; block for a new budget]",
)
@json_option
def set_budget(name: str, amount: str, period: Any, when_spent: Any, as_json: bool) -> None:
    """Create a budget, or change its limit. What it has spent stays."""
    limit, client = dollars(f"limit of budget {name!r}", amount), connect()
    if period is None:
        try:
            period = client.budgets.get(name).period
        except StepwellError as error:
            if error.code != "NOT_FOUND":
                raise
    period = None if period == "none" else period
    budget = client.budgets.set(name, limit, period, when_spent=when_spent)
    show_json(budget) if as_json else _show([budget])


@budgets.command("show")
@click.argument("name")
@json_option
def show_budget(name: str, as_json: bool) -> None:
    """Show what a budget has spent, reserved and left."""
    budget = connect().budgets.get(name)
    show_json(budget) if as_json else _show([budget])


@budgets.command("list")
@count_option
@json_option
def list_budgets(max_count: int, as_json: bool) -> None:
    """List budgets by name."""
    found = first(connect().budgets.list(), max_count)
    show_json(found) if as_json else _show(found)


@budgets.command()
@click.argument("name")
@json_option
def delete(name: str, as_json: bool) -> None:
    """Delete a budget with what it has spent, unless a live run, schedule or tenant names it."""
    client = connect()
    client.budgets.get(name)
    deleted = client.budgets.delete(name)
    show_json({"deleted": deleted}) if as_json else show("Deleted budget ", brief(name), ".")


def _show(found: Sequence[Budget]) -> None:
    headings = ["budget", "period", "limit", "spent", "reserved", "left", "used"]
    if any(budget.when_spent == "wait" for budget in found):
        headings.append("when spent")
    show_table(
        headings,
        (_row(budget)[: len(headings)] for budget in found),
        "No budgets. Set one: stepwell budgets set NAME DOLLARS",
    )


def _row(budget: Budget) -> list[Piece]:
    left = max(0, budget.limit_micros - budget.spent_micros - budget.reserved_micros)
    amounts = (budget.limit_micros, budget.spent_micros, budget.reserved_micros, left)
    when_spent = budget.when_spent + (f": {budget.waiting:,} waiting" if budget.waiting else "")
    cells = [budget.name, budget.period or "none", *map(format_usd, amounts)]
    return [*cells, _bar(budget), when_spent]


def _bar(budget: Budget) -> Text:
    def cells(micros: int) -> int:
        limit = budget.limit_micros
        return min(BAR_WIDTH, BAR_WIDTH * micros // limit) if limit else BAR_WIDTH

    spent, used = cells(budget.spent_micros), cells(budget.spent_micros + budget.reserved_micros)
    return styled(
        ("█" * spent, "red" if spent == BAR_WIDTH else "green"),
        ("▒" * (used - spent), "yellow"),
        ("·" * (BAR_WIDTH - used), "dim"),
    )
