"""Guards look at a value and allow, block or rewrite it. Two come built in."""

import re
import unicodedata
from collections.abc import Awaitable, Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from stepwell_shared.checks import check_text, checked_items
from stepwell_shared.definitions.context import Context
from stepwell_shared.errors import invalid_config
from stepwell_shared.values import plain

GUARD_TIMEOUT = 5.0


@dataclass(frozen=True)
class Allow:
    """Let the value through."""


@dataclass(frozen=True)
class Block:
    """End the run as `blocked`, with GUARD_BLOCKED."""

    reason: str
    """Stored and shown, so keep the value out of it."""


@dataclass(frozen=True)
class Rewrite:
    """Go on with another value."""

    value: Any
    """Validated against the same type as the value that it replaces."""


Verdict = Allow | Block | Rewrite
Guard = Callable[[Any, Context], Verdict | Awaitable[Verdict]]

# Every repeat is bounded or anchored by a look-behind, so that time is linear in the text.
_EMAIL = re.compile(r"(?<![\w.+%-])(?:[\w.+%-]+@(?:[\w-]{1,63}\.){1,8}[^\W\d_]{2,24})+")
_IBAN = re.compile(r"\b[A-Z]{2}\d{2}(?: ?[A-Z0-9]{4}){2,7}(?: ?[A-Z0-9]{1,3})?\b")
# No card begins with 0 or 1, as a time in milliseconds does.
_CARD = re.compile(
    r"(?<!\d)(?![01])(?:\d{13,19}|\d{4}([ -])(?:\d{4}\1\d{4}\1\d{4}|\d{6}\1\d{4,5}))(?!\d)"
)
_SSN = re.compile(r"(?<![\d-])\d{3}-\d{2}-\d{4}(?![\d-])")
_PHONE = re.compile(
    r"(?<![\w+])(?:\+\d(?:[ .()-]{0,2}\d){7,14}|(?:\(\d{3}\) ?|\d{3}[ .-])\d{3}[ .-]\d{4})(?!\d)"
)
_INVISIBLE = re.compile(r"[\xad\u200b-\u200f\u202a-\u202e\u2060-\u2069\ufeff]")


def redact_personal_data(value: Any, ctx: Context) -> Verdict:
    """Replace email addresses, phone, card and US social security numbers, and IBANs."""
    original = plain(value)
    redacted = _redacted(original)
    return Allow() if redacted == original else Rewrite(redacted)


def _redacted(value: Any) -> Any:
    match value:
        case str():
            text = _without_cards(_IBAN.sub("[iban]", _EMAIL.sub("[email]", value)))
            return _PHONE.sub("[phone]", _SSN.sub("[ssn]", text))
        case list():
            return [_redacted(member) for member in value]
        case dict():
            entries: dict[str, Any] = {}
            for position, (key, member) in enumerate(value.items(), 1):
                name = _redacted(key)
                # Two addresses come to one key, and neither entry may be lost.
                while name in entries:
                    name = f"{name} {position}"
                entries[name] = _redacted(member)
            return entries
    return value


def _without_cards(text: str) -> str:
    kept, done, start = [], 0, 0
    while found := _CARD.search(text, start):
        if _passes_luhn(found[0]):
            kept.append(text[done : found.start()])
            done = start = found.end()
        else:
            # A card may begin within it, as in "2024 4111 1111 1111 1111".
            start = found.start() + 1
    return "[card]".join([*kept, text[done:]])


def _passes_luhn(number: str) -> bool:
    digits = [int(digit) for digit in reversed(number) if digit.isdigit()]
    return (sum(digits[::2]) + sum(sum(divmod(2 * digit, 10)) for digit in digits[1::2])) % 10 == 0


def blocklist(terms: Iterable[str]) -> Guard:
    """Return a guard that blocks text holding any of `terms`, in any letter case."""
    listed = checked_items("blocklist", terms, str, "words or phrases")
    if not listed:
        raise invalid_config("blocklist", "give at least one word or phrase.")
    folded = [_fold(term) for term in listed]
    for term in folded:
        check_text("blocklist", term)

    def blocklist(value: Any, ctx: Context) -> Verdict:
        # No folded term holds a line break, so none is found across two texts.
        text = "\n".join(map(_fold, _texts(plain(value))))
        for number, term in enumerate(folded, 1):
            if term in text:
                return Block(f"it holds term {number} of the blocklist")
        return Allow()

    return blocklist


def is_built_in(guard: Guard) -> bool:
    """Whether it is one of this module's, which take a value of any type."""
    return getattr(guard, "__module__", None) == __name__


def _fold(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", _INVISIBLE.sub("", text)).casefold().split())


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for member in (*value, *value.values()) if isinstance(value, dict) else value:
            yield from _texts(member)
    elif value is not None:
        yield str(value)
