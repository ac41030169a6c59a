"""Agents served inside the caller's own process: a script, a notebook or a test."""

import dataclasses
import threading
import time
from collections import Counter, deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from pydantic import SecretStr

from stepwell.client.blocking import Client
from stepwell_broker.queue.celery_app import make_app
from stepwell_broker.redis.private.server import PrivateRedis
from stepwell_broker.redis.store import Store
from stepwell_shared.definitions.agents import checked_model, is_agent_definition
from stepwell_shared.definitions.models import Model, ModelAdapter, ModelFunction
from stepwell_shared.errors import invalid_config, suggest
from stepwell_shared.settings import DEFAULT_QUEUE, AgentSessions, Settings, load_settings
from stepwell_workers.project.discovery import discover
from stepwell_workers.project.loading import AnyAgent, Project, assemble
from stepwell_workers.runtime.engine import Engine
from stepwell_workers.user_code.spare_threads import on_a_thread

SLOTS = 256
# How soon the consumer notices that the block has ended.
_SECONDS_TO_STOP = 0.1
_SECONDS_TO_WIND_DOWN = 3


class _LocalClient(Client):
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        super().__init__()

    def _open_store(
        self, redis_url: str | None, namespace: str | None, history_url: str | None
    ) -> Store:
        return Store(self._settings)


@contextmanager
def local_client(
    *agents: AnyAgent, models: Mapping[str, Model | ModelAdapter | ModelFunction] | None = None
) -> Iterator[Client]:
    """Serve agents in this process, on a Redis that is thrown away when the block ends.

    It needs no project. Inside one, the project's limits, permissions and providers apply, and
    its Redis, history database, DynamoDB table and file store are never touched.

    Args:
        agents: With their delegates. With none, the project's agents are served.
        models: Replaces the model and the fallbacks of the agents that it names. Each is a
            model, or a function of the `Context` that returns one.
    """
    settings = load_settings()
    chosen = _with_models(agents or discover(settings.root).agents, models or {})
    project = assemble(chosen, settings)
    with (
        TemporaryDirectory(prefix="stepwell-") as folder,
        PrivateRedis(Path(folder)) as redis,
    ):
        own_data = {"redis_url": SecretStr(redis.url), "replicas": 0}
        history_url = settings.history_url and SecretStr(f"sqlite:///{folder}/history.db")
        own_data |= {"history_url": history_url}
        files = settings.files.model_copy(update={"url": None})
        own_stores = {"agent_sessions": AgentSessions(), "files": files}
        settings = settings.model_copy(update=own_data | own_stores)
        with _serving(settings, project), _LocalClient(settings) as client:
            yield client


@contextmanager
def _serving(settings: Settings, project: Project) -> Iterator[None]:
    tools = [tool for served in project.agents.values() for tool in served.info.tools]
    queues = sorted({DEFAULT_QUEUE, *(tool.queue for tool in tools)})
    stopped, slots = threading.Event(), threading.Semaphore(SLOTS)
    with closing(Engine(settings, project)) as engine:
        engine.start(queues, SLOTS)
        consume = partial(_consume, engine, queues, slots, stopped)
        consumer = threading.Thread(target=consume, name="stepwell-local", daemon=True)
        consumer.start()
        try:
            yield
        finally:
            stopped.set()
            consumer.join()
            engine.leave()
            _wind_down(engine, slots)


def _wind_down(engine: Engine, slots: threading.Semaphore) -> None:
    """Let the steps end while they have a Redis. They don't wait for users' code."""
    give_up_at, busy = time.monotonic() + _SECONDS_TO_WIND_DOWN, SLOTS
    while busy and time.monotonic() < give_up_at:
        # Each time round, since a step may have been claimed meanwhile.
        engine.abandon_steps()
        while busy and slots.acquire(timeout=_SECONDS_TO_STOP):
            busy -= 1


def _with_models(
    agents: Sequence[AnyAgent], models: Mapping[str, Model | ModelAdapter | ModelFunction]
) -> list[AnyAgent]:
    if not all(map(is_agent_definition, agents)):
        raise invalid_config("agents", "give agents made by define_agent, or none.")
    names = [agent.name for agent in agents]
    for name, count in Counter(agent.name for agent in set(agents)).items():
        if count > 1:
            raise invalid_config("agents", f"{count} agents are named {name!r}. Drop one.")
    checked = {name: checked_model(f"models[{name!r}]", model) for name, model in models.items()}
    for name in models.keys() - names:
        raise invalid_config("models", f"no agent is {name!r}.{suggest(name, names)}")
    return [
        dataclasses.replace(agent, models=(checked[agent.name],), summarizer=None)
        if agent.name in models
        else agent
        for agent in agents
    ]


def _consume(
    engine: Engine, queues: Sequence[str], slots: threading.Semaphore, stopped: threading.Event
) -> None:
    # A Celery worker would take over the process's signals and global state.
    messages = deque[Any]()

    def do(step: Sequence[Any]) -> None:
        try:
            engine.steps.run(*step)
        finally:
            slots.release()

    def on_message(body: Any, message: Any) -> None:
        message.ack()
        messages.append(body[0])

    app = make_app(engine.store.url, engine.store.settings)
    app.amqp.queues.select(queues)
    with (
        app.connection_for_read(transport_options={"polling_interval": _SECONDS_TO_STOP}) as link,
        app.amqp.TaskConsumer(link, callbacks=[on_message]),
    ):
        while not stopped.is_set():
            if not messages:
                with suppress(TimeoutError):
                    link.drain_events(timeout=_SECONDS_TO_STOP)
            elif slots.acquire(timeout=_SECONDS_TO_STOP):
                on_a_thread(partial(do, messages.popleft()))
