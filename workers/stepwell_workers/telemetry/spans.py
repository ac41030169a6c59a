"""The part of tracing that needs the OpenTelemetry SDK."""

import hashlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk.trace import Event, ReadableSpan, Tracer, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.id_generator import IdGenerator
from opentelemetry.sdk.trace.sampling import Decision
from opentelemetry.trace import NonRecordingSpan, Span, SpanContext, SpanKind, TraceFlags
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from stepwell_broker.runs.reports.steps import StepReport
from stepwell_shared.definitions.models import ModelError
from stepwell_shared.machine.state import RunSpec
from stepwell_shared.records.outcomes import Outcome
from stepwell_shared.records.usage import Usage
from stepwell_workers.telemetry.secrets import scrub_telemetry

_recording: ContextVar[SpanContext] = ContextVar("stepwell_run_span")


class _DerivedIds(IdGenerator):
    def generate_span_id(self) -> int:
        return _recording.get().span_id

    def generate_trace_id(self) -> int:
        return _recording.get().trace_id


class Scrubbing(BatchSpanProcessor):
    """A span that a tool or its HTTP library opens records addresses and exceptions."""

    def on_end(self, span: ReadableSpan) -> None:
        code, why = span.status.status_code, span.status.description
        events = [
            Event(scrub_telemetry(event.name), _scrubbed(event.attributes), event.timestamp)
            for event in span.events
        ]
        super().on_end(
            ReadableSpan(
                name=scrub_telemetry(span.name),
                context=span.context,
                parent=span.parent,
                resource=span.resource,
                attributes=_scrubbed(span.attributes),
                events=events,
                links=[trace.Link(link.context, _scrubbed(link.attributes)) for link in span.links],
                kind=span.kind,
                status=trace.Status(code, why and scrub_telemetry(why)),
                start_time=span.start_time,
                end_time=span.end_time,
                instrumentation_scope=span.instrumentation_scope,
            )
        )


def _scrubbed(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {name: _scrubbed(member) for name, member in value.items()}
    if isinstance(value, list | tuple):
        return tuple(map(_scrubbed, value))
    return scrub_telemetry(value) if isinstance(value, str) else value


class Spans:
    def __init__(self, provider: TracerProvider) -> None:
        self._provider = provider
        self._steps = provider.get_tracer("stepwell")
        self._runs = provider.get_tracer("stepwell.runs")
        if isinstance(self._runs, Tracer):
            self._runs.id_generator = _DerivedIds()

    def flush(self) -> None:
        self._provider.force_flush(5000)

    @contextmanager
    def step(
        self, spec: RunSpec, operation: str, subject: str, attributes: dict[str, str]
    ) -> Iterator[Span]:
        with self._steps.start_as_current_span(
            f"{operation} {subject}",
            _under(self._run_span(spec, spec.id)),
            SpanKind.CLIENT if operation == "chat" else SpanKind.INTERNAL,
            _attributes(spec, operation) | attributes,
            # An error's message is content.
            record_exception=False,
            set_status_on_exception=False,
        ) as span:
            try:
                yield span
            except Exception as error:
                _fail(span, error.reason if isinstance(error, ModelError) else type(error).__name__)
                raise

    def run(self, spec: RunSpec, outcome: Outcome[Any], created_ms: int) -> None:
        parent = self._run_span(spec, spec.parent_id) if spec.parent_id else _producer(spec)
        _recording.set(self._run_span(spec, spec.id))
        span = self._runs.start_span(
            f"invoke_agent {spec.agent}",
            _under(parent) if parent.is_valid else Context(),
            attributes=_attributes(spec, "invoke_agent"),
            start_time=created_ms * 1_000_000,
        )
        span.set_attribute("stepwell.run.status", outcome.status)
        span.set_attribute("stepwell.run.cost_micros", outcome.cost_micros)
        if outcome.error:
            _fail(span, outcome.error.code)
        span.end()

    def wait(self, spec: RunSpec, step: StepReport) -> None:
        assert step.awaited and step.ended_at
        span = self._steps.start_span(
            f"wait {step.name}",
            _under(self._run_span(spec, spec.id)),
            attributes=_attributes(spec, "wait"),
            start_time=round(step.started_at.timestamp() * 1e9),
        )
        span.set_attributes(
            {"stepwell.wait.kind": step.awaited.kind, "stepwell.wait.status": step.status}
        )
        span.end(round(step.ended_at.timestamp() * 1e9))

    @staticmethod
    def add_usage(span: Span, usage: Usage) -> None:
        cached = usage.cache_read_tokens + usage.cache_write_tokens
        span.set_attribute("gen_ai.usage.input_tokens", usage.input_tokens + cached)
        span.set_attribute("gen_ai.usage.output_tokens", usage.output_tokens)

    def _run_span(self, spec: RunSpec, run_id: str) -> SpanContext:
        producer = _producer(spec)
        trace_id, flags = producer.trace_id, producer.trace_flags
        if not producer.is_valid:
            trace_id = _derived(spec.root_id, 16)
            verdict = self._provider.sampler.should_sample(Context(), trace_id, "invoke_agent")
            flags = TraceFlags(
                TraceFlags.SAMPLED if verdict.decision is Decision.RECORD_AND_SAMPLE else 0
            )
        return SpanContext(trace_id, _derived(run_id, 8), True, flags, producer.trace_state)


def open_spans() -> Spans | None:
    provider = trace.get_tracer_provider()
    return Spans(provider) if isinstance(provider, TracerProvider) else None


def _attributes(spec: RunSpec, operation: str) -> dict[str, str]:
    labels = {f"stepwell.tag.{name}": value for name, value in spec.tags.items()}
    if spec.tenant is not None:
        labels["stepwell.tenant"] = spec.tenant
    if spec.priority != "normal":
        labels["stepwell.priority"] = spec.priority
    return labels | {
        "gen_ai.operation.name": operation,
        "gen_ai.agent.name": spec.agent,
        "stepwell.run.id": spec.id,
    }


def _producer(spec: RunSpec) -> SpanContext:
    context = TraceContextTextMapPropagator().extract(spec.trace, Context())
    return trace.get_current_span(context).get_span_context()


def _under(parent: SpanContext) -> Context:
    return trace.set_span_in_context(NonRecordingSpan(parent), Context())


def _derived(run_id: str, size: int) -> int:
    return int.from_bytes(hashlib.blake2b(run_id.encode(), digest_size=size).digest())


def _fail(span: Span, kind: str) -> None:
    span.set_attribute("error.type", kind)
    span.set_status(trace.StatusCode.ERROR)
