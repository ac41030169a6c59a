"""The Celery app of a worker: its two tasks, and the engine's place in its life."""

import logging
import sys
from collections.abc import Callable
from typing import Any

from celery import Celery, bootsteps
from celery.app.log import Logging
from celery.concurrency.thread import TaskPool
from celery.utils.log import mlevel
from celery.utils.nodenames import gethostname, node_format
from celery.worker.request import Request

from stepwell_broker.queue.celery_app import STEP_TASK, SUBMIT_TASK, make_app
from stepwell_broker.submit.arguments import check_option_names
from stepwell_broker.submit.requests import submit_runs
from stepwell_shared.errors import StepwellError, invalid_input
from stepwell_shared.settings import Settings, limits_from
from stepwell_workers.runtime.engine import Engine
from stepwell_workers.telemetry.logs import configure_logging
from stepwell_workers.user_code.cores import keep_to_one_core

log = logging.getLogger(__name__)

DEFAULT_CONCURRENCY = 256

# Not `headers`: they hold secrets, which must not travel in a task message.
_SUBMIT_OPTIONS = (
    "session_id",
    "user_id",
    "idempotency_key",
    "budgets",
    "limits",
    "permissions",
    "batch",
    "if_busy",
    "tenant",
    "tags",
    "priority",
)


class _Discreet(Request):  # type: ignore[misc]
    """Keeps a submitted input out of task events, `celery inspect` and Flower."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._argsrepr, self._kwargsrepr = "(...)", "{...}"
        self._request_dict.update(argsrepr=self._argsrepr, kwargsrepr=self._kwargsrepr)

    def info(self, safe: bool = False) -> Any:
        return super().info(safe=True)


class _Plain(Request):  # type: ignore[misc]
    """Says that a step's message has no headers of a user's, which Celery is slow to look for."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._request_dict["headers"] = {}


class _Slots(TaskPool):  # type: ignore[misc]
    # A tool may wait for the result of the application's task, which needs none of these slots.
    task_join_will_block = False


class _Logging(Logging):  # type: ignore[misc]
    """Not by Celery's signal, which would set up the log of an application's own worker too."""

    def setup(self, loglevel: Any = None, logfile: Any = None, *_: Any, **options: Any) -> bool:
        if logfile:
            logfile = node_format(logfile, options.get("hostname") or gethostname())
        configure_logging(mlevel(loglevel) or logging.WARNING, file=logfile)
        return True


def worker_app(url: str, settings: Settings, open_engine: Callable[[str | None], Engine]) -> Celery:
    """Return the app. `open_engine` takes over a worker's pidfile. Flower never calls it."""
    app = make_app(url, settings, log=_Logging)
    app.conf.update(
        worker_concurrency=DEFAULT_CONCURRENCY,
        worker_consumer="stepwell_workers.runtime.consumer:StepConsumer",
    )
    engine: Engine

    class EngineStep(bootsteps.StartStopStep):  # type: ignore[misc]
        def __init__(self, worker: Any, **options: Any) -> None:
            nonlocal engine
            if worker.pool_cls is not TaskPool:
                sys.exit("INVALID_CONFIG: Stepwell needs the threads pool. Leave out --pool.")
            worker.pool_cls = _Slots
            try:
                pidfile, worker.pidfile = worker.pidfile, None
                engine = open_engine(pidfile)
            except StepwellError as error:
                sys.exit(str(error))
            worker.step_events = engine.slots.events

        def start(self, worker: Any) -> None:
            if settings.one_core:
                keep_to_one_core()
            engine.start(app.amqp.queues.consume_from, worker.concurrency)

        def close(self, worker: Any) -> None:
            engine.leave()

    def step(step_id: str, lane: str, sent_at: int) -> None:
        engine.steps.run(step_id, lane, sent_at)

    def submit(task: Any, agent: str, input: Any, **options: Any) -> str:
        # The broker may deliver a message twice.
        options.setdefault("idempotency_key", f"celery:{task.request.id}")
        try:
            return _submit(engine, agent, input, options)
        except StepwellError as error:
            log.error("Task %s submitted nothing: %s", task.request.id, error)
            raise

    app.steps["worker"].add(EngineStep)
    app.task(name=STEP_TASK, send_events=False, Request=_Plain)(step)
    app.task(name=SUBMIT_TASK, bind=True, Request=_Discreet, throws=(StepwellError,))(submit)
    return app


def _submit(engine: Engine, agent: str, input: Any, options: dict[str, Any]) -> str:
    check_option_names(SUBMIT_TASK, options, _SUBMIT_OPTIONS)
    try:
        options["limits"] = limits_from(options.get("limits"))
    except ValueError as problem:
        raise invalid_input("limits", str(problem)) from None
    return submit_runs(engine.store, engine.catalogue, agent, [("input", input)], **options)[0]
