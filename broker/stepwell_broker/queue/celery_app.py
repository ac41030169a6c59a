"""The Celery app's settings."""

from typing import Any

from celery import Celery

from stepwell_broker.queue.coexistence import GuestApp
from stepwell_broker.queue.transport import connection_to
from stepwell_broker.redis.endpoint import Endpoint, endpoint_of
from stepwell_broker.redis.failover.reports import spelt
from stepwell_broker.redis.keys import Keys
from stepwell_shared.redis_urls import split_sentinel_url
from stepwell_shared.settings import DEFAULT_QUEUE, Settings

# steps.lua spells the first too.
STEP_TASK, SUBMIT_TASK = "stepwell.step", "stepwell.submit"


def make_app(url: str, settings: Settings, **options: Any) -> Celery:
    endpoint, keys = endpoint_of(url), Keys(settings.namespace)
    app = GuestApp(**options)
    app.conf.update(
        broker_url=_label(url, endpoint),
        broker_transport_options={
            "global_keyprefix": keys.celery,
            # A queue has one list. Priorities are admission's.
            "priority_steps": [0],
            "sep": ":",
            # With it, a busy worker exits when Redis restarts. The dispatcher resends instead.
            "ack_emulation": False,
            # A worker whose connection died without a word takes no step for twice this long.
            "health_check_interval": 5,
        },
        broker_connection_max_retries=None,
        broker_connection_retry_on_startup=True,
        accept_content=["json"],
        task_default_queue=DEFAULT_QUEUE,
        task_ignore_result=True,
        # There is none, but each slot would build its own stand-in for one.
        result_backend_thread_safe=True,
        # So that a worker holds no more messages than it has slots.
        task_acks_late=True,
        worker_prefetch_multiplier=1,
        worker_enable_prefetch_count_reduction=False,
        worker_cancel_long_running_tasks_on_connection_loss=False,
        worker_disable_rate_limits=True,
        worker_pool="threads",
        worker_send_task_events=settings.task_events,
    )
    app.amqp.Connection = connection_to(endpoint, keys)
    return app


def _label(url: str, endpoint: Endpoint) -> str:
    """Return a URL for Celery and Flower to show. Nothing connects by it, so it has no secret."""
    options = endpoint.options
    if "path" in options:
        return f"redis+socket://{options['path']}?virtual_host={options['db']}"
    sentinel = split_sentinel_url(url)
    server = options.get("host", "localhost"), options.get("port", 6379)
    return f"redis://{spelt(sentinel.sentinels[0] if sentinel else server)}/{options['db']}"
