"""Joining the trace of whoever starts a run."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec

from fastapi import Request

from stepwell.server.access.callers import EndUser


@contextmanager
def callers_trace(request: Request) -> Iterator[None]:
    """With the extra `otel`, make the run's trace a part of the one that `traceparent` names."""
    is_trusted = not isinstance(request.state.caller, EndUser)
    if not is_trusted or "traceparent" not in request.headers or not find_spec("opentelemetry"):
        yield
        return
    from opentelemetry import context
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    before = context.attach(TraceContextTextMapPropagator().extract(request.headers))
    try:
        yield
    finally:
        context.detach(before)
