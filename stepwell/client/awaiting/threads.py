"""The threads on which a blocking method is awaited."""

import asyncio
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import partial, wraps
from typing import Any, ParamSpec, TypeVar

from stepwell_broker.per_process import PerProcess
from stepwell_broker.redis.connections import MOST_CONNECTIONS

P = ParamSpec("P")
T = TypeVar("T")
# Not the loop's own executor, which an outage of Redis would take from the rest of the program.
_threads = PerProcess(partial(ThreadPoolExecutor, MOST_CONNECTIONS, "stepwell-client"))


def awaited(method: Callable[P, T]) -> Callable[P, Coroutine[Any, Any, T]]:
    @wraps(method)
    async def call(*args: P.args, **kwargs: P.kwargs) -> T:
        work = partial(copy_context().run, partial(method, *args, **kwargs))
        return await asyncio.get_running_loop().run_in_executor(_threads.get(), work)

    return call
