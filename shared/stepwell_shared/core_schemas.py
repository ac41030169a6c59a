"""What Pydantic's core schema of a type tells of it."""

from collections.abc import Iterator, Mapping
from typing import Any

_FIELDS = ("model-field", "typed-dict-field", "dataclass-field")
_METHODS = ("computed_fields", "custom_init", "post_init")


def calls_functions(schema: object) -> bool:
    """Say whether validating or serializing runs Python code, which may never return."""
    if isinstance(schema, list | tuple):
        return any(map(calls_functions, schema))
    if isinstance(schema, dict):
        # In a mapping of fields, these words are only names.
        is_schema = isinstance(schema.get("type"), str)
        inert = ("cls", "config", "default", "metadata") if is_schema else ()
        return (is_schema and any(map(schema.get, _METHODS))) or any(
            calls_functions(member) for key, member in schema.items() if key not in inert
        )
    return callable(schema)


def one_way_fields(schema: object, by_name: bool = False) -> Iterator[tuple[str, str]]:
    """Yield each field that is written under a key it isn't read from, and so won't read back."""
    if isinstance(schema, list | tuple):
        for member in schema:
            yield from one_way_fields(member, by_name)
    elif isinstance(schema, dict):
        if isinstance(config := schema.get("config"), dict):
            by_name = config.get("validate_by_name", by_name)
        for key, member in schema.items():
            if isinstance(member, dict) and member.get("type") in _FIELDS:
                yield from _one_way(key, member, by_name)
                yield from one_way_fields(member["schema"], by_name)
            elif key not in ("default", "metadata", "serialization"):
                yield from one_way_fields(member, by_name)
        if schema.get("type") == "dataclass-field":
            yield from _one_way(schema["name"], schema, by_name)


def _one_way(name: str, field: Mapping[str, Any], by_name: bool) -> Iterator[tuple[str, str]]:
    written, read = field.get("serialization_alias") or name, field.get("validation_alias") or name
    # An alias is a key, a path of keys, or a list of paths.
    is_read = read in (written, [written]) or (isinstance(read, list) and [written] in read)
    if not (is_read or (by_name and written == name)):
        yield name, written
