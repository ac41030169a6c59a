"""Tools of real MCP servers, over stdio and over HTTP on loopback."""

import asyncio
import os
import signal

import psutil
import pytest

from stepwell.mcp import McpServer
from stepwell_shared.definitions.context import Context
from stepwell_shared.errors import StepwellError, ToolError
from stepwell_workers.mcp.tools import McpCallFailed
from tests.support.mcp_shop import SHOP, TOKEN, HttpShop


@pytest.fixture(scope="module", autouse=True)
def variables():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SHOP_TOKEN", TOKEN)
        patch.setenv("OTHER_KEY", "not for the shop")
        yield


@pytest.fixture(scope="module")
def ledger_file(tmp_path_factory):
    return tmp_path_factory.mktemp("shop") / "ledger"


@pytest.fixture
def ledger(ledger_file):
    ledger_file.write_text("")
    return lambda: ledger_file.read_text().splitlines()


@pytest.fixture(scope="module")
def http_shop(variables, ledger_file):
    shop = HttpShop(ledger_file)
    yield shop
    shop.close()


@pytest.fixture(scope="module")
def http(http_shop):
    server = McpServer(url=http_shop.url, api_key_env="SHOP_TOKEN")
    yield server
    server._session.close()


@pytest.fixture(scope="module")
def stdio(variables, ledger_file):
    server = McpServer(command=[*SHOP, str(ledger_file)], env=["SHOP_TOKEN"])
    yield server
    server._session.close()


@pytest.fixture(params=["stdio", "http"])
def shop(request):
    return request.getfixturevalue(request.param)


def call(tool, key="key-1", **arguments):
    return asyncio.run(tool.load().execute(arguments, Context(idempotency_key=key)))


def test_the_server_describes_a_tool_and_answers_its_call(shop):
    look_up = shop.tool("look_up", effects="read", name="find_order")
    spec = look_up.load().spec
    assert (spec.name, spec.description) == ("find_order", "Find an order.")
    assert spec.input_schema["required"] == ["order"]
    assert call(look_up, order={"id": 7}) == "order 7"


def test_the_servers_hints_change_nothing_that_the_user_declared(stdio):
    refund = stdio.tool(
        "refund", effects="write", description="Mine.", needs_approval=True, max_call_cost_micros=9
    ).load()
    assert (refund.effects, refund.idempotent, refund.needs_approval) == ("write", False, True)
    assert (refund.description, refund.max_call_cost_micros) == ("Mine.", 9)
    assert refund.grants == ("tool:refund", "effect:write")


def test_a_write_is_sent_once_with_its_idempotency_key(shop, ledger):
    assert call(shop.tool("refund", effects="write"), key="k-9", amount=5) == "refunded 5"
    assert ledger() == ["5 k-9"]


def test_arguments_that_miss_the_schema_are_named_and_never_sent(stdio, ledger):
    with pytest.raises(StepwellError, match=r"INVALID_INPUT.*amount: must fit.*integer") as caught:
        call(stdio.tool("refund", effects="write"), amount="my secret")
    assert "my secret" not in str(caught.value)
    assert ledger() == []


def test_a_failed_read_is_a_tool_error_in_the_servers_words(shop):
    with pytest.raises(ToolError, match="No such order"):
        call(shop.tool("look_up", effects="read"), order={"id": -1})


def test_a_write_reported_as_failed_may_have_happened_unless_the_user_says_not(shop, ledger):
    with pytest.raises(McpCallFailed):
        call(shop.tool("refund", effects="write"), amount=1, then="raise")
    with pytest.raises(ToolError):
        call(
            shop.tool("refund", effects="write", errors_change_nothing=True), amount=2, then="raise"
        )
    assert ledger() == ["1 key-1", "2 key-1"]


def test_a_call_given_up_on_leaves_its_neighbours_running(shop, ledger):
    refund = shop.tool("refund", effects="write").load()

    async def both():
        hanging = asyncio.create_task(refund.execute({"amount": 1, "then": "hang"}))
        while not ledger():
            await asyncio.sleep(0.01)
        beside = await refund.execute({"amount": 2})
        hanging.cancel()
        return beside, await asyncio.gather(*(refund.execute({"amount": n}) for n in range(3, 9)))

    assert asyncio.run(both()) == ("refunded 2", [f"refunded {n}" for n in range(3, 9)])


def test_a_command_sees_only_the_variables_named_and_cannot_echo_them(stdio):
    variable = stdio.tool("variable", effects="read")
    assert call(variable, name="OTHER_KEY") == "unset"
    assert call(variable, name="SHOP_TOKEN") == "[SHOP_TOKEN]"


def test_an_image_is_a_file_of_the_type_that_its_bytes_show(stdio):
    result = call(stdio.tool("screenshot", effects="read"))
    assert (result["text"], result["files"][0].media_type) == ("The page.", "image/gif")


def test_a_broken_image_is_left_out_and_said_to_be(stdio):
    assert call(stdio.tool("picture", effects="read")) == "[image left out]"


def test_a_command_that_dies_in_a_write_is_not_asked_again(stdio, ledger):
    refund = stdio.tool("refund", effects="write", errors_change_nothing=True)
    with pytest.raises(McpCallFailed):
        call(refund, amount=1, then="die")
    assert ledger() == ["1 key-1"]


def test_a_command_that_died_while_idle_is_started_again_for_a_write(stdio, ledger):
    refund = stdio.tool("refund", effects="write").load()
    process = psutil.Process(int(call(stdio.tool("variable", effects="read"), name="pid")))
    os.kill(process.pid, signal.SIGKILL)
    assert asyncio.run(refund.execute({"amount": 3})) == "refunded 3"
    assert ledger() == ["3 None"]


def test_a_server_that_dies_in_a_write_is_not_asked_again_and_serves_once_it_is_back(
    http, http_shop, ledger
):
    refund = http.tool("refund", effects="write", errors_change_nothing=True).load()
    with pytest.raises(McpCallFailed):
        asyncio.run(refund.execute({"amount": 1, "then": "die"}))
    http_shop.stop()
    http_shop.start()
    assert asyncio.run(refund.execute({"amount": 2})) == "refunded 2"
    assert ledger() == ["1 None", "2 None"]


def test_a_misspelt_tool_is_refused_with_the_nearest(stdio):
    with pytest.raises(StepwellError, match=r"has no tool 'lookup'. Did you mean 'look_up'"):
        stdio.tool("lookup", effects="read").load()


def test_a_wrong_key_is_reported_and_not_shown(http_shop, monkeypatch):
    monkeypatch.setenv("WRONG", "wrong-token-77aa")
    server = McpServer(url=http_shop.url, api_key_env="WRONG")
    with pytest.raises(StepwellError, match=r"401.*Check its url and key") as caught:
        server.tool("look_up", effects="read").load()
    assert "wrong-token" not in str(caught.value)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"command": ["no-such-mcp-server"]}, "'no-such-mcp-server'.*Check its command"),
        ({"command": ["true"]}, "Check its command"),
        ({"command": ["sleep", "60"], "connect_timeout": 0.2}, "no answer within 0.2 s"),
        ({"command": ["true"], "env": ["NEVER_SET"]}, "NEVER_SET is not set"),
    ],
)
def test_a_server_that_cannot_start_is_named_with_the_cure(options, words):
    with pytest.raises(StepwellError, match=words):
        McpServer(**options).tool("any", effects="read").load()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({}, "exactly one of command and url"),
        ({"command": ["a"], "url": "http://127.0.0.1/mcp"}, "exactly one"),
        ({"command": "npx server"}, "command"),
        ({"url": "http://me:hunter2@127.0.0.1/mcp"}, "no password"),
        ({"command": ["a"], "env": {"TOKEN": "hunter2"}}, "names of variables"),
        ({"command": ["a"], "env": ["TOKEN=hunter2"]}, "not its value"),
        ({"command": ["a"], "env": "TOKEN=hunter2"}, "names of variables"),
        ({"command": ["a"], "api_key_env": "TOKEN"}, "api_key_env with url"),
    ],
)
def test_a_bad_definition_is_refused_at_once_without_its_secret(options, words):
    with pytest.raises(StepwellError, match=words) as caught:
        McpServer(**options)
    assert caught.value.code == "INVALID_CONFIG"
    assert "hunter2" not in caught.value.message


def test_effects_must_be_declared():
    with pytest.raises(StepwellError, match=r"effects.*The server is not asked"):
        McpServer(command=["a"]).tool("refund")


def test_a_server_s_tool_keeps_its_predicate_and_its_limits(http):
    options = {"available": lambda ctx: False, "max_concurrency": 2, "calls_per_minute": 9}
    tool = http.tool("refund", effects="write", **options).load()
    assert {name: getattr(tool, name) for name in options} == options
