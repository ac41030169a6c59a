"""The project's Celery app, for `celery -A stepwell.celery worker|flower|beat|inspect`."""

import atexit
import sys

from celery import Celery

from stepwell_broker.queue.flower import connect_flower
from stepwell_broker.redis.store import Store
from stepwell_shared.errors import StepwellError
from stepwell_shared.settings import EnvFile, load_settings, read_env_file
from stepwell_workers.runtime.engine import Engine
from stepwell_workers.runtime.tasks import worker_app
from stepwell_workers.supervisor.process import supervise

__all__ = ["app"]


def _project_app() -> Celery:
    try:
        settings = load_settings()
        env_file = read_env_file(settings.root) if settings.is_project else EnvFile()
        store = Store(settings)
    except StepwellError as error:
        sys.exit(str(error))
    atexit.register(store.close)
    if "flower" in sys.argv[1:]:
        env_file.export(["FLOWER_BASIC_AUTH"])
        connect_flower(store)

    def open_engine(pidfile: str | None) -> Engine:
        # Not on import, which must leave an application's environment alone.
        env_file.export()
        supervise(store, pidfile)
        engine = Engine(settings)
        atexit.register(engine.close)
        return engine

    return worker_app(store.url, settings, open_engine)


app = _project_app()
"""Sends and serves Stepwell's tasks alone, and never becomes Celery's current app by itself."""
