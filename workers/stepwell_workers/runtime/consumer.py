"""The part of Celery's worker that takes messages from Redis."""

from typing import Any

from celery.worker.consumer import Consumer


class StepConsumer(Consumer):  # type: ignore[misc]
    """Sends task events a few times a second. Celery sends each at once, which costs 15% more."""

    def register_with_event_loop(self, hub: Any) -> None:
        super().register_with_event_loop(hub)
        if self.event_dispatcher:
            self.event_dispatcher.buffer_limit = 300
        hub.call_repeatedly(0.2, self._flush_events)

    def on_send_event_buffered(self) -> None:
        pass

    def shutdown(self) -> None:
        self._flush_events()
        super().shutdown()
