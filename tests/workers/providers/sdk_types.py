"""Requests, checked against the types that the providers' own SDKs publish.

Pydantic would pass unknown keys, and leave the SDKs' `Iterable` fields unread, so this walks them.
"""

from collections.abc import Iterable, Mapping
from functools import cache
from importlib import import_module
from types import UnionType
from typing import Any, Literal, NotRequired, Required, Union, get_args, get_origin

from typing_extensions import get_type_hints, is_typeddict

_REQUESTS = {
    "openai-chat": ("openai.types.chat.completion_create_params", "CompletionCreateParams"),
    "openai-responses": ("openai.types.responses.response_create_params", "ResponseCreateParams"),
    "anthropic": ("anthropic.types.message_create_params", "MessageCreateParams"),
}
# What other chat servers send, and get back, beyond OpenAI's types.
_ECHOED = {"reasoning", "reasoning_content", "reasoning_details", "extra_content"}


def check_request(request):
    module, name = _REQUESTS[request.api]
    mode = "Streaming" if request.json.get("stream") else "NonStreaming"
    problem = misfit(request.json, getattr(import_module(module), name + mode), "request")
    assert problem is None, problem


@cache
def _fields(kind):
    hints = get_type_hints(kind, include_extras=True)
    required = {name for name, hint in hints.items() if get_origin(hint) is Required}
    return get_type_hints(kind), required


def misfit(value, kind, path):
    origin, members = get_origin(kind), get_args(kind)
    if kind in (object, Any):
        return None
    if origin in (Required, NotRequired):
        return misfit(value, members[0], path)
    if origin in (Union, UnionType):
        problems = [misfit(value, member, path) for member in members]
        return None if None in problems else max(problems, key=lambda problem: problem.count("/"))
    if is_typeddict(kind) and isinstance(value, dict):
        hints, required = _fields(kind)
        if wrong := (required - value.keys()) | (value.keys() - hints.keys() - _ECHOED):
            return f"{path}: missing or unknown in {kind.__name__}: {wrong}"
        inner = [(value[key], hints[key], key) for key in value.keys() & hints.keys()]
    elif origin in (dict, Mapping) and isinstance(value, dict):
        inner = [(member, members[1], key) for key, member in value.items()]
    elif origin not in (None, Literal, dict) and issubclass(origin, Iterable):
        if not isinstance(value, list):
            return f"{path}: {value!r} is no list"
        inner = [(member, members[0], index) for index, member in enumerate(value)]
    else:
        plain = (int, float) if kind is float else (kind,)
        fits = value in members if origin is Literal else type(value) in plain
        return None if fits else f"{path}: {value!r} is not {kind}"
    problems = (misfit(member, hint, f"{path}/{key}") for member, hint, key in inner)
    return next(filter(None, problems), None)
