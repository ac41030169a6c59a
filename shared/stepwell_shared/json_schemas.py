"""Checking a value against a published schema, where the type behind it is not at hand."""

import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

import pydantic_core

_MAX_PROBLEMS = 4


def misfit(schema: dict[str, Any], value: object) -> str | None:
    """Say how a plain value fails the schema. The worker has the last word on what passes here."""
    # Imported here because it doubles the client's start-up time.
    from jsonschema import Draft202012Validator, validators
    from referencing import Registry
    from referencing.exceptions import Unresolvable

    extend: Any = validators.extend
    validator = extend(Draft202012Validator, {"pattern": _pattern})(schema, registry=Registry())
    try:
        errors = list(islice(validator.iter_errors(value), _MAX_PROBLEMS))
    except (re.error, Unresolvable):
        return None
    problems = [
        f"{'.'.join(map(str, error.absolute_path))}: {error.message[-200:]}".removeprefix(": ")
        for error in errors
    ]
    return "; ".join(problems) + "." if problems else None


def _pattern(validator: Any, pattern: str, value: object, schema: Any) -> Iterator[Any]:
    """Match as Pydantic does, in linear time: Python's own engine can take for ever."""
    from jsonschema import ValidationError

    try:
        text = pydantic_core.SchemaValidator(pydantic_core.core_schema.str_schema(pattern=pattern))
    except pydantic_core.SchemaError:
        return
    if isinstance(value, str) and not text.isinstance_python(value):
        yield ValidationError(f"it does not match {pattern!r}")
