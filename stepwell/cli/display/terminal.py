"""Everything that a command prints passes through here.

Results go to standard output, and progress and errors to standard error. Text from users, models
and tools is never read as markup, and its control characters are shown, not obeyed.
"""

import json
import os
import re
import sys
from collections.abc import Iterable, Sequence
from datetime import datetime
from itertools import compress

import click
import msgspec
from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from stepwell_shared.errors import StepwellError
from stepwell_shared.values import as_text

out = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
err = Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=True)

# Controls but for tab and newline, the marks that reorder text, and lone surrogates.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")

STATUS_STYLES = {
    "running": "cyan",
    "waiting": "yellow",
    "in_doubt": "yellow",
    "retrying": "yellow",
    "ok": "green",
    "succeeded": "green",
    "error": "red",
    "failed": "red",
    "blocked": "red",
    "outcome_unknown": "bold red",
}

Piece = str | tuple[str, str] | Text


def clean(text: str) -> str:
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def brief(value: object, width: int = 100) -> str:
    """Return a plain value on one line, cut to `width` characters."""
    line = " ".join(as_text(value)[: width * 4].split())
    return line if len(line) <= width else f"{line[: width - 1]}…"


def styled(*pieces: Piece) -> Text:
    """Join strings and (string, style) pairs, each made safe for a terminal."""
    text = Text()
    for piece in pieces:
        match piece:
            case str():
                text.append(clean(piece))
            case Text():
                text.append(piece)
            case (words, style):
                text.append(clean(words), style)
    return text


def labelled(label: str, text: str, style: str = "") -> Text:
    """Put text after a label. Its later lines are indented, so that none can pose as a label."""
    return styled((label, "dim"), (text.replace("\n", "\n" + " " * len(label)), style))


def show(*pieces: Piece) -> None:
    out.print(styled(*pieces))


def note(*pieces: Piece) -> None:
    err.print(styled(*pieces))


def show_value(value: object) -> None:
    """Print text as it is, tabs included, and anything else as JSON."""
    click.echo(clean(value if isinstance(value, str) else indented(value)))


def show_json(value: object) -> None:
    # As ASCII, so that JSON can't drive a terminal either.
    click.echo(json.dumps(msgspec.to_builtins(value)))


def show_table(headings: Sequence[str], rows: Iterable[Sequence[Piece]], empty: str) -> None:
    """Print the columns that hold anything. No cell is cut, so an id can always be copied."""
    body = [[styled(cell) for cell in row] for row in rows]
    if not body:
        note((empty, "dim"))
        return
    is_used = [any(column) for column in zip(*body, strict=True)]
    top = [Text(heading.upper(), "bold") for heading in headings]
    lines = [list(compress(line, is_used)) for line in (top, *body)]
    for cell in (cell for line in body for cell in line if "\n" in cell.plain):
        cell.plain = cell.plain.replace("\n", " ")
    widths = [max(cell_len(cell.plain) for cell in column) for column in zip(*lines, strict=True)]
    for line in lines:
        for cell, width in zip(line, widths, strict=True):
            cell.align("left", width)
        joined = Text("  ").join(line)
        joined.rstrip()
        out.print(joined)


def report(error: StepwellError, as_json: bool) -> None:
    # The client speaks of its argument, which here is an option.
    message = re.sub(r"^user_id: (.* Give one)\.$", r"\1 with --user.", error.message)
    if as_json:
        show_json({"error": {"code": error.code, "message": message}})
    note((f"{error.code}: ", "bold red"), message)


def indented(value: object) -> str:
    return json.dumps(value, indent=2, ensure_ascii=False)


def status_text(status: str) -> Text:
    return styled((status, STATUS_STYLES.get(status, "")))


def local_time(moment: datetime) -> str:
    return f"{moment.astimezone():%Y-%m-%d %H:%M:%S}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def duration(seconds: float) -> str:
    if seconds < 1:
        return f"{seconds * 1000:.0f} ms"
    return f"{seconds:.1f} s" if seconds < 120 else f"{seconds / 60:,.0f} min"


def is_one_screen() -> bool:
    """Whether results and progress end up in the same place."""
    try:
        return os.path.sameopenfile(sys.stdout.fileno(), sys.stderr.fileno())
    except OSError:
        return False


def can_ask() -> bool:
    return sys.stdin is not None and sys.stdin.isatty() and sys.stderr.isatty()
