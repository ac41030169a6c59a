"""A validator for servers' schemas, whose patterns get a time limit.

A pattern that backtracks can take years over one sentence. `re` can't be stopped, and no other
thread of the worker runs meanwhile. So these keywords are jsonschema's own, on `regex`.
"""

from collections.abc import Iterator
from typing import Any

import regex
from jsonschema import Draft202012Validator, ValidationError, validators

from stepwell_workers.providers.parts import Json

SECONDS_FOR_A_MATCH = 1.0

_USUAL: dict[str, Any] = dict(Draft202012Validator.VALIDATORS)


class SlowPattern(Exception):
    """Matching was given up. The argument is the pattern."""


def _matches(pattern: str, text: str) -> bool:
    try:
        return bool(regex.search(pattern, text, concurrent=True, timeout=SECONDS_FOR_A_MATCH))
    except TimeoutError:
        raise SlowPattern(pattern) from None


def _pattern(_: Any, pattern: str, value: Any, schema: Json) -> Iterator[ValidationError]:
    if isinstance(value, str) and not _matches(pattern, value):
        yield ValidationError(f"it does not match {pattern!r}")


def _pattern_properties(validator: Any, rules: Json, value: Any, _: Json) -> Iterator[Any]:
    for name in value if isinstance(value, dict) else ():
        for pattern, rule in rules.items():
            if _matches(pattern, name):
                yield from validator.descend(value[name], rule, path=name, schema_path=pattern)


def _additional_properties(validator: Any, rule: Any, value: Any, schema: Json) -> Iterator[Any]:
    patterns = schema.get("patternProperties", ())
    if isinstance(value, dict):
        rest = {k: v for k, v in value.items() if not any(_matches(one, k) for one in patterns)}
        named = {"properties": schema.get("properties", {})}
        yield from _USUAL["additionalProperties"](validator, rule, rest, named)


_extend: Any = validators.extend
Validator = _extend(
    Draft202012Validator,
    {
        "pattern": _pattern,
        "patternProperties": _pattern_properties,
        "additionalProperties": _additional_properties,
    },
)
