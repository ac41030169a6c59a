"""Users' JSON schemas, in the forms that providers accept. Replies are always validated locally."""

from collections import Counter
from collections.abc import Callable
from functools import cache
from typing import Any, Literal

from stepwell_shared.values import to_json
from stepwell_workers.providers.parts import Json

WRAPPER_KEY = "value"
CLAUDE_MOST_OPTIONAL = 24
CLAUDE_MOST_UNIONS = 16

_ONE = ("items", "additionalProperties", "not", "if", "then", "else", "contains", "propertyNames")
_LISTS = ("anyOf", "oneOf", "allOf", "prefixItems")
_MAPS = ("properties", "$defs", "definitions", "patternProperties")

_STRUCTURE = {"type", "properties", "required", "items", "anyOf", "enum", "const", "$ref", "$defs"}
_LABELS = {"title", "description"}
_DROPPED = {"additionalProperties", "discriminator", "$schema", "$comment"}
_NO_STRICT_FORM = {"allOf", "not", "if", "patternProperties", "prefixItems", "definitions"}
_FORMATS = {"date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"}
_BOUNDS = {
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
    *("minItems", "maxItems"),
}


class NoStrictForm(Exception):
    """Closing the schema would change what it accepts, as for `dict[str, int]`."""


def rewritten(schema: Any, change: Callable[[Json], Json]) -> Any:
    """Return a copy with `change` applied to every subschema, the innermost first."""
    if not isinstance(schema, dict):
        return schema
    copy = dict(schema)
    for key, value in schema.items():
        if key in _ONE:
            copy[key] = rewritten(value, change)
        elif key in _LISTS and isinstance(value, list):
            copy[key] = [rewritten(member, change) for member in value]
        elif key in _MAPS and isinstance(value, dict):
            copy[key] = {name: rewritten(member, change) for name, member in value.items()}
    return change(copy)


def references(schema: Any) -> set[str]:
    found: set[str] = set()

    def note(node: Json) -> Json:
        if "$ref" in node:
            found.add(str(node["$ref"]))
        return node

    rewritten(schema, note)
    return found


def target(root: Json, reference: str) -> Any:
    """Return what `reference` points at within `root`, or None."""
    start, *steps = reference.split("/")
    node: Any = root if start == "#" else None
    for step in steps:
        members = {str(i): item for i, item in enumerate(node)} if isinstance(node, list) else node
        name = step.replace("~1", "/").replace("~0", "~")
        node = members.get(name) if isinstance(members, dict) else None
    return node


def is_recursive(root: Json) -> bool:
    for start in references(root):
        seen: set[str] = set()
        waiting = references(target(root, start))
        while waiting:
            if (reference := waiting.pop()) == start:
                return True
            seen.add(reference)
            waiting |= references(target(root, reference)) - seen
    return False


def with_plain_root(schema: Json) -> Json:
    """Inline a root that is only a reference, as a recursive model's is."""
    pointed = target(schema, str(schema["$ref"])) if "$ref" in schema else None
    if not isinstance(pointed, dict):
        return schema
    return pointed | {key: value for key, value in schema.items() if key != "$ref"}


def has_object_root(schema: Json) -> bool:
    return schema.get("type") == "object" and not schema.keys() & {"anyOf", "oneOf", "allOf"}


def wrapped(schema: Json) -> Json:
    """Put a schema under the one key of an object, the only root that APIs take."""

    def repoint(node: Json) -> Json:
        reference = str(node.get("$ref", ""))
        if reference.startswith("#") and not reference.startswith("#/$defs/"):
            node["$ref"] = f"#/properties/{WRAPPER_KEY}{reference[1:]}"
        return node

    inner = rewritten(schema, repoint)
    definitions = {"$defs": inner.pop("$defs")} if "$defs" in inner else {}
    return {
        "type": "object",
        "properties": {WRAPPER_KEY: inner},
        "required": [WRAPPER_KEY],
        "additionalProperties": False,
        **definitions,
    }


def loose(schema: Json) -> Json:
    """Add what OpenAI demands of every schema: `items` for arrays, `properties` at the root."""

    def complete(node: Json) -> Json:
        return {"items": {}} | node if node.get("type") == "array" else node

    completed: Json = rewritten(with_plain_root(schema), complete)
    completed.setdefault("type", "object")
    if completed.setdefault("properties", {}) == {}:
        # Spelt out because servers that make a grammar of it would allow only {}.
        completed.setdefault("additionalProperties", True)
    return completed


def strict(schema: Json, dialect: Literal["openai", "anthropic"]) -> Json:
    """Close every object. Constraints that an API refuses move to the description."""
    kept = _STRUCTURE | _LABELS | (_BOUNDS if dialect == "openai" else set())

    def close(node: Json) -> Json:
        if "oneOf" in node and "anyOf" not in node:
            node["anyOf"] = node.pop("oneOf")
        _check_closable(node)
        if dialect == "anthropic" and _is_beyond_claude(node):
            raise NoStrictForm
        allowed = {"$ref", "description"} if "$ref" in node else kept
        closed = {
            key: value
            for key, value in node.items()
            if key in allowed or (key == "format" and value in _FORMATS and "$ref" not in node)
        }
        if hints := {k: v for k, v in node.items() if k not in {*closed, *_DROPPED, *_LABELS}}:
            closed["description"] = f"{node.get('description', '')} {to_json(hints)}".strip()
        if "$ref" in closed:
            if dialect == "openai" and len(closed) > 1:
                # It takes nothing beside a reference. Inlining would never end for a recursive one.
                closed["anyOf"] = [{"$ref": closed.pop("$ref")}]
        elif "object" in _types(node):
            closed["additionalProperties"] = False
            properties = closed.setdefault("properties", {})
            if dialect == "openai":
                closed["required"] = list(properties)
        return closed

    closed: Json = rewritten(schema, close)
    return closed


def is_simple_enough_for_claude(closed: Json) -> bool:
    """Say whether Anthropic would compile a strict schema. A definition counts at each use."""
    if is_recursive(closed):
        return False

    @cache
    def behind(reference: str) -> Counter[str]:
        return counts(target(closed, reference))

    def counts(node: Any) -> Counter[str]:
        if not isinstance(node, dict):
            return Counter()
        if "$ref" in node:
            return behind(node["$ref"])
        fields, members = node.get("properties", {}), node.get("anyOf", [])
        own = Counter(
            optional=len(fields.keys() - set(node.get("required", ()))),
            unions=int(bool(members) or len(_types(node)) > 1),
        )
        return sum(map(counts, [*fields.values(), *members, node.get("items")]), own)

    found = counts(closed)
    return found["optional"] <= CLAUDE_MOST_OPTIONAL and found["unions"] <= CLAUDE_MOST_UNIONS


def _is_beyond_claude(node: Json) -> bool:
    values = [*node.get("enum", ()), node.get("const")]
    is_mixed = "anyOf" in node and bool(node.keys() & {"type", "properties"})
    return is_mixed or any(isinstance(value, dict | list) for value in values)


def _types(node: Json) -> list[Any]:
    kind = node.get("type")
    return kind if isinstance(kind, list) else [kind]


def _check_closable(node: Json) -> None:
    if "$ref" in node:
        closable = node["$ref"] == "#" or str(node["$ref"]).startswith("#/$defs/")
    elif "object" in _types(node):
        fields = node.get("properties")
        closable = (
            node.get("additionalProperties", fields is None) is False
            and all(isinstance(field, dict) for field in (fields or {}).values())
            and set(node.get("required", ())) <= set(fields or ())
        )
    elif "array" in _types(node):
        closable = isinstance(node.get("items"), dict)
    else:
        closable = "type" in node or "anyOf" in node
    if not closable or node.keys() & _NO_STRICT_FORM:
        raise NoStrictForm
