"""A worker process, from its start to a shutdown that lets running steps finish."""

import gc
import os
import signal
from collections.abc import Sequence
from contextlib import closing

from celery.app.trace import setup_worker_optimizations
from celery.worker import state

from stepwell_broker.redis.store import Store
from stepwell_shared.checks import check_name
from stepwell_shared.settings import DEFAULT_QUEUE, Settings
from stepwell_workers.runtime.engine import Engine
from stepwell_workers.runtime.tasks import DEFAULT_CONCURRENCY, worker_app
from stepwell_workers.supervisor.process import supervise


def run_worker(
    settings: Settings,
    concurrency: int = DEFAULT_CONCURRENCY,
    queues: Sequence[str] = (DEFAULT_QUEUE,),
) -> int:
    """Do steps in a child process until SIGTERM or Ctrl-C, and exit as that does."""
    for queue in queues:
        check_name("queues", queue)
    with closing(Store(settings)) as store:
        supervise(store)
        return _work(settings, concurrency, queues)


def _work(settings: Settings, concurrency: int, queues: Sequence[str]) -> int:
    with closing(Engine(settings)) as engine:
        app = worker_app(engine.store.url, settings, lambda pidfile: engine)
        app.loader.init_worker()
        setup_worker_optimizations(app, engine.id)
        worker = app.WorkController(
            hostname=engine.id,
            concurrency=concurrency,
            queues=list(queues),
            without_gossip=True,
            without_mingle=True,
        )
        signal.signal(signal.SIGTERM, _shut_down)
        signal.signal(signal.SIGINT, _shut_down)
        # What was imported lives as long as the process, so the collector need not go over it.
        gc.freeze()
        # Nearly all that a step makes is freed without it, but lives long enough to be looked at.
        gc.set_threshold(20_000)
        worker.start()
    return int(worker.exitcode or 0)


def _shut_down(number: int, frame: object) -> None:
    if state.should_stop is None:
        state.should_stop = os.EX_OK
        # Not through logging, whose lock this very thread may hold.
        if os.isatty(2):
            os.write(2, b"\nFinishing the steps under way. Ctrl-C again abandons them.\n")
