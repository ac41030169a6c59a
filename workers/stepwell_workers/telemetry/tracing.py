"""One OpenTelemetry trace for a run tree, in the GenAI conventions. No span holds content.

A run outlives any process, so its span is written when it ends. The span's id derives from the
run's, which lets steps on any worker name it as their parent beforehand.
"""

import os
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any

from stepwell_broker.redis.store import Store
from stepwell_broker.runs.records import created_at
from stepwell_broker.runs.reports.runs import read_waits
from stepwell_shared.definitions.models import ModelReply
from stepwell_shared.errors import invalid_config
from stepwell_shared.machine.state import Run, RunSpec
from stepwell_shared.records.outcomes import Outcome

if TYPE_CHECKING:
    from stepwell_workers.telemetry.spans import Spans

_EXPORTERS = "OTEL_TRACES_EXPORTER"
_ENDPOINTS = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")

_spans: "Spans | None" = None


def start() -> None:
    """Trace if the project has set up a tracer provider, or a collector or an exporter is named."""
    global _spans
    if _setting("OTEL_SDK_DISABLED") == "true":
        return
    named = next(filter(_setting, (_EXPORTERS, *_ENDPOINTS)), None)
    listed = (_setting(_EXPORTERS) or "otlp").replace(",", " ").split() if named else []
    exporters = [name for name in dict.fromkeys(listed) if name != "none"]
    if exporters or "opentelemetry.sdk.trace" in sys.modules:
        try:
            from stepwell_workers.telemetry.exporting import export_to
            from stepwell_workers.telemetry.spans import open_spans
        except ModuleNotFoundError:
            raise invalid_config(str(named), "install Stepwell with the extra `otel`.") from None
        if exporters:
            export_to(exporters)
        _spans = open_spans()


def _setting(variable: str) -> str:
    return os.environ.get(variable, "").strip().lower()


def stop() -> None:
    if _spans:
        _spans.flush()


def is_on() -> bool:
    return _spans is not None


def model_call(
    spec: RunSpec, provider: str, model: str, call: Callable[[], ModelReply]
) -> ModelReply:
    if _spans is None:
        return call()
    attributes = {"gen_ai.provider.name": provider, "gen_ai.request.model": model}
    with _spans.step(spec, "chat", model, attributes) as span:
        if (reply := call()).usage:
            _spans.add_usage(span, reply.usage)
        return reply


def tool_call(spec: RunSpec, tool: str, call_id: str) -> AbstractContextManager[object]:
    if _spans is None:
        return nullcontext()
    attributes = {"gen_ai.tool.name": tool, "gen_ai.tool.call.id": call_id}
    return _spans.step(spec, "execute_tool", tool, attributes)


def record_run(store: Store, run: Run, outcome: Outcome[Any]) -> None:
    if _spans:
        _spans.run(run.spec, outcome, created_at(store, run.spec.id))
        for wait in read_waits(store, run.spec.id) if run.tool_waits or run.workflow else ():
            _spans.wait(run.spec, wait)
