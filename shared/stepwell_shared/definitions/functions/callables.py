"""Seeing through partials, bound methods, decorators and objects to what a caller may pass."""

import inspect
import re
import sys
from collections.abc import Callable, Iterator
from functools import partial
from types import SimpleNamespace
from typing import Any, get_type_hints

from stepwell_shared.errors import invalid_config

AnyCallable = Callable[..., Any]

# Deeper than any real stack of decorators, and the end of one that wraps itself.
_MOST_LAYERS = 100


def _inner(function: AnyCallable, through_decorators: bool) -> AnyCallable | None:
    if isinstance(function, partial):
        return function.func
    if inspect.ismethod(function):
        return function.__func__
    if through_decorators and hasattr(function, "__wrapped__"):
        wrapped: AnyCallable = function.__wrapped__
        return wrapped
    if inspect.isroutine(function) or inspect.isclass(function):
        return None
    method: AnyCallable = function.__call__  # type: ignore[operator]
    return method


def layers(function: AnyCallable, through_decorators: bool = True) -> Iterator[AnyCallable]:
    """Yield a callable and those that it stands for, from the outside in."""
    layer: AnyCallable | None = function
    for _ in range(_MOST_LAYERS):
        if layer is None:
            return
        yield layer
        layer = _inner(layer, through_decorators)
    raise ValueError("it wraps itself")


def first_to_run(function: AnyCallable) -> AnyCallable:
    """Return the function whose code a call starts in. Only that says if the call is async."""
    *_, last = layers(function, through_decorators=False)
    return last


def name_of(function: AnyCallable) -> str:
    for layer in layers(function):
        if isinstance(name := getattr(layer, "__name__", None), str):
            return name
        if not isinstance(layer, partial) and not hasattr(layer, "__wrapped__"):
            return re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", type(layer).__name__).lower()
    return ""


def checked_description(place: str, function: AnyCallable, given: object) -> str:
    """Return the description that was given, or else the docstring."""
    description = docstring_of(function) if given is None else given
    if not isinstance(description, str) or not description.strip():
        raise invalid_config(place, "write a docstring, or give description=.")
    return description


def docstring_of(function: AnyCallable) -> str | None:
    for layer in layers(function):
        if inspect.isroutine(layer) or inspect.isclass(layer):
            written = inspect.getdoc(layer)
        else:
            written = getattr(layer, "__dict__", {}).get("__doc__")
            if not (written or isinstance(layer, partial) or hasattr(layer, "__wrapped__")):
                return _docstring_of_an_object(layer)
        # `wraps` copies the docstring of a partial's class.
        if written and written != inspect.getdoc(partial) and written != partial.__doc__:
            return inspect.cleandoc(written)
    return None


def _docstring_of_an_object(instance: AnyCallable) -> str | None:
    kind = type(instance)
    written = kind.__call__.__doc__ or kind.__doc__
    # A dataclass writes its own, of its fields and their defaults, which are not for a model.
    is_made_up = written and written.startswith(f"{kind.__name__}(")
    return None if is_made_up or not written else inspect.cleandoc(written)


def open_signature(function: AnyCallable) -> inspect.Signature:
    """Return the parameters that are not bound yet.

    `inspect.signature` keeps those that a partial binds by name, for a caller to override.
    """
    if isinstance(function, partial):
        return _without(open_signature(function.func), len(function.args), set(function.keywords))
    if inspect.ismethod(function):
        return _without(open_signature(function.__func__), 1, set())
    inner = _inner(function, through_decorators=True)
    if inner is None or getattr(function, "__signature__", None):
        bound = {name for one in layers(function) for name in _bound_by_name(one)}
        return _without(inspect.signature(function), 0, bound)
    signature = open_signature(inner)
    return _as_passed_to(function, signature) if inspect.isfunction(function) else signature


def _as_passed_to(wrapper: AnyCallable, signature: inspect.Signature) -> inspect.Signature:
    """Pass by name what a wrapper, such as `wrapper(**kwargs)`, has no place for."""
    code, kinds = wrapper.__code__, {one.kind for one in signature.parameters.values()}
    if code.co_flags & inspect.CO_VARARGS or inspect.Parameter.VAR_POSITIONAL in kinds:
        return signature
    return signature.replace(
        parameters=[
            one.replace(kind=one.KEYWORD_ONLY)
            if place >= code.co_argcount and one.kind == one.POSITIONAL_OR_KEYWORD
            else one
            for place, one in enumerate(signature.parameters.values())
        ]
    )


def _bound_by_name(layer: AnyCallable) -> set[str]:
    return set(layer.keywords) if isinstance(layer, partial) else set()


def _without(signature: inspect.Signature, leading: int, names: set[str]) -> inspect.Signature:
    left, has_a_gap = [], False
    for parameter in signature.parameters.values():
        if leading and parameter.kind <= parameter.POSITIONAL_OR_KEYWORD:
            leading -= 1
        elif parameter.name in names:
            has_a_gap = True
        elif has_a_gap and parameter.kind == parameter.POSITIONAL_OR_KEYWORD:
            left.append(parameter.replace(kind=parameter.KEYWORD_ONLY))
        else:
            left.append(parameter)
    return signature.replace(parameters=left)


def hints_of(function: AnyCallable, signature: inspect.Signature) -> dict[str, Any]:
    """Resolve the annotations of `signature` alone: a bound argument's may be unimportable."""
    *_, innermost = layers(function)
    written = {name: one.annotation for name, one in signature.parameters.items()}
    if inspect.isclass(innermost):
        fields = get_type_hints(innermost, include_extras=True)
        written |= {name: fields[name] for name in written.keys() & fields}
    else:
        written["return"] = signature.return_annotation
    written = {name: one for name, one in written.items() if one is not signature.empty}
    module = sys.modules.get(getattr(innermost, "__module__", ""))
    names = getattr(innermost, "__globals__", vars(module) if module else {})
    return get_type_hints(SimpleNamespace(__annotations__=written), names, include_extras=True)
