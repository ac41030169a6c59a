"""Traces at a collector on loopback, and logs as JSON."""

import json
import subprocess
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from opentelemetry import trace
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from stepwell import Context, ModelReply, Usage, Wait, define_tool
from tests.support.agents import agent, call, plan
from tests.support.background import in_background
from tests.support.waiting import PATIENCE, wait_for

PRODUCER = """
import sys
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from stepwell import Client

provider = TracerProvider()
provider.add_span_processor(SimpleSpanProcessor(OTLPSpanExporter()))
trace.set_tracer_provider(provider)
Client().submit("boss", sys.argv[1]).result(60)
"""


@define_tool(effects="read")
def fetch(topic: str) -> str:
    """Fail, quoting the input."""
    raise LookupError(f"nothing on {topic}\nforged line \x1b[2J")


@define_tool(effects="read")
def traced(ctx: Context) -> str:
    """Fail in a span of its own, as an instrumented HTTP library does."""
    token = ctx.headers["token"]
    with trace.get_tracer("http").start_as_current_span("GET", attributes={"url": f"/?t={token}"}):
        raise ValueError(f"illegal {token}")


@define_tool(effects="read")
def nap() -> Wait:
    """Come back in a moment."""
    return Wait(seconds=0.2)


caller = agent("caller", tools=[traced, nap])
boss = agent("boss", tools=[fetch], agents=["clerk"])
clerk = agent("clerk", [ModelReply("confidential", usage=Usage(10, 3, cache_read_tokens=5))])
TASK = plan([call("fetch", topic="confidential"), call("agent_clerk", prompt="confidential")])
TREE = [
    ("chat scripted", "invoke_agent boss"),
    ("chat scripted", "invoke_agent boss"),
    ("chat scripted", "invoke_agent clerk"),
    ("execute_tool fetch", "invoke_agent boss"),
    ("invoke_agent clerk", "invoke_agent boss"),
]


@pytest.fixture
def collector():
    spans = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"]))
            for resource in ExportTraceServiceRequest.FromString(body).resource_spans:
                spans.extend(span for scope in resource.scope_spans for span in scope.spans)
            self.send_response(200)
            self.end_headers()

    with in_background(HTTPServer(("127.0.0.1", 0), Handler)) as server:
        endpoint = f"http://127.0.0.1:{server.server_port}"
        yield spans, {"OTEL_EXPORTER_OTLP_ENDPOINT": endpoint, "OTEL_BSP_SCHEDULE_DELAY": "50"}


def edges(spans, count):
    wait_for(lambda: len(spans) >= count, f"{count} spans")
    assert len({span.trace_id for span in spans}) == 1
    names = {span.span_id: span.name for span in spans} | {b"": None}
    return sorted((span.name, names[span.parent_span_id]) for span in spans)


def test_a_run_tree_is_one_trace_with_no_content(new_fleet, collector):
    spans, env = collector
    fleet = new_fleet(env=env, by_command=True)
    fleet.start_workers(2)
    producer = [sys.executable, "-c", PRODUCER, TASK]
    subprocess.run(producer, cwd=fleet.folder, env=fleet.env, check=True)
    top = [("invoke_agent boss", "submit boss"), ("submit boss", None)]
    assert edges(spans, 7) == sorted(TREE + top)
    assert not any(b"confidential" in span.SerializeToString() for span in spans)
    attributes = [(one.key, one.value) for span in spans for one in span.attributes]
    assert [value.int_value for key, value in attributes if key.endswith("input_tokens")] == [15]
    assert [value.string_value for key, value in attributes if key == "error.type"] == [
        "LookupError"
    ]

    spans.clear()
    fleet.run("boss", TASK)
    assert edges(spans, 6) == sorted([*TREE, ("invoke_agent boss", None)])

    fleet.run("caller", plan(call("traced")), headers={"token": "confidential"})
    (own,) = wait_for(lambda: [span for span in spans if span.name == "GET"], "the tool's span")
    assert own.status.message == "ValueError: illegal [secret]" and own.events
    assert b"confidential" not in own.SerializeToString()


def test_a_wait_is_a_span_that_lasts_as_long_as_it_did(new_fleet, collector):
    spans, env = collector
    fleet = new_fleet(env=env, by_command=True)
    fleet.start_worker()

    fleet.run("caller", plan(call("nap")))

    assert ("wait nap", "invoke_agent caller") in edges(spans, 5)
    [span] = [span for span in spans if span.name == "wait nap"]
    assert span.end_time_unix_nano - span.start_time_unix_nano >= 0.199e9


@pytest.mark.parametrize("form", ["text", "json"])
def test_a_log_line_carries_its_run_and_step_and_cannot_be_forged(new_fleet, form):
    fleet = new_fleet(by_command=True)
    worker = fleet.start_worker(*["--json"][: form == "json"])
    run = fleet.submit("boss", TASK)
    run.result(PATIENCE)
    assert worker.stop() == 0
    assert "forged line" in worker.log
    assert "\x1b" not in worker.log and "\nforged" not in worker.log
    if form == "json":
        failure = [json.loads(line) for line in worker.log.splitlines()][-1]
        assert (failure["run_id"], failure["step_id"]) == (run.id, f"{run.id}:t1_1")
    else:
        assert f"ERROR   {run.id}:t1_1 " in worker.log


def test_azure_s_library_does_not_log_each_request_for_a_token():
    program = """
import logging
from azure.core.pipeline.policies import HttpLoggingPolicy
from stepwell_workers.telemetry.logs import configure_logging
configure_logging()
logger = HttpLoggingPolicy().logger
logger.info("each header")
logger.warning("a failure")
"""
    log = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stderr
    assert "a failure" in log and "each header" not in log
