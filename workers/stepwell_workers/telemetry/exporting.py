"""The tracer provider that the `OTEL_*` variables describe, for a project that sets up none."""

import os
from importlib.metadata import entry_points

from opentelemetry import trace
from opentelemetry.sdk.resources import SERVICE_NAME, OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SpanExporter

from stepwell_shared.errors import StepwellError, invalid_config
from stepwell_workers.telemetry.spans import Scrubbing

# A protocol's exporter, by the name of its entry point, and the package that has it.
_PROTOCOLS = {
    "http/protobuf": ("otlp_proto_http", "opentelemetry-exporter-otlp-proto-http"),
    "grpc": ("otlp_proto_grpc", "opentelemetry-exporter-otlp-proto-grpc"),
}


def export_to(exporters: list[str]) -> None:
    if isinstance(trace.get_tracer_provider(), TracerProvider):
        return
    # The SDK reads the other variables: headers, sampler, limits, batching and the rest.
    try:
        is_named = OTELResourceDetector().detect().attributes.get(SERVICE_NAME)
        resource = Resource.create({} if is_named else {SERVICE_NAME: "stepwell"})
        provider = TracerProvider(resource=resource)
        for name in exporters:
            provider.add_span_processor(Scrubbing(_otlp() if name == "otlp" else _named(name)))
    except StepwellError:
        raise
    except Exception as error:
        raise invalid_config("an OTEL_ variable", f"{str(error).rstrip('.')}. Mend it.") from None
    trace.set_tracer_provider(provider)


def _otlp() -> SpanExporter:
    variable, protocol = _otlp_setting("PROTOCOL", "http/protobuf")
    if protocol not in _PROTOCOLS:
        raise invalid_config(variable, f"{protocol!r} is not spoken. Use http/protobuf or grpc.")
    place, endpoint = _otlp_setting("ENDPOINT", "http://")
    if protocol != "grpc" and not endpoint.startswith(("http://", "https://")):
        raise invalid_config(place, "begin it with http:// or https://.")
    name, package = _PROTOCOLS[protocol]
    if exporter := _installed(name):
        return exporter
    other = ", or use http/protobuf, whose usual port is 4318" if protocol == "grpc" else ""
    raise invalid_config(variable, f"{protocol} is not installed. Install {package}{other}.")


def _otlp_setting(name: str, default: str) -> tuple[str, str]:
    """Return the variable that decides, and its value. The one for traces alone wins."""
    for variable in (f"OTEL_EXPORTER_OTLP_TRACES_{name}", f"OTEL_EXPORTER_OTLP_{name}"):
        if value := os.environ.get(variable, "").strip().lower():
            return variable, value
    return variable, default


def _named(name: str) -> SpanExporter:
    if exporter := _installed(name):
        return exporter
    cure = "Install its package, or use otlp, console or none."
    raise invalid_config("OTEL_TRACES_EXPORTER", f"there is no exporter {name!r}. {cure}")


def _installed(name: str) -> SpanExporter | None:
    found = entry_points(group="opentelemetry_traces_exporter", name=name)
    return next((one.load()() for one in found), None)
