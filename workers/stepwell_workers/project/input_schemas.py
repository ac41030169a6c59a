"""An agent's input schema as it is published, with what JSON Schema's `format` leaves unsaid.

`"format": "date"` does not say which spellings pass, nor whether a validator of the user's reads
others first. So a value that Pydantic alone judges carries its rule, for a producer to apply.
A number or a boolean may be given as text, such as "3", and carries a rule only where it may not.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import to_jsonable_python

from stepwell_shared.values import Shape

RULE = "x-stepwell-rule"
# The kinds of value that carry a rule.
EXAMPLES = {
    "date": 'a date such as "2031-03-14"',
    "datetime": 'a date and time such as "2031-03-14T09:30:00Z"',
    "time": 'a time such as "09:30:00"',
    "timedelta": 'a duration such as "PT1H30M", or a number of seconds',
    "uuid": 'a UUID such as "0d4c2f0e-6b1a-4c57-9a3e-52f1c8d7b640"',
    "decimal": 'a number such as "1234.50"',
    "url": 'a URL such as "https://example.com/"',
    "int": "a whole number, with no quotes",
    "float": "a number, with no quotes",
    "bool": "true or false, with no quotes",
}
# By their `type` in JSON Schema.
SCALARS = {"integer": "int", "number": "float", "boolean": "bool"}
# Not `now_op`: whether a date is past depends on when the run starts.
_OPTIONS = (
    *("type", "strict", "gt", "ge", "lt", "le", "tz_constraint", "version", "allow_inf_nan"),
    *("multiple_of", "max_digits", "decimal_places", "allowed_schemes", "max_length"),
)
_NOT_VALIDATORS = ("definitions", "default", "metadata", "serialization")


class _Reading(NamedTuple):
    is_open: bool = False
    """Whether other code may overrule a validator."""
    is_strict: bool = False
    """Whether the model that it is in is strict."""


def published_schema(shape: Shape[Any]) -> dict[str, Any]:
    adapter: TypeAdapter[Any] = TypeAdapter(shape.annotation)
    root: Any = adapter.core_schema
    definitions = {one["ref"]: one for one in root.get("definitions", ())}
    found = list(_leaves(root, definitions, _Reading(), set()))
    judged = {leaf for leaf, _ in found} - {leaf for leaf, how in found if how.is_open}
    strict = {leaf for leaf, how in found if how.is_strict}
    if not judged:
        return shape.schema

    def with_rule(write: Callable[[Any], JsonSchemaValue], leaf: Any) -> JsonSchemaValue:
        rule = {key: leaf[key] for key in _OPTIONS if leaf.get(key) is not None}
        rule |= {"strict": True} if id(leaf) in strict else {}
        return write(leaf) | ({RULE: to_jsonable_python(rule)} if id(leaf) in judged else {})

    class WithRules(GenerateJsonSchema):
        def build_schema_type_to_method(self) -> Any:
            usual: dict[Any, Any] = super().build_schema_type_to_method()
            return usual | {kind: partial(with_rule, usual[kind]) for kind in EXAMPLES}

    return adapter.json_schema(schema_generator=WithRules)


def _leaves(
    part: Any, definitions: dict[str, Any], how: _Reading, seen: set[tuple[int, _Reading]]
) -> Iterator[tuple[int, _Reading]]:
    """Yield the id of each validator that has a rule, and how its value is read."""
    if not isinstance(part, dict | list | tuple) or (id(part), how) in seen:
        return
    seen.add((id(part), how))
    members = part.values() if isinstance(part, dict) else part
    # A dict of fields may have one that is named "type".
    if isinstance(part, dict) and isinstance(kind := part.get("type"), str):
        is_strict = part.get("strict", how.is_strict)
        if kind in EXAMPLES and (is_strict or kind not in SCALARS.values()):
            yield id(part), how._replace(is_strict=is_strict)
        in_strict = part["config"].get("strict", False) if "config" in part else how.is_strict
        how = _Reading(how.is_open or _may_overrule(part), in_strict)
        members = [member for key, member in part.items() if key not in _NOT_VALIDATORS]
        members.append(definitions.get(part.get("schema_ref", "")))
    for member in members:
        yield from _leaves(member, definitions, how, seen)


def _may_overrule(schema: dict[str, Any]) -> bool:
    if schema["type"] in ("function-before", "function-wrap", "function-plain"):
        # Pydantic's own types of URL wrap their rule.
        return getattr(schema["function"]["function"], "__module__", "") != "pydantic.networks"
    return bool(schema.get("custom_init")) or schema.get("on_error", "raise") != "raise"
