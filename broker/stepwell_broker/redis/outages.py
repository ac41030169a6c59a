"""Which of Redis's errors pass, and saying so once."""

import logging
import math
import re
import time

import redis
from redis.exceptions import AuthenticationError, NoPermissionError, ResponseError

# Redis is restarting, out of reach, or can't take a write for now.
OUTAGES = (redis.ConnectionError, redis.TimeoutError, OSError)

# A script's error has its cause's code in the text.
_NOT_NOW = re.compile(
    r"\b(BUSY|LOADING|MASTERDOWN|MISCONF|NOREPLICAS|READONLY|TRYAGAIN|UNBLOCKED)\b"
    r"|WAIT cannot be used with (replica|slave)"
)
# As different servers word it. groups.lua looks for these too, and a test compares the two.
DENIALS_IN_A_SCRIPT = ("ACL failure in script", "The user executing the script")
# Errors that are closer together than this many seconds are one outage.
_QUIET = 30


class NotNow(redis.ConnectionError):
    """Redis answers, and can't take the command for the time being."""


class Denied(redis.ConnectionError):
    """The user lacks a right."""


class Unreplicated(redis.ConnectionError):
    """The master has a write, and a replica that may succeed it has not said that it does."""


def words_of(error: BaseException) -> str:
    """Return an error's text with its code, which redis-py takes off."""
    code, text = getattr(error, "status_code", None), str(error).rstrip(".")
    return f"{code} {text}" if code and code != "ERR" and not text.startswith(code) else text


def as_outage(error: ResponseError) -> redis.ConnectionError | None:
    """Return what to raise for a reply that means "not now"."""
    words = words_of(error)
    if isinstance(error, NoPermissionError) or any(one in words for one in DENIALS_IN_A_SCRIPT):
        return Denied(words)
    return NotNow(words) if _NOT_NOW.search(words) else None


def is_denial(error: BaseException) -> bool:
    return isinstance(error, AuthenticationError | Denied)


class Complaint:
    """A warning that gives each reason once in an outage, and not at each try."""

    def __init__(self, log: logging.Logger, lead: str) -> None:
        self._log, self._lead = log, lead
        self._last = -math.inf
        self._given: set[str] = set()

    def __call__(self, reason: str) -> None:
        last, self._last = self._last, time.monotonic()
        if self._last - last > _QUIET:
            self._given = set()
        if (kind := re.sub(r"\w*\d\w*", "", reason)) not in self._given:
            self._given.add(kind)
            self._log.warning("%s: %s", self._lead, reason)
