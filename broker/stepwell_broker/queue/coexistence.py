"""A Celery app that can share a process and an environment with an application's own.

Celery expects one app to a process. Left alone, this one would read the other's variables, serve
its tasks, and in a worker become the app that `shared_task(...).delay()` sends through.
"""

from typing import Any

from celery import Celery, _state
from celery.app.utils import Settings
from celery.loaders.app import AppLoader

_OWN_TASK = "_is_stepwell_s_own"


class _Settings(Settings):  # type: ignore[misc]
    """Celery lets a CELERY_* variable override each of these."""

    @property
    def broker_url(self) -> Any:
        return self.get("broker_url")

    broker_read_url = broker_write_url = broker_url

    @property
    def result_backend(self) -> Any:
        return self.get("result_backend")


class _Loader(AppLoader):  # type: ignore[misc]
    def read_configuration(self, env: str = "") -> None:
        """CELERY_CONFIG_MODULE names the application's settings."""


class GuestApp(Celery):  # type: ignore[misc]
    def __init__(self, **options: Any) -> None:
        super().__init__("stepwell", loader=_Loader, set_as_current=False, fixups=[], **options)
        object.__setattr__(self._conf, "__class__", _Settings)

    # A worker calls both as it starts.
    def set_current(self) -> None:
        if not self.loader.worker_initialized:
            super().set_current()

    def set_default(self) -> None:
        if not self.loader.worker_initialized:
            super().set_default()

    def task(self, *arguments: Any, **options: Any) -> Any:
        return super().task(*arguments, **{"shared": False} | options | {_OWN_TASK: True})

    def _task_from_fun(self, function: Any, *arguments: Any, **options: Any) -> Any:
        # Every app is offered every shared task, and every task of another app.
        if options.pop(_OWN_TASK, False):
            return super()._task_from_fun(function, *arguments, **options)
        return None


def lend_current_app_to_threads() -> None:
    """Celery's current app belongs to the thread that made it, and tools run on other threads."""
    current, default = _state._tls.current_app, _state.default_app
    # Celery makes up an app of this name when it is asked for one too early.
    if current is not None and (default is None or default.main == "default"):
        current.set_default()
