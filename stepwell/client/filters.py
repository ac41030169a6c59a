"""Checking what a list or a report is asked for."""

import math
from datetime import UTC, date, datetime, time
from typing import get_args

from stepwell_broker.history.words import words_in
from stepwell_broker.submit.arguments import check_label
from stepwell_shared.errors import Code, invalid_input, suggest

MAX_TEXT = 1000

# Beyond it, a database or Python would refuse the year.
_LATEST_MS = round(datetime(9999, 1, 1, tzinfo=UTC).timestamp() * 1000)


def check_filters(**given: str | None) -> None:
    for name, label in given.items():
        if label is not None:
            check_label(name, label)


def checked_span(since: object, until: object) -> tuple[int | None, int | None]:
    """Return both in ms."""
    start, end = _checked_time("since", since), _checked_time("until", until)
    if start is not None and end is not None and end < start:
        raise invalid_input("until", "it is before `since`. Swap them.")
    return start, end


def checked_words(text: str | None) -> tuple[str, ...]:
    if text is None:
        return ()
    check_label("text", text, MAX_TEXT)
    if not (words := words_in(text)):
        raise invalid_input("text", "give at least one word. Only letters and digits are searched.")
    return tuple(words)


def check_error_code(code: object) -> None:
    if code is not None and code not in (known := get_args(Code)):
        cure = suggest(str(code)[:80].upper(), known)
        raise invalid_input("error_code", f"{code!r:.80} is not one.{cure}")


def _checked_time(place: str, given: object) -> int | None:
    if given is None:
        return None
    if isinstance(given, date) and not isinstance(given, datetime):
        given = datetime.combine(given, time(), UTC)
    if not isinstance(given, datetime) or given.utcoffset() is None:
        raise invalid_input(place, "give a date, or a date and time that has a time zone.")
    # Stored times are whole ms. The rounding keeps a float's error from making one the next.
    return min(max(0, math.ceil(round(given.timestamp() * 1000, 2))), _LATEST_MS)
