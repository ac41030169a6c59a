"""The part of Celery's worker that takes messages from Redis."""

import logging
import time
from contextlib import suppress
from typing import Any

from celery.utils.time import utcoffset
from celery.worker.consumer import Consumer
from celery.worker.state import maybe_shutdown

from stepwell_broker.queue.transport import STEP_EVENTS
from stepwell_broker.redis.outages import Complaint, words_of
from stepwell_workers.telemetry.task_events import Sender, TaskEvents

_complain = Complaint(logging.getLogger(__name__), "No steps can be taken from Redis for now")
# Celery logs a traceback if it reconnects more than five times a second.
_PAUSE = 0.3


class StepConsumer(Consumer):  # type: ignore[misc]
    """Sends task events a few times a second. Celery sends each at once, which costs 15% more."""

    connection: Any

    def register_with_event_loop(self, hub: Any) -> None:
        super().register_with_event_loop(hub)
        if self.event_dispatcher:
            self.event_dispatcher.buffer_limit = 300
        self._flush_events()
        hub.call_repeatedly(0.2, self._flush_events)

    def on_send_event_buffered(self) -> None:
        pass

    def _flush_events(self) -> None:
        if not (dispatcher := self.event_dispatcher):
            return
        steps: TaskEvents = self.controller.step_events
        # Remote control can switch them on and off.
        is_wanted = dispatcher.enabled and "task" in (dispatcher.groups or ["task"])
        sender = Sender(self.hostname, utcoffset(), dispatcher.pid, dispatcher.clock.forward())
        steps.sender = sender if is_wanted else None
        if events := steps.take():
            _publish(dispatcher, events)
        dispatcher.flush()
        # Celery would keep all that Redis refuses, and send it all again at each flush.
        dispatcher._outbound_buffer.clear()

    # Celery logs each try of these, and doesn't pause while Redis connects and then refuses.
    def ensure_connected(self, conn: Any) -> Any:
        self.first_connection_attempt = False
        return conn.ensure_connection(
            lambda error, pause: _complain(words_of(error)), callback=maybe_shutdown
        )

    def on_connection_error_before_connected(self, exc: Exception) -> None:
        _complain(words_of(exc))
        time.sleep(_PAUSE)

    def on_connection_error_after_connected(self, exc: Exception) -> None:
        connection, self.connection = self.connection, None
        with suppress(Exception):
            connection.collect(socket_timeout=1)
        with suppress(Exception):
            connection.close()
        self.on_connection_error_before_connected(exc)

    def shutdown(self) -> None:
        self._flush_events()
        super().shutdown()


def _publish(dispatcher: Any, events: bytes) -> None:
    """As Celery does with its own, which it encodes far more slowly. A failure only loses them."""
    with dispatcher.mutex, suppress(Exception):
        dispatcher.producer.publish(
            events,
            content_type="application/json",
            content_encoding="utf-8",
            routing_key=STEP_EVENTS,
            exchange=dispatcher.exchange.name,
            declare=[dispatcher.exchange],
            headers=dispatcher.headers,
            delivery_mode=dispatcher.delivery_mode,
        )
