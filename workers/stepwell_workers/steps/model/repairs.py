"""Lists and objects that a model wrote as JSON text, read where the schema leaves no doubt."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import msgspec

from stepwell_shared.values import BadValue, check_json, to_json
from stepwell_workers.providers.parts import Json
from stepwell_workers.providers.schemas import target

_ANYTHING: Json = {}
# In JSON: a quote, any white space, escaped or not, and a bracket. Most values have none.
_TEXT_LIKE_JSON = re.compile(r'"(?:\s|\\[nrtf]|\\u....)*[\[{]')


def with_text_parsed(value: Any, schema: Json) -> Any:
    """Return `value` with each such text parsed. Where text is allowed, it stays text."""
    try:
        if not _TEXT_LIKE_JSON.search(to_json(value)):
            return value
        parsed = _parsed(value, [schema], schema)
        check_json(parsed)
    except (BadValue, RecursionError):
        return value
    return parsed


def _parsed(value: Any, schemas: list[Any], root: Json) -> Any:
    if not isinstance(value, str | list | dict):
        return value
    choices = [choice for schema in schemas for choice in _choices(schema, root, ())]
    if isinstance(value, str):
        if value.lstrip()[:1] not in ("[", "{") or _that_take("string", choices):
            return value
        with suppress(msgspec.DecodeError):
            inner = msgspec.json.decode(value)
            if _that_take("array" if isinstance(inner, list) else "object", choices):
                return _parsed(inner, choices, root)
        return value
    if isinstance(value, list):
        arrays = _that_take("array", choices)
        return [
            _parsed(item, [_item(array, index) for array in arrays], root)
            for index, item in enumerate(value)
        ]
    objects = _that_take("object", choices)
    return {name: _parsed(item, _fields(objects, name), root) for name, item in value.items()}


def _choices(schema: Any, root: Json, followed: tuple[str, ...]) -> Iterator[Json]:
    """Yield the plain schemas of which a value must fit one."""
    if not isinstance(schema, dict):
        if schema is not False:
            yield _ANYTHING
    elif (reference := schema.get("$ref")) is not None:
        if reference not in followed:
            yield from _choices(target(root, str(reference)), root, (*followed, reference))
    elif "type" not in schema and isinstance(members := _members(schema), list):
        for member in members:
            yield from _choices(member, root, followed)
    else:
        yield schema


def _members(schema: Json) -> Any:
    return schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf")


def _that_take(kind: str, choices: list[Json]) -> list[Json]:
    def takes(given: object) -> bool:
        return given in (None, kind) or (isinstance(given, list) and kind in given)

    return [choice for choice in choices if takes(choice.get("type"))]


def _item(array: Json, index: int) -> Any:
    first = array.get("prefixItems")
    return first[index] if isinstance(first, list) and index < len(first) else array.get("items")


def _fields(objects: list[Json], name: str) -> list[Any]:
    def declared(one: Json) -> Json:
        return fields if isinstance(fields := one.get("properties"), dict) else {}

    named = [declared(one)[name] for one in objects if name in declared(one)]
    return named or [one.get("additionalProperties") for one in objects]
