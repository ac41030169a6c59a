"""The options that several commands share."""

import json
from collections.abc import Callable, Iterable
from dataclasses import fields
from datetime import date, datetime
from functools import wraps
from itertools import islice
from typing import Any, TypeVar

import click

from stepwell.cli.display.terminal import note
from stepwell_shared.definitions.limits import Limits
from stepwell_shared.errors import StepwellError, invalid_input, suggest
from stepwell_shared.files.file import File
from stepwell_shared.money import usd
from stepwell_shared.records.labels import PRIORITIES

T = TypeVar("T")
Command = Callable[..., None]


def _remember_json(ctx: click.Context, _: click.Parameter, as_json: bool) -> bool:
    ctx.meta["stepwell.json"] = as_json
    return as_json


json_option = click.option(
    "--json", "as_json", is_flag=True, is_eager=True, callback=_remember_json, help="Print JSON."
)
count_option = click.option(
    "-n",
    "--max-count",
    type=click.IntRange(0, 10**9),
    metavar="N",
    default=50,
    help="List at most this many, or all with 0.  [default: 50]",
)
results_option = click.option(
    "--results", metavar="PATH", help="Wait, and write each outcome to this file as a line of JSON."
)
user_option = click.option("--user", "user_id", metavar="ID", help="The user who owns the session.")
tenant_option = click.option("--tenant", metavar="NAME", help="The tenant that it belongs to.")
tenant_filter = click.option("--tenant", metavar="NAME", help="Only this tenant's.")


def first(items: Iterable[T], max_count: int) -> list[T]:
    """Return the head of a listing, and say so if that is not all."""
    found = list(islice(items, max_count + 1 if max_count else None))
    if max_count and len(found) > max_count:
        found.pop()
        more = f"These are the first {max_count:,}. List all with -n 0."
        click.get_current_context().call_on_close(lambda: note((more, "dim")))
    return found


def dollars(place: str, typed: str) -> int:
    try:
        return usd(typed.removeprefix("$"))
    except StepwellError as error:
        cure = error.message.rpartition("): ")[2]
        raise invalid_input(place, f"{typed!r:.40} won't do: {cure}") from None


_SPENDING = (
    click.option(
        "--budget", "budgets", metavar="NAME", multiple=True, help="Draw on it. Repeatable."
    ),
    click.option("--max-cost", metavar="DOLLARS", help="The most that a run may spend."),
    click.option(
        "--limit",
        "limits",
        metavar="NAME=VALUE",
        multiple=True,
        help="Lower a limit, such as max_iterations=5. Repeatable.",
    ),
)
_HEADERS = click.option(
    "--header",
    "headers",
    metavar="NAME=VALUE",
    multiple=True,
    help="For tools to read in ctx.headers. Repeatable.",
)
_OF_ANY_RUN = (
    click.option("--session", "session_id", metavar="ID", help="Go on with this conversation."),
    click.option("--user", "user_id", metavar="ID", help="The user that the run is for."),
    click.option("--tenant", metavar="NAME", help="The tenant that the run is for."),
    click.option("--tag", "tags", metavar="NAME=VALUE", multiple=True, help="Repeatable."),
    click.option(
        "--priority",
        type=click.Choice(PRIORITIES),
        default="normal",
        help="Among its tenant's waiting work.  [default: normal]",
    ),
    *_SPENDING,
    click.option(
        "--permission",
        "permissions",
        metavar="GRANT",
        multiple=True,
        help="Allow only the grants named. Repeatable.",
    ),
)
_SUBMIT_ONLY = (
    click.option("--attach", metavar="PATH", multiple=True, help="Send a file too. Repeatable."),
    click.option("--idempotency-key", metavar="KEY", help="The same key gives the same run."),
    click.option("--start-at", metavar="TIME", help="Not before this, such as 2027-01-31T09:00Z."),
    click.option("--batch", metavar="NAME", help="Count it in this batch."),
    _HEADERS,
)


def run_options(command: Command) -> Command:
    """Add what may be set on any run. The command gets it as `options`, in the client's words."""

    @wraps(command)
    def with_options(**given: Any) -> None:
        as_given = ("session_id", "user_id", "budgets", "tenant", "priority")
        options = {name: given.pop(name) for name in as_given}
        options["tags"] = _pairs("--tag", given.pop("tags"))
        options["limits"] = _limits(given.pop("limits"), given.pop("max_cost"))
        options["permissions"] = given.pop("permissions") or None
        command(**given, options=options)

    for option in reversed(_OF_ANY_RUN):
        option(with_options)
    return with_options


def submit_options(command: Command) -> Command:
    """Add `run_options`, and those that a schedule doesn't take."""

    @wraps(command)
    def with_options(options: dict[str, Any], **given: Any) -> None:
        options["idempotency_key"] = given.pop("idempotency_key")
        options["batch"] = given.pop("batch")
        options["files"] = [File.from_path(path) for path in given.pop("attach")]
        options["headers"] = _pairs("--header", given.pop("headers"))
        options["start_at"] = _time("--start-at", given.pop("start_at"))
        command(**given, options=options)

    for option in reversed(_SUBMIT_ONLY):
        option(with_options)
    return run_options(with_options)


def restart_options(command: Command) -> Command:
    """Add what a resume or a fork may set. What is not given stays as it was submitted."""

    @wraps(command)
    def with_options(**given: Any) -> None:
        limits = _limits(given.pop("limits"), given.pop("max_cost"))
        options = {
            "limits": None if limits == Limits() else limits,
            "budgets": given.pop("budgets") or None,
            "headers": _pairs("--header", given.pop("headers")),
        }
        command(**given, options=options)

    for option in reversed((*_SPENDING, _HEADERS)):
        option(with_options)
    return with_options


def span_options(command: Command) -> Command:
    """Add the filters `since` and `until`."""

    @click.option("--since", metavar="TIME", help="From then on. A day alone is in UTC.")
    @click.option("--until", metavar="TIME", help="Before then, such as 2027-02-01.")
    @wraps(command)
    def with_span(since: str | None, until: str | None, **given: Any) -> None:
        command(**given, since=_day_or_time("--since", since), until=_day_or_time("--until", until))

    return with_span


tag_filter = click.option(
    "--tag",
    "tags",
    metavar="NAME=VALUE",
    multiple=True,
    callback=lambda _ctx, _option, typed: _pairs("--tag", typed),
    help="With it. Repeatable.",
)


def _day_or_time(option: str, typed: str | None) -> date | None:
    try:
        return date.fromisoformat(typed or "")
    except ValueError:
        return _time(option, typed)


def _time(option: str, typed: str | None) -> datetime | None:
    """With no zone it is local, as are the times that commands print."""
    try:
        return None if typed is None else datetime.fromisoformat(typed).astimezone()
    except (ValueError, OverflowError):
        cure = "Write it like 2027-01-31T09:00, in local time or with Z or an offset."
        raise invalid_input(option, f"{typed!r:.40} is not a time. {cure}") from None


def _pairs(option: str, typed: Iterable[str]) -> dict[str, str]:
    pairs = {}
    for name, equals, value in (pair.partition("=") for pair in typed):
        # The value isn't repeated, because a header may be a secret.
        if not (name and equals) or any(map(str.isspace, name)):
            raise invalid_input(option, "write it as NAME=VALUE.")
        if name in pairs:
            raise invalid_input(option, f"{name!r} is given twice. Keep one.")
        pairs[name] = value
    return pairs


def _limits(typed: Iterable[str], max_cost: str | None) -> Limits:
    known, limits = [limit.name for limit in fields(Limits)], {}
    for name, value in _pairs("--limit", typed).items():
        if name not in known:
            raise invalid_input("--limit", f"no limit is {name!r}.{suggest(name, known)}")
        try:
            limits[name] = json.loads(value)
        except (ValueError, RecursionError):
            limits[name] = None
        if limits[name] is None:
            raise invalid_input(f"--limit {name}", f"give a number, not {value!r:.40}.")
    if max_cost is not None:
        if "max_cost_micros" in limits:
            raise invalid_input("--max-cost", "give it or --limit max_cost_micros, not both.")
        limits["max_cost_micros"] = dollars("--max-cost", max_cost)
    try:
        return Limits(**limits)
    except StepwellError as error:
        problem = error.message.replace('as usd("0.50")', "with --max-cost")
        raise StepwellError("INVALID_INPUT", problem.replace("Limits.", "--limit ", 1)) from None
