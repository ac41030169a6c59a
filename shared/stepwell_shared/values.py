"""Users' values: checked against their types, and stored as plain JSON."""

import math
import re
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from functools import cached_property, partial
from itertools import chain
from typing import Annotated, Any, Generic, TypeVar, get_args, get_origin

import msgspec
from pydantic import TypeAdapter, ValidationError
from pydantic_core import PydanticSerializationError, to_jsonable_python

from stepwell_shared.core_schemas import calls_functions, one_way_fields
from stepwell_shared.files.file import File, noted_id

T = TypeVar("T")

MAX_NESTING = 64
MAX_VALUE_BYTES = 16 * 1024 * 1024
_MAX_PROBLEMS = 8
_TOO_DEEP = f"it is nested more than {MAX_NESTING} levels deep."

# In a step, what calls users' validators and serializers, so that they have a time limit.
validator_runner: ContextVar[Callable[[Callable[[], Any]], Any] | None] = ContextVar(
    "stepwell_validator_runner", default=None
)


class BadValue(ValueError):
    """A value that doesn't fit. The message names the fields, and never repeats the value.

    A key, or a validator's own words, may still quote a part of it. `faults` are the places and
    kinds of Pydantic's errors, for whoever must not.
    """

    faults: Sequence[tuple[tuple[int | str, ...], str]] = ()


def _file_id(value: object) -> str:
    """Write a File where no type is declared."""
    if not isinstance(value, File):
        raise PydanticSerializationError(f"Unable to serialize unknown type: {type(value)}")
    return noted_id(value)


_jsonable = partial(to_jsonable_python, round_trip=True, fallback=_file_id)


def plain(value: object) -> Any:
    """Return `value` as dicts, lists, text, finite numbers, booleans and None."""
    try:
        converted = value if type(value) is str else _jsonable(value)
    except ValueError as error:
        if "Circular" in str(error) or "depth exceeded" in str(error):
            raise BadValue(_TOO_DEEP) from None
        raise BadValue(f"it is not JSON: {error}.") from None
    check_json(converted)
    return converted


def least_size(value: object, enough: int, depth: int = 0) -> int:
    """Return a floor on a value's size, without copying it. Counting stops past `enough`.

    A value that holds one list many times can be small in memory and vast as JSON.
    """
    if not isinstance(value, dict | list | tuple):
        return len(value) if isinstance(value, str) else 1
    if depth >= MAX_NESTING:
        raise BadValue(_TOO_DEEP)
    size = 1
    for member in chain(value, value.values()) if isinstance(value, dict) else value:
        size += 1 + least_size(member, enough - size, depth + 1)
        if size > enough:
            break
    return size


def check_json(value: object, depth: int = 0) -> None:
    if isinstance(value, str):
        if not value.isascii() and printable(value) != value:
            raise BadValue("it holds a lone surrogate, which is not valid Unicode.")
    elif isinstance(value, (dict, list)):
        if depth >= MAX_NESTING:
            raise BadValue(_TOO_DEEP)
        for member in (*value, *value.values()) if isinstance(value, dict) else value:
            check_json(member, depth + 1)
    elif isinstance(value, float) and not math.isfinite(value):
        raise BadValue("it holds NaN or an infinity, which JSON can't carry.")
    elif isinstance(value, int) and value.bit_length() > 4096:
        raise BadValue("it holds a number of more than 4096 bits.")


def printable(text: str) -> str:
    """Replace lone surrogates, which no UTF-8 record can hold."""
    return text.encode(errors="replace").decode()


def to_json(value: object) -> str:
    return msgspec.json.encode(value).decode()


def as_text(value: object) -> str:
    """Return a plain value as a model reads it: text as it is, anything else as JSON."""
    return value if isinstance(value, str) else to_json(value)


def size_of(value: object) -> int:
    """Return the bytes that a plain value counts as against a limit."""
    if not isinstance(value, str):
        return len(msgspec.json.encode(value))
    return len(value) if value.isascii() else len(value.encode())


def explain(error: ValidationError) -> str:
    problems = [
        f"{'.'.join(map(str, problem['loc']))[:200]}: {problem['msg']}".removeprefix(": ")
        for problem in error.errors(include_input=False, include_url=False)
    ]
    more = len(problems) - _MAX_PROBLEMS
    return "; ".join(problems[:_MAX_PROBLEMS]) + (f"; and {more} more." if more > 0 else ".")


class Shape(Generic[T]):
    """A type that Pydantic validates, with the ways in and out of JSON."""

    def __init__(self, annotation: Any) -> None:
        self.annotation = annotation
        self._adapter: TypeAdapter[T] = TypeAdapter(annotation)

    @cached_property
    def schema(self) -> dict[str, Any]:
        return self._adapter.json_schema()

    @cached_property
    def alias_fault(self) -> str | None:
        """Why `load` would refuse or lose a field that `dump` wrote, if it would."""
        for name, written in one_way_fields(self._adapter.core_schema):
            return (
                f"field {name!r} would be stored as {written!r}, and could not be read back. "
                "Give it one alias= for both ways."
            )
        return None

    @cached_property
    def is_text(self) -> bool:
        return self.annotation is str or (
            get_args(self.annotation)[:1] == (str,) and get_origin(self.annotation) is Annotated
        )

    @cached_property
    def _calls_functions(self) -> bool:
        return calls_functions(self._adapter.core_schema)

    def _run(self, work: Callable[[], Any]) -> Any:
        runner = validator_runner.get()
        return runner(work) if runner and self._calls_functions else work()

    def validate(self, value: object) -> T:
        validated: T = self._run(lambda: _validated(self._adapter.validate_python, value))
        return validated

    def parse(self, text: str) -> T:
        validated: T = self._run(lambda: _validated(self._adapter.validate_json, text))
        return validated

    def load(self, stored: object) -> T:
        """Validate a plain value by JSON's rules, under which a strict date accepts its text."""
        return self.parse(to_json(stored))

    def dump(self, value: T) -> Any:
        return self._run(lambda: self._dump(value))

    def _dump(self, value: T) -> Any:
        try:
            stored = self._adapter.dump_python(
                value,
                mode="json",
                by_alias=True,
                round_trip=True,
                warnings="error",
                fallback=_file_id,
            )
        except Exception as error:
            # Not only Pydantic's errors: a lazy value raises its own as it is read.
            raise BadValue(_why_not_json(error)) from None
        check_json(stored)
        if isinstance(value, float | dict | list | tuple) or hasattr(value, "__dict__"):
            # Under `Any`, Pydantic's JSON turns NaN into null without a word.
            _refuse_non_finite(self._adapter.dump_python(value, round_trip=True, warnings=False))
        return stored


def _why_not_json(error: Exception) -> str:
    if isinstance(error, PydanticSerializationError) and (
        unknown := re.search(r"unknown type: <class '([^']+)'>", str(error))
    ):
        return f"the type {unknown[1]} is not JSON. Give text, numbers, lists or dicts."
    return "it can't be written as JSON of its declared type."


def _validated(validate: Callable[[Any], T], value: object) -> T:
    try:
        return validate(value)
    except ValidationError as error:
        problem = BadValue(explain(error))
        problem.faults = [(one["loc"], one["type"]) for one in error.errors()[:_MAX_PROBLEMS]]
        raise problem from None
    except Exception as error:
        # Pydantic lets through whatever else a user's validator raises.
        raise BadValue(f"one of its validators raised {type(error).__name__}.") from error


def _refuse_non_finite(value: object) -> None:
    if isinstance(value, float):
        check_json(value)
    elif isinstance(value, dict | list | tuple | set):
        for member in value.values() if isinstance(value, dict) else value:
            _refuse_non_finite(member)
