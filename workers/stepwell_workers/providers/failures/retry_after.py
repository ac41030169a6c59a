"""When a provider says to try again: in a header, in its error's fields, or in words."""

import math
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import datetime
from email.utils import mktime_tz, parsedate_tz

_HEADERS = {"retry-after-ms": 0.001, "x-ms-retry-after-ms": 0.001, "retry-after": 1.0}
_UNITS = {"ms": 0.001, "mil": 0.001, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600, "hou": 3600}
_NUMBER = r"\d{1,15}(?:\.\d{1,15})?"
_AMOUNT = rf"({_NUMBER}) ?(milliseconds?|seconds?|minutes?|hours?|ms|s|m|h)(?![a-z])"
_DURATION = rf"(?:{_AMOUNT} ?){{1,4}}"
# Matched in the body's text, since a gateway quotes the error behind it as a string.
_DELAY = re.compile(rf"retry_?delay\W{{1,9}}({_DURATION})", re.IGNORECASE)
_SECONDS = re.compile(
    rf"(?:retry_?after(?:_?seconds)?|retry_?delay\W{{1,9}}seconds)\\*\"\W{{1,9}}?({_NUMBER})",
    re.IGNORECASE,
)
_WORDS = re.compile(rf"(?:try again|retry) (?:in|after) ({_DURATION})", re.IGNORECASE)
_QUOTED_RESET = re.compile(rf"x-ratelimit-reset\W{{1,9}}({_NUMBER})", re.IGNORECASE)


def retry_after(headers: Mapping[bytes, bytes], body: str, is_rate_limit: bool) -> float | None:
    """Return the seconds to wait, from the most exact source that gives any."""
    named = {name.decode("latin-1"): value.decode("latin-1") for name, value in headers.items()}
    waits = _waits(named, body, is_rate_limit)
    return next((wait for wait in waits if wait is not None and 0 <= wait < math.inf), None)


def _waits(headers: Mapping[str, str], body: str, is_rate_limit: bool) -> Iterator[float | None]:
    for name, unit in _HEADERS.items():
        with suppress(KeyError, ValueError):
            yield float(headers[name]) * unit
    with suppress(ValueError, OverflowError):
        if date := parsedate_tz(headers.get("retry-after", "")):
            yield _until(mktime_tz(date))
    # Gemini gives both, and rounds the field down.
    said = [_duration(found[1]) for pattern in (_DELAY, _WORDS) if (found := pattern.search(body))]
    yield max(said, default=None)
    if found := _SECONDS.search(body):
        yield float(found[1])
    if is_rate_limit:
        yield max(_resets(headers), default=None)
        if found := _QUOTED_RESET.search(body):
            yield _reset(found[1])


def _resets(headers: Mapping[str, str]) -> Iterator[float]:
    """Yield when each limit that is used up will be whole again."""
    for name, value in headers.items():
        if "ratelimit" in name and "reset" in name:
            is_used_up = headers.get(name.replace("reset", "remaining"), "0") == "0"
            if is_used_up and (wait := _reset(value)) is not None:
                yield wait


def _reset(value: str) -> float | None:
    if re.fullmatch(_DURATION, value):
        return _duration(value)
    if re.fullmatch(_NUMBER, value):
        # Seconds from now, or a Unix time in seconds or in milliseconds.
        number = float(value)
        return number if number < 10**9 else _until(number if number < 10**12 else number / 1000)
    with suppress(ValueError, OverflowError):
        return _until(datetime.fromisoformat(value).timestamp())
    return None


def _duration(text: str) -> float:
    amounts = re.findall(_AMOUNT, text.lower())
    return sum(float(number) * _UNITS[unit[:3]] for number, unit in amounts)


def _until(moment: float) -> float:
    return max(0.0, moment - time.time())
