"""Checks that several kinds of definition share."""

import inspect
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from pydantic import PydanticUserError
from pydantic_core import SchemaError

from stepwell_shared.errors import invalid_config, suggest

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._/-]{0,127}")
MAX_SECONDS = 100 * 365 * 86_400


def check_name(place: str, value: object) -> None:
    if not isinstance(value, str):
        raise invalid_config(place, f"give a name, as text, not {value!r:.200}.")
    if not _NAME.fullmatch(value):
        raise invalid_config(
            place,
            f"{value!r} is not allowed. Use up to 128 letters, digits and ._/-, "
            "starting with a letter or digit.",
        )


def check_text(place: str, value: object) -> None:
    if not isinstance(value, str) or not value.strip():
        raise invalid_config(place, "give text that is not empty.")


def check_count(place: str, value: object, least: int) -> None:
    if type(value) is not int or not least <= value < 2**53:
        raise invalid_config(place, f"give a whole number of at least {least}, not {value!r}.")


def check_seconds(place: str, value: Any) -> None:
    if type(value) not in (int, float) or math.isnan(value) or not 0 < value <= MAX_SECONDS:
        raise invalid_config(
            place, f"give a number of seconds above 0 and within 100 years, not {value!r}."
        )


def check_choice(place: str, value: object, choices: tuple[object, ...]) -> None:
    if not any(type(value) is type(choice) and value == choice for choice in choices):
        raise invalid_config(place, f"give one of {', '.join(map(repr, choices))}, not {value!r}.")


def checked_items(place: str, items: object, kind: Any, wanted: str) -> tuple[Any, ...]:
    """Return `items` as a tuple, if it is a collection whose members are all of `kind`."""
    if isinstance(items, str | bytes | Mapping) or not isinstance(items, Iterable):
        raise invalid_config(place, f"give a list of {wanted}, not {items!r}.")
    members = tuple(items)
    for member in members:
        if not isinstance(member, kind):
            raise invalid_config(place, f"give a list of {wanted}; {member!r} is not one.")
    return members


def refuse_unknown_options(place: str, options: Iterable[str], taker: Callable[..., Any]) -> None:
    known = inspect.signature(taker).parameters
    for option in options:
        if option not in known:
            raise invalid_config(place, f"unknown option {option!r}.{suggest(option, known)}")


class Options:
    """A dataclass of options, which answers a misspelt one as every other definition does."""

    if not TYPE_CHECKING:

        def __new__(cls, *args, **options):
            refuse_unknown_options(cls.__name__, options, cls.__init__)
            return super().__new__(cls)


@contextmanager
def checking_types(place: str, cure: str = "give a type") -> Iterator[None]:
    """Refuse a user's type that the block can't resolve, or make a validator or a schema of."""
    try:
        yield
    except (NameError, TypeError, ValueError, PydanticUserError, SchemaError) as error:
        # A SchemaError, as for a pattern with a look-ahead, names its cause last.
        line = str(error).strip().split("\n")[-1 if isinstance(error, SchemaError) else 0]
        cause = line.removeprefix("error: ").split(". ")[0]
        raise invalid_config(
            place, f"{cure} that Pydantic can validate as JSON ({cause})."
        ) from None


def check_takes_two(place: str, function: Any, parameters: str) -> None:
    _check_takes(place, function, parameters, 2)


def check_takes_a_context(place: str, function: Any) -> None:
    _check_takes(place, function, "(ctx)", 1)


def _check_takes(place: str, function: Any, parameters: str, count: int) -> None:
    try:
        inspect.signature(function).bind(*[None] * count)
    except (TypeError, ValueError):
        raise invalid_config(place, f"give a function that takes {parameters}.") from None


def check_instance(place: str, value: object, kind: type) -> None:
    """Check an optional setting that has a class of its own."""
    if value is not None and not isinstance(value, kind):
        raise invalid_config(place, f"give a {kind.__name__}(...), not {value!r}.")
