"""The engine inside a test's own process, where monkeypatching and breakpoints reach the tools."""

import dataclasses
import secrets
import threading
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from typing import Any

from pydantic import SecretStr

from stepwell.client.blocking import Client
from stepwell_broker.queue.celery_app import make_app
from stepwell_shared.definitions.agents import check_adapter, is_agent_definition
from stepwell_shared.definitions.models import Model, ModelAdapter
from stepwell_shared.errors import invalid_config, suggest
from stepwell_shared.settings import DEFAULT_QUEUE, AgentSessions, load_settings
from stepwell_workers.project.discovery import discover
from stepwell_workers.project.loading import AnyAgent, assemble
from stepwell_workers.runtime.engine import Engine


@contextmanager
def serving(
    redis_url: str, agents: Sequence[AnyAgent], models: Mapping[str, Model | ModelAdapter]
) -> Iterator[Client]:
    """Serve `agents`, or else the project's, under its settings but apart from its data."""
    namespace = f"test-{secrets.token_hex(6)}"
    settings = load_settings(namespace=namespace).model_copy(
        update={"redis_url": SecretStr(redis_url), "agent_sessions": AgentSessions()}
    )
    project = assemble(_with_models(agents or discover(settings.root).agents, models), settings)
    tools = [tool for served in project.agents.values() for tool in served.info.tools]
    queues = sorted({DEFAULT_QUEUE, *(tool.queue for tool in tools)})
    stopped = threading.Event()
    with closing(Engine(settings, project)) as engine:
        engine.start(queues, concurrency=1)
        consumer = threading.Thread(target=_consume, args=(engine, queues, stopped), daemon=True)
        consumer.start()
        try:
            with Client(redis_url, namespace=namespace) as client:
                yield client
        finally:
            stopped.set()
            consumer.join()
            engine.leave()


def _with_models(
    agents: Sequence[AnyAgent], models: Mapping[str, Model | ModelAdapter]
) -> list[AnyAgent]:
    if not all(map(is_agent_definition, agents)):
        raise invalid_config("stepwell_client", "give agents made by define_agent, or none.")
    names = [agent.name for agent in agents]
    for name, count in Counter(agent.name for agent in set(agents)).items():
        if count > 1:
            raise invalid_config("stepwell_client", f"{count} agents are named {name!r}. Drop one.")
    for name, model in models.items():
        if not isinstance(model, Model):
            check_adapter(f"models[{name!r}]", model)
    for name in models.keys() - names:
        raise invalid_config("models", f"no agent is {name!r}.{suggest(name, names)}")
    return [
        dataclasses.replace(agent, models=(models[agent.name],)) if agent.name in models else agent
        for agent in agents
    ]


def _consume(engine: Engine, queues: Sequence[str], stopped: threading.Event) -> None:
    # A Celery worker would take over the process's signals and global state.
    def on_message(body: Any, message: Any) -> None:
        message.ack()
        threading.Thread(target=engine.steps.run, args=body[0], daemon=True).start()

    app = make_app(engine.store.url, engine.store.settings)
    app.amqp.queues.select(queues)
    with (
        app.connection_for_read(transport_options={"polling_interval": 0.05}) as connection,
        app.amqp.TaskConsumer(connection, callbacks=[on_message]),
    ):
        while not stopped.is_set():
            with suppress(TimeoutError):
                connection.drain_events(timeout=0.05)
