"""Checking an input against an agent's published schema, and against the rules that it carries."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from typing import Any

import msgspec
import pydantic_core

from stepwell_shared.values import to_json
from stepwell_workers.project.input_schemas import EXAMPLES, RULE, SCALARS

_MAX_PROBLEMS = 4
_SCALAR = "x-stepwell-scalar"


class InputCheck:
    def __init__(self, schema: dict[str, Any]) -> None:
        # Imported here because it doubles a command's start-up time.
        from jsonschema import Draft202012Validator, validators
        from referencing import Registry

        extend: Any = validators.extend
        draft = extend(Draft202012Validator, {RULE: _apply, _SCALAR: _read_text})
        self._validator = draft(_rules_alone(schema), registry=Registry())

    def problem(self, value: object) -> str | None:
        """Say how a plain value fails. The worker has the last word on what passes here."""
        from referencing.exceptions import Unresolvable

        try:
            errors = list(islice(self._validator.iter_errors(value), _MAX_PROBLEMS))
        except (re.error, Unresolvable):
            return None
        problems = [
            f"{'.'.join(map(str, error.absolute_path))}: {error.message[-200:]}".removeprefix(": ")
            for error in (next(_broken_rules(one), one) for one in errors)
        ]
        return "; ".join(problems) + "." if problems else None


def _rules_alone(part: Any) -> Any:
    """A rule replaces the keywords beside it: it takes a number for a duration, for one."""
    if isinstance(part, list):
        return list(map(_rules_alone, part))
    if not isinstance(part, dict):
        return part
    if RULE in part:
        return {RULE: part[RULE]}
    if part.get("type") in tuple(SCALARS) and not part.keys() & {"enum", "const"}:
        return {_SCALAR: part}
    return {key: _rules_alone(member) for key, member in part.items()}


def _read_text(validator: Any, scalar: dict[str, Any], value: Any, schema: Any) -> Iterator[Any]:
    """The worker reads "3" as 3, and a file that began as a spreadsheet is full of such."""
    if isinstance(value, str):
        rule = {"type": SCALARS[scalar["type"]], "allow_inf_nan": False}
        with suppress(pydantic_core.ValidationError):
            if compiled := _compiled(to_json(rule)):
                value = compiled.validate_python(value)
    yield from validator.descend(value, scalar)


def _apply(validator: Any, rule: dict[str, Any], value: Any, schema: Any) -> Iterator[Any]:
    from jsonschema import ValidationError

    if not (compiled := _compiled(to_json(rule))):
        return
    try:
        compiled.validate_json(to_json(value))
    except pydantic_core.ValidationError as error:
        problem = error.errors()[0]
        why = problem["msg"].removeprefix("Input ")
        if problem["type"].endswith(("_parsing", "_type")):
            why = f"is not {EXAMPLES[rule['type']]}"
        yield ValidationError(f"{repr(value)[:60]} {why}")


@lru_cache(maxsize=256)
def _compiled(rule: str) -> pydantic_core.SchemaValidator | None:
    schema = msgspec.json.decode(rule)
    # A worker of a later release, or with a later Pydantic, may publish rules unknown here.
    try:
        return pydantic_core.SchemaValidator(schema) if schema["type"] in EXAMPLES else None
    except pydantic_core.SchemaError:
        return None


def _broken_rules(error: Any) -> Iterator[Any]:
    """Within an optional field or a union, a broken rule says more than that nothing fits."""
    if error.validator == RULE:
        yield error
    for inner in error.context:
        yield from _broken_rules(inner)
