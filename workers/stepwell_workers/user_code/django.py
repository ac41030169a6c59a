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
        return f"Set {SETTINGS_VARIABLE}, in the environment or in .env, and Stepwell sets it up."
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
