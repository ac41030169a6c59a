"""Servers' input schemas, which come in every dialect, as JSON Schema 2020-12.

What can't be translated is left out. That only lets more through, and the server has the last word.
"""

import re
from typing import Any

from jsonschema import Draft202012Validator

from stepwell_shared.values import to_json
from stepwell_workers.providers.parts import Json
from stepwell_workers.providers.schemas import rewritten, target

_META = Draft202012Validator(Draft202012Validator.META_SCHEMA)
# Each of these would refuse more, once something within its reach is left out.
_INVERTING = ("not", "if", "then", "else", "maxContains", "unevaluatedProperties")


def listable(tool: Json) -> Json:
    """Return a listed tool as the SDK takes it, which refuses a whole list over one odd tool."""
    given = tool.get("inputSchema")
    schema = (given if isinstance(given, dict) else {}) | {"type": "object"}
    schema.pop("$schema", None)
    if isinstance(fields := schema.pop("properties", None), dict):
        schema["properties"] = _schemas(fields)
    if isinstance(required := schema.pop("required", None), list):
        schema["required"] = [name for name in required if isinstance(name, str)]
    description = tool.get("description") if isinstance(tool.get("description"), str) else None
    return {"name": tool["name"], "description": description, "inputSchema": schema}


def translated(schema: Json) -> tuple[Json, list[str]]:
    """Return the schema in today's dialect, and the keywords that had to be left out."""
    modern = rewritten(schema, _modern)
    left_out: set[str] = set()

    def usable(node: Json) -> Json:
        kept = {key: value for key, value in node.items() if _is_usable(modern, key, value)}
        left_out.update(dropped := node.keys() - kept.keys())
        if "patternProperties" in dropped:
            kept.pop("additionalProperties", None)
        if "prefixItems" in dropped:
            kept.pop("items", None)
        if "pattern" in dropped:
            hint = to_json({"pattern": node["pattern"]})
            kept["description"] = f"{kept.get('description', '')} {hint}".strip()
        return kept

    result = rewritten(modern, usable)
    return (rewritten(result, _lenient) if left_out else result), sorted(left_out)


def _modern(node: Json) -> Json:
    """Translate drafts 3 to 2019-09, OpenAPI 3.0, and Google's types in capitals."""
    node.pop("$schema", None)
    if isinstance(kind := node.get("type"), str):
        is_nullable = node.pop("nullable", None) is True and kind.lower() != "null"
        node["type"] = [kind.lower(), "null"] if is_nullable else kind.lower()
    for bound, exclusive in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
        if isinstance(node.get(exclusive), bool) and node.pop(exclusive) and bound in node:
            node[exclusive] = node.pop(bound)
    if isinstance(node.get("items"), list):
        node["prefixItems"] = [rewritten(item, _modern) for item in node.pop("items")]
        if "additionalItems" in node:
            node["items"] = rewritten(node.pop("additionalItems"), _modern)
    if isinstance(needs := node.pop("dependencies", None), dict):
        for name, need in needs.items():
            key = "dependentRequired" if isinstance(need, list) else "dependentSchemas"
            node[key] = node.get(key, {}) | {name: need}
    if isinstance(node.get("properties"), dict):
        node["properties"] = _schemas(node["properties"])
        for name, field in node["properties"].items():
            is_flagged = isinstance(field, dict) and isinstance(field.get("required"), bool)
            if is_flagged and field.pop("required"):
                others = node["required"] if isinstance(node.get("required"), list) else []
                node["required"] = others if name in others else [*others, name]
    return node


def _schemas(fields: Json) -> Json:
    return {name: one if isinstance(one, dict | bool) else {} for name, one in fields.items()}


def _is_usable(root: Json, key: str, value: Any) -> bool:
    if not _META.is_valid({key: value}):
        return False
    if key == "unevaluatedProperties":
        # jsonschema would match those patterns itself, with no time limit.
        return "patternProperties" not in to_json(root)
    if key == "$ref":
        return isinstance(target(root, value), dict | bool)
    try:
        for pattern in [value] if key == "pattern" else value if key == "patternProperties" else ():
            re.compile(pattern)
    except (re.error, OverflowError):
        return False
    return True


def _lenient(node: Json) -> Json:
    if "oneOf" in node:
        node.setdefault("anyOf", node.pop("oneOf"))
    return {key: value for key, value in node.items() if key not in _INVERTING}
