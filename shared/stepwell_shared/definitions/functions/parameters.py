"""A tool's or a workflow's input type, read from its function's parameters."""

import inspect
import warnings
from dataclasses import dataclass
from types import NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from pydantic import BaseModel, ConfigDict, create_model

from stepwell_shared.definitions.context import Context
from stepwell_shared.errors import invalid_config
from stepwell_shared.values import Shape


@dataclass(frozen=True)
class Parameters:
    """How a function's parameters map to a tool's input."""

    signature: inspect.Signature
    input: Shape[Any]
    fields: tuple[str, ...]
    lone_model: bool
    context: str | None
    context_is_optional: bool

    def bind(self, value: Any, ctx: object) -> inspect.BoundArguments:
        given = {name: value if self.lone_model else getattr(value, name) for name in self.fields}
        if self.context:
            given[self.context] = ctx
        return inspect.BoundArguments(self.signature, given)


def parameters_of(
    place: str,
    tool: str,
    signature: inspect.Signature,
    hints: dict[str, Any],
    filled: type = Context,
) -> Parameters:
    """A parameter of the type `filled` is given by the worker, and is no part of the input."""
    fields: dict[str, Any] = {}
    context, context_is_optional = None, False
    for name, parameter in signature.parameters.items():
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            cure = "name each parameter instead. In a decorator, use functools.wraps."
            raise invalid_config(f"{place}: {parameter}", cure)
        if name == "self" and name not in hints:
            cure = "use an object's method, outside its class: define_tool(shop.refund)."
            raise invalid_config(f"{place}: parameter 'self'", cure)
        if name not in hints:
            raise invalid_config(f"{place}: parameter {name!r}", "give it a type annotation.")
        hint = hints[name]
        choices = _choices(hint)
        if filled is not Context and Context in choices:
            raise invalid_config(f"{place}: parameter {name!r}", "only its tools take a Context.")
        if filled in choices:
            if context:
                cure = f"take only one {filled.__name__}."
                raise invalid_config(f"{place}: parameter {name!r}", cure)
            context, context_is_optional = name, NoneType in choices
        else:
            fields[name] = (
                hint,
                ... if parameter.default is parameter.empty else parameter.default,
            )
    only = next(iter(fields.values()))[0] if len(fields) == 1 else None
    only = get_args(only)[0] if get_origin(only) is Annotated else only
    lone_model = get_origin(only) is None and isinstance(only, type) and issubclass(only, BaseModel)
    model = only if lone_model else _model_of(place, tool, fields)
    return Parameters(
        signature, Shape(model), tuple(fields), lone_model, context, context_is_optional
    )


def _choices(hint: Any) -> list[Any]:
    """See through `Annotated`, or a model would be asked to write the context, user and all."""
    if get_origin(hint) is Annotated:
        return _choices(get_args(hint)[0])
    if get_origin(hint) in (Union, UnionType):
        return [choice for member in get_args(hint) for choice in _choices(member)]
    return [hint]


def _model_of(place: str, tool: str, fields: dict[str, Any]) -> type[BaseModel]:
    for name in fields:
        if name.startswith("_") or name == "model_config":
            raise invalid_config(f"{place}: parameter {name!r}", "Pydantic reserves it. Rename it.")
    config = ConfigDict(extra="forbid", protected_namespaces=())
    with warnings.catch_warnings():
        # Parameters such as `json` and `schema` hide old BaseModel methods that nobody calls.
        warnings.filterwarnings("ignore", "Field name .* shadows")
        return create_model(tool, __config__=config, **fields)
