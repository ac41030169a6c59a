"""Checking a value against a published schema, where the type behind it is not at hand."""

import re
from itertools import islice
from typing import Any

_MAX_PROBLEMS = 4


def misfit(schema: dict[str, Any], value: object) -> str | None:
    """Say how a plain value fails the schema. The worker has the last word on what passes here."""
    # Imported here because it doubles the client's start-up time.
    from jsonschema import Draft202012Validator
    from referencing import Registry
    from referencing.exceptions import Unresolvable

    validator = Draft202012Validator(schema, registry=Registry())
    try:
        errors = list(islice(validator.iter_errors(value), _MAX_PROBLEMS))
    except (re.error, Unresolvable):
        return None
    problems = [
        f"{'.'.join(map(str, error.absolute_path))}: {error.message[-200:]}".removeprefix(": ")
        for error in errors
    ]
    return "; ".join(problems) + "." if problems else None
