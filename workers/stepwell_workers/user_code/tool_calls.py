"""What is the same of calling a tool on a worker's thread and in a child process."""

import traceback
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from itertools import islice
from typing import Any, TypeVar

from msgspec import Struct

from stepwell_shared.definitions.context import Context
from stepwell_shared.definitions.tools import Tool
from stepwell_shared.definitions.waits import Wait
from stepwell_shared.errors import ToolError
from stepwell_shared.values import BadValue, printable, size_of
from stepwell_workers.user_code.escaping import escaped
from stepwell_workers.user_code.wait_requests import request_for

T = TypeVar("T")


class Raised(Struct, frozen=True, tag=True):
    """An exception, as text. `frames` is its traceback without any message."""

    words: str
    is_refusal: bool
    trace: str
    frames: str


def invoke(tool: Tool[..., Any], value: Any, ctx: Context, most_bytes: int) -> Any:
    """Call a tool. A `Wait` comes back as a `WaitRequest`, whose making runs users' code too."""

    def read(result: Any) -> Any:
        if isinstance(result, Wait):
            return request_for(result)
        # An iterator does its work as it is read, which must be within the tool's timeout.
        return list(islice(result, most_bytes)) if isinstance(result, Iterator) else result

    async def read_later(result: Awaitable[Any]) -> Any:
        return read(await result)

    result = tool.invoke(value, ctx)
    return read_later(result) if isinstance(result, Awaitable) else read(result)


def with_any_text(check: Callable[[Any], T], result: Any) -> T:
    """Check a result. One odd file name in it must not cost the model the rest."""
    try:
        return check(result)
    except BadValue:
        with suppress(RecursionError):
            if (storable := escaped(result)) is not result:
                return check(storable)
        raise


def bounded(stored: Any, most_bytes: int) -> Any:
    if size_of(stored) > most_bytes:
        raise BadValue(f"it is over {most_bytes:,} bytes (Limits.max_output_bytes).")
    return stored


def describe(error: BaseException) -> Raised:
    """This runs users' code: an exception's own `__str__`, which may also raise."""
    words, is_refusal = type(error).__name__, isinstance(error, ToolError)
    with suppress(Exception):
        words = str(error) if is_refusal else f"{words}: {error}"
    if is_refusal:
        return Raised(printable(words), True, "", "")
    trace = "".join(traceback.format_exception(error)).rstrip()
    return Raised(printable(words), False, printable(trace), trace_without_message(error))


def trace_without_message(error: BaseException) -> str:
    """An error's message may quote the very value that a guard is there to keep back."""
    frames = "".join(traceback.format_tb(error.__traceback__))
    return printable(f"Traceback (most recent call last):\n{frames}{type(error).__name__}")
