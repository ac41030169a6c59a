"""The producer's end of a run's trace."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def submitting(agent: str) -> Iterator[dict[str, str]]:
    """Open a span if this process traces, and yield what lets the workers go on from it."""
    carrier: dict[str, str] = {}
    if "opentelemetry.trace" not in sys.modules:
        yield carrier
        return
    from opentelemetry import trace
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    with trace.get_tracer("stepwell").start_as_current_span(
        f"submit {agent}",
        kind=trace.SpanKind.PRODUCER,
        attributes={"gen_ai.agent.name": agent},
        record_exception=False,
    ):
        # Not the global propagator: baggage may hold what must not be stored.
        TraceContextTextMapPropagator().inject(carrier)
        yield carrier
