"""Django, for the projects that use it. The others never import it.

A connection belongs to a thread, and threads here come and go. So, as in Celery's own tasks, no
connection outlives a call, whatever CONN_MAX_AGE says. Django's pool is what makes that cheap.
"""

import logging
import os
import sys
from collections.abc import Awaitable, Callable
from importlib import import_module
from typing import Any

log = logging.getLogger(__name__)

SETTINGS_VARIABLE = "DJANGO_SETTINGS_MODULE"


def set_up() -> list[str]:
    """Load the apps, if the environment names Django's settings. Return warnings."""
    if not os.environ.get(SETTINGS_VARIABLE):
        return []
    try:
        django = import_module("django")
    except ModuleNotFoundError:
        return [f"{SETTINGS_VARIABLE} is set, but Django is not installed."]
    if not import_module("django.apps").apps.ready:
        django.setup()
        # A LOGGING setting switches off every logger that exists, unless it says otherwise.
        for name, logger in logging.root.manager.loggerDict.items():
            if name.startswith("stepwell") and isinstance(logger, logging.Logger):
                logger.disabled = False
    return []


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
        try:
            close()
        except Exception as error:
            # Django has let go of it all the same, and the call's result stands.
            log.warning("A connection of Django's did not close: %s", error)


def closing_connections(function: Callable[[], Any]) -> Any:
    try:
        return function()
    finally:
        close_connections()


async def closing_async_connections(awaitable: Awaitable[Any]) -> Any:
    if not _is_in_use():
        return await awaitable
    asgiref = import_module("asgiref.sync")
    # As in a request. Or the queries of all async calls would share one thread and connection.
    async with asgiref.ThreadSensitiveContext():
        try:
            return await awaitable
        finally:
            await asgiref.sync_to_async(close_connections)()
