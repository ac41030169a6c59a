"""The Celery app's settings, and the publishing of steps."""

import logging
import ssl
import threading
from collections.abc import Sequence
from typing import Any
from urllib.parse import parse_qs, urlencode, urlsplit

from celery import Celery

from stepwell_broker.connections import SOCKET_TIMEOUT, Connections
from stepwell_broker.keys import Keys
from stepwell_broker.transport import Connection
from stepwell_shared.settings import DEFAULT_QUEUE, Settings

STEP_TASK = "stepwell.step"
SUBMIT_TASK = "stepwell.submit"

log = logging.getLogger(__name__)


def make_app(url: str, settings: Settings, **options: Any) -> Celery:
    app = Celery("stepwell", set_as_current=False, fixups=[], **options)
    app.conf.update(
        **_broker(url),
        broker_transport_options={
            "global_keyprefix": Keys(settings.namespace).celery,
            # The list of a lane is its queue's name, and ":1" for new runs, which go last.
            "priority_steps": [0, 1],
            "sep": ":",
            # With it, a busy worker exits when Redis restarts. The dispatcher resends instead.
            "ack_emulation": False,
            "socket_timeout": SOCKET_TIMEOUT,
            "socket_connect_timeout": 3,
            # A worker whose connection died without a word takes no step for twice this long.
            "health_check_interval": 5,
        },
        broker_connection_max_retries=None,
        broker_connection_retry_on_startup=True,
        accept_content=["json"],
        task_default_queue=DEFAULT_QUEUE,
        task_ignore_result=True,
        # So that a worker holds no more messages than it has slots.
        task_acks_late=True,
        worker_prefetch_multiplier=1,
        worker_enable_prefetch_count_reduction=False,
        worker_cancel_long_running_tasks_on_connection_loss=False,
        worker_disable_rate_limits=True,
        worker_pool="threads",
        worker_send_task_events=settings.task_events,
    )
    app.amqp.Connection = Connection
    return app


def _broker(url: str) -> dict[str, Any]:
    """Say a redis-py URL in Kombu's words."""
    parts = urlsplit(url)
    query = {name: values[-1] for name, values in parse_qs(parts.query).items()}
    if parts.scheme == "unix":
        database = urlencode({"virtual_host": query.get("db", "0")})
        login = parts.netloc or (f":{query['password']}@" if "password" in query else "")
        return {"broker_url": f"redis+socket://{login}{parts.path}?{database}"}
    path = f"/{query['db']}" if "db" in query else parts.path
    broker: dict[str, Any] = {"broker_url": f"redis://{parts.netloc}{path}"}
    if parts.scheme == "rediss":
        # Kombu's own default for rediss:// is to verify nothing.
        tls = {name: value for name, value in query.items() if name.startswith("ssl_")}
        broker["broker_use_ssl"] = {"ssl_cert_reqs": ssl.CERT_REQUIRED, **tls}
    return broker


class Publisher:
    """Tells the workers of owed steps. A message is only a hint, so a failure is not an error."""

    def __init__(self, app: Celery, connections: Connections) -> None:
        self._app, self._connections = app, connections
        self._producer: Any = None
        self._lock = threading.Lock()

    def publish(self, sent: Sequence[bytes], at: int) -> None:
        """Publish what a script lists as sent: step id, record, step id, record..."""
        try:
            with self._lock:
                producer = self._producer or self._open()
                with producer.channel.collecting() as commands:
                    for step_id, record in zip(sent[::2], sent[1::2], strict=True):
                        self._publish(producer, step_id.decode(), record.decode(), at)
            self._connections.send(commands, patience=0)
        except Exception as error:
            log.warning("Steps were not published, and will be resent: %s", error)

    def _open(self) -> Any:
        self._producer = self._app.amqp.Producer(self._app.connection_for_write().channel())
        return self._producer

    def _publish(self, producer: Any, step_id: str, record: str, at: int) -> None:
        lane, parent_id, root_id, label = record.split(" ", 3)
        queue, _, priority = lane.partition(":")
        message = self._app.amqp.create_task_message(
            step_id,
            STEP_TASK,
            (step_id, lane, at),
            shadow=label,
            parent_id=parent_id or None,
            root_id=root_id,
            argsrepr=f"({step_id})",
            kwargsrepr="{}",
            ignore_result=True,
        )
        producer.publish(
            message.body,
            headers=message.headers,
            exchange="",
            routing_key=queue,
            priority=int(priority or 0),
            serializer="json",
        )

    def close(self) -> None:
        producer, self._producer = self._producer, None
        if producer:
            producer.channel.close()
