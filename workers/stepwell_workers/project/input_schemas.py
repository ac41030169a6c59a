"""An agent's input schema as it is published, with what JSON Schema's `format` leaves unsaid.

`"format": "date"` does not say which spellings pass, nor whether a validator of the user's reads
others first. So a value that Pydantic alone judges carries its rule, for a producer to apply.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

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
}
# Not `now_op`: whether a date is past depends on when the run starts.
_OPTIONS = (
    *("type", "strict", "gt", "ge", "lt", "le", "tz_constraint", "version", "allow_inf_nan"),
    *("multiple_of", "max_digits", "decimal_places", "allowed_schemes", "max_length"),
)
_NOT_VALIDATORS = ("definitions", "default", "metadata", "serialization")


def published_schema(shape: Shape[Any]) -> dict[str, Any]:
    adapter: TypeAdapter[Any] = TypeAdapter(shape.annotation)
    root: Any = adapter.core_schema
    definitions = {one["ref"]: one for one in root.get("definitions", ())}
    found = list(_leaves(root, definitions, False, set()))
    judged = {leaf for leaf, _ in found} - {leaf for leaf, is_open in found if is_open}
    if not judged:
        return shape.schema

    def with_rule(write: Callable[[Any], JsonSchemaValue], leaf: Any) -> JsonSchemaValue:
        rule = {key: leaf[key] for key in _OPTIONS if leaf.get(key) is not None}
        return write(leaf) | ({RULE: to_jsonable_python(rule)} if id(leaf) in judged else {})

    class WithRules(GenerateJsonSchema):
        def build_schema_type_to_method(self) -> Any:
            usual: dict[Any, Any] = super().build_schema_type_to_method()
            return usual | {kind: partial(with_rule, usual[kind]) for kind in EXAMPLES}

    return adapter.json_schema(schema_generator=WithRules)


def _leaves(
    part: Any, definitions: dict[str, Any], is_open: bool, seen: set[tuple[int, bool]]
) -> Iterator[tuple[int, bool]]:
    """Yield the id of each validator that has a rule, and whether other code may overrule it."""
    if not isinstance(part, dict | list | tuple) or (id(part), is_open) in seen:
        return
    seen.add((id(part), is_open))
    members = part.values() if isinstance(part, dict) else part
    # A dict of fields may have one that is named "type".
    if isinstance(part, dict) and isinstance(kind := part.get("type"), str):
        if kind in EXAMPLES:
            yield id(part), is_open
        is_open = is_open or _may_overrule(part)
        members = [member for key, member in part.items() if key not in _NOT_VALIDATORS]
        members.append(definitions.get(part.get("schema_ref", "")))
    for member in members:
        yield from _leaves(member, definitions, is_open, seen)


def _may_overrule(schema: dict[str, Any]) -> bool:
    if schema["type"] in ("function-before", "function-wrap", "function-plain"):
        # Pydantic's own types of URL wrap their rule.
        return getattr(schema["function"]["function"], "__module__", "") != "pydantic.networks"
    return bool(schema.get("custom_init")) or schema.get("on_error", "raise") != "raise"
