"""Guards look at a value and allow, block or rewrite it. Two come built in."""

import re
import unicodedata
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from typing import Any

from stepwell_shared.checks import check_text, checked_items
from stepwell_shared.context import Context
from stepwell_shared.errors import invalid_config
from stepwell_shared.values import plain

GUARD_TIMEOUT = 5.0


@dataclass(frozen=True)
class Allow:
    """Let the value through."""


@dataclass(frozen=True)
class Block:
    """End the run as `blocked`. The reason is stored and shown, so keep the value out of it."""

    reason: str


@dataclass(frozen=True)
class Rewrite:
    """Go on with another value, which is validated again."""

    value: Any


Verdict = Allow | Block | Rewrite
Guard = Callable[[Any, Context], Verdict | Awaitable[Verdict]]

# Every repeat is bounded or anchored by a look-behind, so that time is linear in the text.
_EMAIL = re.compile(r"(?<![\w.+%-])[\w.+%-]+@(?:[\w-]{1,63}\.){1,8}[^\W\d_]{2,24}")
_IBAN = re.compile(r"\b[A-Z]{2}\d{2}(?: ?[A-Z0-9]{4}){2,7}(?: ?[A-Z0-9]{1,3})?\b")
_CARD = re.compile(r"(?<!\d)(?:\d{13,19}|\d{4}([ -])(?:\d{4}\1\d{4}\1\d{4}|\d{6}\1\d{4,5}))(?!\d)")
_SSN = re.compile(r"(?<![\d-])\d{3}-\d{2}-\d{4}(?![\d-])")
_PHONE = re.compile(
    r"(?<![\w+])(?:\+\d(?:[ .()-]{0,2}\d){7,14}|(?:\(\d{3}\) ?|\d{3}[ .-])\d{3}[ .-]\d{4})(?!\d)"
)


def redact_personal_data(value: Any, ctx: Context) -> Verdict:
    """Replace email addresses, phone, card and US social security numbers, and IBANs."""
    original = plain(value)
    redacted = _map_text(original, _redact)
    return Allow() if redacted == original else Rewrite(redacted)


def _redact(text: str) -> str:
    text = _IBAN.sub("[iban]", _EMAIL.sub("[email]", text))
    text = _CARD.sub(lambda found: "[card]" if _passes_luhn(found[0]) else found[0], text)
    return _PHONE.sub("[phone]", _SSN.sub("[ssn]", text))


def _passes_luhn(number: str) -> bool:
    digits = [int(digit) for digit in reversed(number) if digit.isdigit()]
    return (sum(digits[::2]) + sum(sum(divmod(2 * digit, 10)) for digit in digits[1::2])) % 10 == 0


def blocklist(terms: Iterable[str]) -> Guard:
    """Return a guard that blocks text holding any of `terms`, in any letter case."""
    listed = checked_items("blocklist", terms, str, "words or phrases")
    if not listed:
        raise invalid_config("blocklist", "give at least one word or phrase.")
    for term in listed:
        check_text("blocklist", term)
    folded = [_fold(term) for term in listed]

    def blocklist(value: Any, ctx: Context) -> Verdict:
        texts: list[str] = []
        _map_text(plain(value), lambda text: texts.append(_fold(text)) or text)  # type: ignore[func-returns-value]
        for number, term in enumerate(folded, 1):
            if any(term in text for text in texts):
                return Block(f"it holds term {number} of the blocklist")
        return Allow()

    return blocklist


def _fold(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def _map_text(value: Any, change: Callable[[str], str]) -> Any:
    match value:
        case str():
            return change(value)
        case list():
            return [_map_text(member, change) for member in value]
        case dict():
            return {change(key): _map_text(member, change) for key, member in value.items()}
    return value
