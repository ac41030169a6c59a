"""Making text storable that is not valid Unicode, such as a file name from `os.listdir`."""

import copy
from dataclasses import is_dataclass
from pathlib import PurePath
from typing import Any

from pydantic import BaseModel


def escaped(value: Any) -> Any:
    """Return a copy in which such text has backslash escapes, or `value` if it holds none."""
    return _escaped(value, {})


def _escaped(value: Any, seen: dict[int, Any]) -> Any:
    if isinstance(value, str | bytes | PurePath):
        return _escaped_text(value)
    # By id, since a value may hold one list many times, or hold itself.
    if id(value) not in seen:
        seen[id(value)] = value
        seen[id(value)] = _escaped_members(value, seen)
    return seen[id(value)]


def _escaped_text(value: str | bytes | PurePath) -> Any:
    if isinstance(value, bytes):
        data = value.decode(errors="backslashreplace").encode()
        return value if data == value else data
    text = str(value).encode(errors="backslashreplace").decode()
    if text == str(value):
        return value
    return type(value)(text) if isinstance(value, PurePath) else text


def _escaped_members(value: Any, seen: dict[int, Any]) -> Any:
    if isinstance(value, dict):
        old = [*value, *value.values()]
    elif isinstance(value, list | tuple | set | frozenset):
        old = list(value)
    elif isinstance(value, BaseModel) or (is_dataclass(value) and hasattr(value, "__dict__")):
        old = list(vars(value).values())
    else:
        return value
    new = [_escaped(member, seen) for member in old]
    if all(one is other for one, other in zip(old, new, strict=True)):
        return value
    if isinstance(value, dict):
        return dict(zip(new[: len(value)], new[len(value) :], strict=True))
    if isinstance(value, list | tuple | set | frozenset):
        return getattr(value, "_make", type(value))(new)
    changed = copy.copy(value)
    vars(changed).update(zip(vars(value), new, strict=True))
    return changed
