"""A tool's `Wait` as JSON, and the way back to its `output` type on whichever worker needs it."""

import math
import sys
from functools import reduce
from types import NoneType, UnionType
from typing import Any, Union, get_args, get_origin

from stepwell_shared import ids
from stepwell_shared.checks import MAX_SECONDS
from stepwell_shared.definitions.waits import Wait
from stepwell_shared.records.waits import WaitRequest
from stepwell_shared.values import Shape

_UNION, _NONE = "|", "None"


def request_for(wait: Wait) -> WaitRequest:
    if wait.until is not None:
        return WaitRequest("sleep", until=math.ceil(wait.until.timestamp() * 1000))
    if wait.seconds is not None:
        return WaitRequest("sleep", seconds=min(wait.seconds, MAX_SECONDS + 1))
    is_typed = wait.output is not None
    return WaitRequest(
        "question" if wait.topic is None else "notification",
        wait.topic or wait.question or "",
        ids.topic_id(wait.topic) if wait.topic else "",
        seconds=wait.timeout,
        options=tuple(wait.options or ()),
        output_schema=Shape(wait.output).schema if is_typed else None,
        output_type=_reference_to(wait.output) if is_typed else None,
    )


def output_shape(request: WaitRequest) -> Shape[Any] | None:
    """Return the type itself if this process has it, and it still has the schema that was asked."""
    try:
        shape: Shape[Any] = Shape(_resolve(request.output_type))
        return shape if shape.schema == request.output_schema else None
    except Exception:
        return None


def _reference_to(annotation: Any) -> Any:
    """Name a module-level class, or a container or union of them. Anything else has no name."""
    if annotation is NoneType:
        return _NONE
    if (origin := get_origin(annotation)) is None:
        is_class = isinstance(annotation, type)
        return f"{annotation.__module__}:{annotation.__qualname__}" if is_class else None
    head = _UNION if origin in (Union, UnionType) else _reference_to(origin)
    parts = [head, *map(_reference_to, get_args(annotation))]
    return None if None in parts else parts


def _resolve(reference: Any) -> Any:
    if reference == _NONE:
        return NoneType
    if isinstance(reference, str):
        # Only among what is imported already: nothing that is stored may make a worker load code.
        module, _, name = reference.partition(":")
        found = reduce(getattr, name.split("."), sys.modules[module])
        if not isinstance(found, type):
            raise TypeError(reference)
        return found
    head, *arguments = reference
    generic: Any = Union if head == _UNION else _resolve(head)
    return generic[tuple(map(_resolve, arguments))]
