"""The Celery app's settings."""

import ssl
from typing import Any
from urllib.parse import parse_qs, urlencode, urlsplit

from celery import Celery

from stepwell_broker.queue.transport import Connection
from stepwell_broker.redis.connections import SOCKET_TIMEOUT
from stepwell_broker.redis.keys import Keys
from stepwell_shared.settings import DEFAULT_QUEUE, Settings

SUBMIT_TASK = "stepwell.submit"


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
