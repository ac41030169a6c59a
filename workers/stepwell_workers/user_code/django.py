"""Django, for the projects that use it. The others never import it.

A connection belongs to a thread, and threads here come and go. So, as in Celery's own tasks, no
connection outlives a call, whatever CONN_MAX_AGE says. Django's pool is what makes that cheap.
"""

import asyncio
import logging
import os
import sys
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from contextlib import AsyncExitStack, closing, contextmanager
from contextvars import Context, copy_context
from importlib import import_module
from typing import Any

from stepwell_shared.errors import invalid_config

log = logging.getLogger(__name__)

SETTINGS_VARIABLE = "DJANGO_SETTINGS_MODULE"


def set_up() -> None:
    """Load the apps, if the environment names Django's settings."""
    if not (name := os.environ.get(SETTINGS_VARIABLE)) or _is_in_use():
        return
    try:
        import_module("django").setup()
    except ModuleNotFoundError as error:
        if error.name == "django":
            problem = "it is set, but Django is not installed. Install Django, or unset it."
        elif f"{name}.".startswith(f"{error.name}."):
            problem = f"there is no module {error.name!r}. Give the name that manage.py gives."
        else:
            raise
        raise invalid_config(SETTINGS_VARIABLE, problem) from None
    finally:
        # A LOGGING setting switches off every logger that exists, unless it says otherwise.
        for name, logger in logging.root.manager.loggerDict.items():
            if name.startswith("stepwell") and isinstance(logger, logging.Logger):
                logger.disabled = False


def cure_for(error: BaseException) -> str | None:
    """Return the cure for an import that failed since Django was not set up."""
    if type(error).__module__ == "django.core.exceptions" and not _is_in_use():
        return f"Set {SETTINGS_VARIABLE} in the environment or, for a command, in .env."
    return None


def _is_in_use() -> bool:
    apps = getattr(sys.modules.get("django.apps"), "apps", None)
    return apps is not None and bool(apps.ready)


def close_connections() -> None:
    """Close those of this thread."""
    if not _is_in_use():
        return
    databases = import_module("django.db").connections.all(initialized_only=True)
    for close in [
        *(one.close for one in databases),
        import_module("django.core.cache").close_caches,
    ]:
        with _keeping_the_result():
            close()


def closing_connections(function: Callable[[], Any]) -> Any:
    if not _is_in_use():
        return function()
    # A sync function may make async queries too, under `asyncio.run`.
    context, scope = copy_context(), AsyncExitStack()
    _run(_give_async_queries_a_thread(scope), context)
    try:
        return context.run(function)
    finally:
        context.run(close_connections)
        with _keeping_the_result():
            _run(scope.aclose(), context)


async def closing_async_connections(awaitable: Awaitable[Any]) -> Any:
    if not _is_in_use():
        return await awaitable
    async with AsyncExitStack() as scope:
        await _give_async_queries_a_thread(scope)
        return await awaitable


async def _give_async_queries_a_thread(scope: AsyncExitStack) -> None:
    """As in a request. Or those of all calls would share one connection, which nothing closes."""
    asgiref = import_module("asgiref.sync")
    await scope.enter_async_context(asgiref.ThreadSensitiveContext())
    scope.push_async_callback(asgiref.sync_to_async(close_connections))


def _run(work: Coroutine[Any, Any, None], context: Context) -> None:
    # A loop that lasted the call would hold three descriptors for each slot.
    with closing(asyncio.new_event_loop()) as loop:
        loop.run_until_complete(loop.create_task(work, context=context))


@contextmanager
def _keeping_the_result() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        log.warning("A connection of Django's did not close: %s", error)
