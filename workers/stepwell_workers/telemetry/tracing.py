"""One OpenTelemetry trace for a run tree, in the GenAI conventions. No span holds content.

A run outlives any process, so its span is written when it ends. The span's id derives from the
run's, which lets steps on any worker name it as their parent beforehand.
"""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import TYPE_CHECKING, Any

from stepwell_broker.commits import load
from stepwell_broker.store import Store
from stepwell_shared.definitions.models import ModelReply
from stepwell_shared.errors import invalid_config
from stepwell_shared.machine.state import Order
from stepwell_shared.records.outcomes import Outcome
from stepwell_workers.models.backends import Backend

if TYPE_CHECKING:
    from stepwell_workers.telemetry.spans import Spans

_ENDPOINTS = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")

_spans: "Spans | None" = None


def start() -> None:
    """Trace if the project has set up a tracer provider, or a collector is named."""
    global _spans
    named = next((variable for variable in _ENDPOINTS if os.environ.get(variable)), None)
    if named or "opentelemetry.sdk.trace" in sys.modules:
        try:
            from stepwell_workers.telemetry.spans import open_spans

            _spans = open_spans(export=bool(named))
        except ModuleNotFoundError:
            raise invalid_config(str(named), "install Stepwell with the extra `otel`.") from None


def stop() -> None:
    if _spans:
        _spans.flush()


def is_on() -> bool:
    return _spans is not None


@contextmanager
def model_call(order: Order, backend: Backend) -> Iterator[Callable[[ModelReply], object]]:
    if _spans is None:
        yield lambda reply: None
        return
    attributes = {"gen_ai.provider.name": backend.alias, "gen_ai.request.model": backend.id}
    with _spans.step(order, "chat", backend.id, attributes) as span:
        yield lambda reply: _spans and reply.usage and _spans.add_usage(span, reply.usage)


def tool_call(order: Order, tool: str, call_id: str) -> AbstractContextManager[object]:
    if _spans is None:
        return nullcontext()
    attributes = {"gen_ai.tool.name": tool, "gen_ai.tool.call.id": call_id}
    return _spans.step(order, "execute_tool", tool, attributes)


def record_run(store: Store, order: Order, outcome: Outcome[Any]) -> None:
    if _spans:
        _, (created,) = load(store, order.id, "created")
        _spans.run(order, outcome, int(created))
