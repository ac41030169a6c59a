"""Shorthand for calling the scripted provider through a real adapter."""

import json

import pytest

from stepwell_shared.cancellation import Cancellation
from stepwell_shared.definitions.models import Model, ModelError, ModelRequest, ToolSpec
from stepwell_shared.records.messages import Message, ToolCall
from stepwell_shared.settings import Provider
from stepwell_workers.providers.http_model import connect
from tests.support.provider_server import Raw

HELLO = Message("user", "Hello")
ADD = ToolSpec(
    "add",
    "Add two numbers.",
    {"type": "object", "properties": {"a": {"type": "integer"}}, "required": ["a"]},
)


def model(server, api, *steps, id="m", auth="local", timeout=20, settings=None, **provider):
    server.script(id, *steps)
    return connect(
        Model(id, auth=auth, timeout=timeout, settings=settings or {}),
        Provider(api=api, **{"base_url": server.url} | provider),
    )


def request(*messages, tools=(), schema=None, cancellation=None):
    cancellation = cancellation or Cancellation()
    return ModelRequest("Be brief.", messages or [HELLO], tools, schema, 100, cancellation)


def call(adapter, asked=None, streamed=False):
    asked = asked or request()
    return adapter.stream(asked, lambda _: None) if streamed else adapter.generate(asked)


def failure(adapter, asked=None, streamed=False):
    with pytest.raises(ModelError) as caught:
        call(adapter, asked, streamed)
    return caught.value


def stored(reply, turn=0):
    """Return a reply, and results for its calls, as the engine would store them."""
    calls = tuple(
        ToolCall(made.name, made.arguments, f"call_{'0' * 20}_{turn}_{n}")
        for n, made in enumerate(reply.calls)
    )
    results = [Message("tool", "done", call_id=made.id, name=made.name) for made in calls]
    return [Message("assistant", reply.text, calls, opaque=reply.opaque), *results]


def sse(*events):
    chunks = [f"data: {e if isinstance(e, str) else json.dumps(e)}\n\n".encode() for e in events]
    return Raw(chunks, content_type="text/event-stream")


def delta(finish=None, **fields):
    return {"choices": [{"delta": fields, "finish_reason": finish}]}


def body(fields, status=200, **headers):
    return Raw(json.dumps(fields).encode(), status, headers=headers)
