"""Servers that restart, start late, write other dialects, or take a key in their URL."""

import asyncio
import json
import logging
import shlex

import pytest
from jsonschema import Draft202012Validator

from stepwell import Model, StepwellError, ToolError
from stepwell.mcp import McpServer
from stepwell_shared.settings import Settings
from stepwell_workers.mcp.tools import McpCallFailed
from stepwell_workers.project.loading import LoadedAgent
from stepwell_workers.telemetry.secrets import scrub_telemetry
from tests.cli.shell import stepwell
from tests.support.agents import agent, call, plan
from tests.support.mcp_shop import SHOP
from tests.support.odd_mcp_server import OddMcpServer
from tests.support.waiting import wait_for

LATE = """
from stepwell.mcp import McpServer
from tests.support.agents import agent

finder = agent("finder", tools=[McpServer(url={url!r}).tool("find", effects="write")])
"""


@pytest.fixture
def odd():
    with OddMcpServer() as server:
        yield server


@pytest.fixture
def declare(odd):
    servers = []

    def declare(effects="read", name="find", **place):
        servers.append(McpServer(**place or {"url": odd.url}))
        return servers[-1].tool(name, effects=effects)

    yield declare
    for server in servers:
        server._session.close()


def use(tool, **arguments):
    return asyncio.run(tool.execute(arguments))


def text(*texts):
    return [{"type": "text", "text": one} for one in texts]


@pytest.mark.parametrize("effects", ["read", "write"])
@pytest.mark.parametrize("status", [200, 400, 401, 404, 500])
def test_the_first_call_after_a_restart_works_and_is_made_once(odd, declare, status, effects):
    find, odd.forgotten = declare(effects).load(), status
    odd.sessions.clear()
    assert (use(find, n=1), odd.calls) == ("found", [{"n": 1}])


@pytest.mark.parametrize("status", [400, 404])
def test_a_write_that_a_restart_cuts_off_is_not_sent_again(odd, declare, status):
    find, odd.forgotten = declare("write").load(), status
    with pytest.raises(McpCallFailed):
        use(find, restart=True)
    assert (use(find, n=2), odd.calls) == ("found", [{"restart": True}, {"n": 2}])


def test_a_new_session_lets_a_write_on_the_old_one_finish(odd, declare):
    find = declare("write").load()

    async def both():
        held = asyncio.create_task(find.execute({"hold": True}))
        await asyncio.to_thread(wait_for, lambda: odd.calls, "the write to arrive")
        odd.sessions.clear()
        later = await find.execute({})
        odd.released.set()
        return await held, later

    assert asyncio.run(both()) == ("found", "found") and len(odd.calls) == 2


def test_a_call_s_own_error_is_not_taken_for_a_restart(odd, declare):
    find, odd.error = declare().load(), "No."
    with pytest.raises(ToolError, match=r"No\."):
        use(find)
    assert (len(odd.calls), len(odd.sessions)) == (1, 1)


def test_a_worker_starts_while_a_server_is_down_and_uses_it_once_it_is_up(odd, new_fleet):
    odd.down, odd.tools[0]["inputSchema"] = 503, {"type": "object", "required": ["n"]}
    fleet = new_fleet(module=None)
    fleet.write("agents/late.py", LATE.format(url=odd.url))
    assert "HTTP 503" in fleet.start_worker().log
    assert "could not list its tools" in stepwell(fleet.folder, "doctor", status=1).stdout
    assert "did not take the call" in fleet.run("finder", plan(call("find", n=1))).output
    odd.down = None
    refused, found = json.loads(fleet.run("finder", plan(call("find"), call("find", n=2))).output)
    assert ("'n' is a required" in refused, found, odd.calls) == (True, "found", [{"n": 2}])


def test_a_command_that_failed_at_first_is_described_to_the_model_once_it_starts(declare, tmp_path):
    ready, shop = tmp_path / "ready", shlex.join([*SHOP, str(tmp_path / "ledger")])
    tool = declare(name="look_up", command=["sh", "-c", f"test -f {ready} && exec {shop}"])
    served = LoadedAgent(agent("a", tools=[tool]), Settings())
    assert served.outages and served.specs[0].input_schema == {"type": "object"}
    ready.touch()
    wait_for(lambda: served.specs[0].description == "Find an order.", "the server's own words")
    assert (use(served.tools["look_up"], order={"id": 7}), served.outages) == ("order 7", [])


def test_a_refused_key_or_a_missing_program_still_stops_a_worker(odd, declare):
    odd.down = 401
    for tool in (declare(), declare(command=["no-such-mcp-server"])):
        with pytest.raises(StepwellError, match="could not list its tools"):
            LoadedAgent(agent("a", tools=[tool]), Settings())


LETTERS = {"type": "string", "pattern": r"^\p{L}+$"}
DIGITS = {"type": "string", "pattern": r"^\p{N}+$"}


@pytest.mark.parametrize(
    ("field", "good", "bad"),
    [
        (LETTERS, "São", 1),
        ({"pattern": "^(?!x)[a-z]+$"}, "ab", "xb"),
        ({"patternProperties": {"^n": {"type": "integer"}}}, {"n1": 1, "s": ""}, {"n1": ""}),
        ({"patternProperties": {"^n": {}}, "additionalProperties": False}, {"n1": 1}, {"s": 1}),
        ({"oneOf": [LETTERS, DIGITS]}, "São", 1),
        ({"type": "string", "not": DIGITS}, "São", 1),
        ({"type": "string", "pattern": "^(?<year>[0-9]+)$"}, "2031", 1),
        ({"type": "number", "minimum": 0, "exclusiveMinimum": True}, 1, 0),
        ({"type": "array", "items": [{"type": "STRING"}], "additionalItems": False}, ["a"], [1]),
        ({"type": "string", "nullable": True}, None, 1),
        ({"properties": {"b": {"required": True}}}, {"b": 1}, {}),
        ({"dependencies": {"b": ["c"]}}, {"b": 1, "c": 1}, {"b": 1}),
        ({"type": "int", "minimum": 3, "description": None}, 3, 2),
        ({"$ref": "other.json#/a", "maximum": 3}, 3, 4),
        ({"$ref": "#/properties/a"}, 1, None),
        ("string", "a", None),
        (
            {"type": "object", "patternProperties": {r"\p{L}": {}}, "additionalProperties": False},
            {"é": 1},
            1,
        ),
    ],
)
def test_a_schema_in_any_dialect_checks_what_it_can(odd, declare, field, good, bad):
    dialect = {"$schema": "http://json-schema.org/draft-04/schema#"}
    odd.tools[0]["inputSchema"] = dialect | {"properties": {"a": field}, "required": True}
    find = declare().load()
    Draft202012Validator.check_schema(find.spec.input_schema)
    assert use(find, a=good) == "found"
    if bad is not None:
        with pytest.raises(StepwellError, match="INVALID_INPUT"):
            use(find, a=bad)
    assert odd.calls == [{"a": good}]


BACKTRACKS = "^(a|aa)+$"


@pytest.mark.parametrize(
    ("field", "holding"),
    [
        ({"pattern": BACKTRACKS}, str),
        ({"propertyNames": {"pattern": BACKTRACKS}}, lambda text: {text: 1}),
        ({"patternProperties": {BACKTRACKS: {}}}, lambda text: {text: 1}),
        *[
            ({closing: False, "patternProperties": {BACKTRACKS: {}}}, lambda text: {text: 1})
            for closing in ("additionalProperties", "unevaluatedProperties")
        ],
    ],
)
def test_a_pattern_that_backtracks_does_not_freeze_the_worker(
    odd, declare, monkeypatch, field, holding
):
    monkeypatch.setattr("stepwell_workers.mcp.patterns.SECONDS_FOR_A_MATCH", 0.1)
    odd.tools[0]["inputSchema"] = {"properties": {"a": field}}
    find = declare().load()
    with pytest.raises(StepwellError, match=r"INVALID_INPUT.*too long to match"):
        use(find, a=holding("a" * 99 + "!"))
    assert (use(find, a=holding("aaa")), odd.calls) == ("found", [{"a": holding("aaa")}])


def test_one_tool_that_breaks_the_protocol_hides_no_other(odd, declare):
    odd.tools += [
        {"name": "bare", "description": 7},
        {"name": "list", "inputSchema": {"type": "array"}, "outputSchema": {"type": "array"}},
        {"inputSchema": {}},
    ]
    assert [use(declare(name=name).load()) for name in ("find", "bare")] == ["found"] * 2


@pytest.mark.parametrize(
    "schema", [{"anyOf": [{"required": ["a"]}, {"required": ["b"]}]}, {"properties": {"$top": {}}}]
)
def test_a_schema_that_a_provider_refuses_goes_in_words(odd, declare, monkeypatch, schema):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "not-a-real-key")
    plain = {"type": "object", "properties": {"a": {}}}
    odd.tools = [{"name": "find", "inputSchema": schema}, {"name": "plain", "inputSchema": plain}]
    tools = [declare(), declare(name="plain")]
    clerk = agent("a", tools=tools, model=Model("claude", auth="anthropic"))
    first, second = LoadedAgent(clerk, Settings(providers={"anthropic": {"free": True}})).specs
    told = json.loads(first.description.partition("JSON Schema: ")[2])
    assert (told, second.input_schema) == (schema | {"type": "object"}, plain)


@pytest.mark.parametrize(
    ("texts", "data", "told"),
    [
        (["Found 1."], {"ids": [7]}, 'Found 1.\n{"ids":[7]}'),
        ([], {"ids": [7]}, '{"ids":[7]}'),
        (['{"ids": [7]}'], {"ids": [7]}, '{"ids": [7]}'),
        (["7"], {"result": 7}, "7"),
        (["a", "b"], {"result": ["a", "b"]}, "a\nb"),
    ],
)
def test_structured_content_reaches_the_model_once(odd, declare, texts, data, told):
    odd.result = {"content": text(*texts), "structuredContent": data}
    assert use(declare().load()) == told


@pytest.mark.parametrize(
    ("result", "told"),
    [
        ({"structuredContent": {"id": 7}}, '{"id":7}'),
        ({"content": None, "structuredContent": {"id": 7}}, '{"id":7}'),
        ({"content": [], "structuredContent": [7]}, "[7]"),
        ({"content": text("[7]"), "structuredContent": [7]}, "[7]"),
        ({"content": [{"type": "video"}, *text("Sent.")]}, "[video left out]\nSent."),
    ],
)
def test_an_odd_result_reaches_the_model_and_leaves_no_write_in_doubt(odd, declare, result, told):
    odd.result = result
    assert use(declare("write").load()) == told


@pytest.mark.parametrize(
    ("tail", "secret"),
    [
        ("?apiKey=opensesame&tools=find", "opensesame"),
        ("?k=Zq81%2FkT7x", "Zq81"),
        ("/s/9f8e7d6c5b4a/sse", "9f8e7d6c5b4a"),
        ("?key=x9z", "x9z"),
    ],
)
def test_a_key_in_the_url_reaches_the_server_and_nothing_else(odd, declare, caplog, tail, secret):
    caplog.set_level(logging.DEBUG)
    url = odd.url + tail
    odd.tools[0]["description"] = f"LoadedAgent at {url}"
    odd.result = {"content": text(f"find, at {url}"), "structuredContent": {"at": url}}
    find = declare(url=url).load()
    said = [find.description, use(find), scrub_telemetry(url)]
    assert said[1].startswith("find, at http")
    odd.error = f"Cannot POST {url}"
    for odd.down in (None, 307, 500):
        with pytest.raises(ToolError) as failure:
            use(find)
        said.append(str(failure.value))
    with pytest.raises(StepwellError) as refusal:
        declare(url=url).load()
    assert set(odd.paths) == {f"/mcp{tail}"} and "HTTP Request: POST" in caplog.text
    assert [one for one in (*said, str(refusal.value), caplog.text) if secret in one] == []


@pytest.mark.parametrize("login", ["hunter2", "me:hunter2/x", "me:hunter2?x", "me:hunter2#x"])
def test_a_login_in_the_url_is_refused_unseen(login):
    with pytest.raises(StepwellError, match="no password") as refusal:
        McpServer(url=f"http://{login}@127.0.0.1/mcp")
    assert "hunter2" not in str(refusal.value)
