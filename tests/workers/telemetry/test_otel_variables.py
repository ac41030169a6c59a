"""The standard OTEL_* variables, in a process that starts tracing as a worker does."""

import os
import subprocess
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from importlib.util import find_spec

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.support.background import in_background

PROGRAM = """
import sys
from stepwell_shared.errors import StepwellError
from stepwell_shared.machine.state import RunSpec
from stepwell_workers.telemetry import tracing
try:
    tracing.start()
except StepwellError as error:
    sys.exit(str(error))
for number in range(200):
    spec = RunSpec(str(number), "a")
    with tracing.tool_call(spec, "first", "1"), tracing.tool_call(spec, "second", "2"):
        pass
tracing.stop()
print("on" if tracing.is_on() else "off")
"""


@pytest.fixture
def traced():
    exports = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"]))
            for one in ExportTraceServiceRequest.FromString(body).resource_spans:
                resource = {pair.key: pair.value.string_value for pair in one.resource.attributes}
                exports.append((self.path, self.headers, resource, one.scope_spans[0].spans))
            self.send_response(200)
            self.end_headers()

    with in_background(HTTPServer(("127.0.0.1", 0), Handler)) as server:
        url = f"http://127.0.0.1:{server.server_port}"

        def run(**variables):
            env = {name: text for name, text in os.environ.items() if not name.startswith("OTEL_")}
            env["OTEL_EXPORTER_OTLP_ENDPOINT"] = url
            env |= {f"OTEL_{name}": text.format(url=url) for name, text in variables.items()}
            command = [sys.executable, "-c", PROGRAM]
            done = subprocess.run(command, env=env, capture_output=True, text=True)
            return done.stdout + done.stderr, exports

        yield run


def test_the_address_headers_resource_and_sampler_are_the_variables(traced):
    _, ((path, headers, resource, spans),) = traced(
        EXPORTER_OTLP_TRACES_ENDPOINT="{url}/own",
        EXPORTER_OTLP_HEADERS="x-team=a%20b",
        EXPORTER_OTLP_PROTOCOL="grpc",
        EXPORTER_OTLP_TRACES_PROTOCOL="http/protobuf",
        SERVICE_NAME="",
        RESOURCE_ATTRIBUTES="service.name=shop,zone=north",
        TRACES_SAMPLER="parentbased_traceidratio",
        TRACES_SAMPLER_ARG="0.25",
        BSP_SCHEDULE_DELAY="100000",
    )
    assert (path, headers["x-team"]) == ("/own", "a b")
    assert (resource["service.name"], resource["zone"]) == ("shop", "north")
    traces = {span.trace_id for span in spans}
    assert 25 < len(traces) < 75 and len(spans) == 2 * len(traces)


@pytest.mark.parametrize(("given", "name"), [("", "stepwell"), ("shop", "shop")])
def test_the_service_is_named_at_every_exporter_listed(traced, given, name):
    said, exports = traced(SERVICE_NAME=given, TRACES_EXPORTER="console, otlp")
    assert exports[0][2]["service.name"] == name and f'"service.name": "{name}"' in said


@pytest.mark.parametrize("off", [{"TRACES_EXPORTER": "none"}, {"SDK_DISABLED": "TRUE"}], ids=str)
def test_tracing_that_is_switched_off_sends_nothing_and_needs_nothing(traced, off):
    assert traced(**off, EXPORTER_OTLP_PROTOCOL="grpc") == ("off\n", [])


@pytest.mark.parametrize(
    ("variables", "words"),
    [
        pytest.param(
            {"EXPORTER_OTLP_PROTOCOL": "grpc"},
            "Install opentelemetry-exporter-otlp-proto-grpc",
            marks=pytest.mark.skipif(bool(find_spec("grpc")), reason="gRPC is installed"),
        ),
        ({"TRACES_EXPORTER": "otpl"}, "no exporter 'otpl'"),
        ({"EXPORTER_OTLP_ENDPOINT": "collector:4318"}, "begin it with http://"),
        ({"BSP_MAX_QUEUE_SIZE": "0"}, "max_queue_size"),
    ],
)
def test_what_can_t_be_done_is_refused_with_the_cure(traced, variables, words):
    said, _ = traced(**variables)
    assert said.startswith("INVALID_CONFIG") and words in said
