"""Tools of a real MCP server on loopback, as steps of a run."""

import json

import pytest

from tests.support.agents import call, plan
from tests.support.fleet import Fleet
from tests.support.mcp_shop import TOKEN, HttpShop
from tests.support.waiting import PATIENCE

CLERK = """
from stepwell import Limits
from stepwell.mcp import McpServer
from tests.support.agents import agent

shop = McpServer(url={url!r}, api_key_env="SHOP_TOKEN")
refund = shop.tool(
    "refund", effects="write", needs_approval=lambda call: call.amount > 50, max_call_cost_micros=7
)
tools = [shop.tool("look_up", name="find", effects="read"), shop.tool("variable", effects="read")]
clerk = agent("clerk", tools=[*tools, refund], limits=Limits(max_cost_micros=100))
"""


@pytest.fixture(scope="module")
def books(tmp_path_factory):
    return tmp_path_factory.mktemp("shop") / "refunds"


@pytest.fixture(scope="module")
def fleet(redis_server, tmp_path_factory, books):
    shop = HttpShop(books)
    try:
        with Fleet(tmp_path_factory.mktemp("mcp"), redis_server, env={"SHOP_TOKEN": TOKEN}) as made:
            made.write("agents/clerk.py", CLERK.format(url=shop.url))
            made.start_worker()
            yield made
    finally:
        shop.close()


@pytest.fixture
def refunds(books):
    books.write_text("")
    return lambda: [line.split() for line in books.read_text().splitlines()]


def test_results_and_errors_reach_the_model(fleet):
    finds = [call("find", order={"id": id}) for id in (7, -1, "seven")]
    found, missing, invalid = json.loads(fleet.run("clerk", plan(finds)).output)
    assert found == "order 7"
    assert "No such order." in missing
    assert "order.id" in invalid


def test_the_users_approval_and_cost_hold_whatever_the_server_hints(fleet, refunds):
    run = fleet.submit("clerk", plan(call("refund", amount=80)))
    (approval,) = fleet.approvals(run)
    assert (approval.input, refunds()) == ({"amount": 80}, [])
    fleet.client.approvals.approve(approval.id, actor="ana")
    outcome = run.result(PATIENCE)
    assert (json.loads(outcome.output), outcome.cost_micros) == (["refunded 80"], 7)
    (step,) = (step for step in run.inspect().steps if step.kind == "tool")
    assert refunds() == [["80", step.call_id]]


def test_a_write_that_fails_halfway_is_in_doubt_and_is_not_repeated(fleet, refunds):
    outcome = fleet.run("clerk", plan(call("refund", amount=5, then="raise")))
    assert outcome.status == "outcome_unknown"
    assert len(refunds()) == 1


def test_a_call_without_its_permission_never_reaches_the_server(fleet, refunds):
    grants = ["model:scripted", "tool:refund", "effect:read"]
    outcome = fleet.run("clerk", plan(call("refund", amount=5)), permissions=grants)
    assert (outcome.error.code, refunds()) == ("PERMISSION_DENIED", [])


def test_a_token_that_the_server_echoes_is_kept_from_the_model(fleet):
    outcome = fleet.run("clerk", plan(call("variable", name="SHOP_TOKEN")))
    assert json.loads(outcome.output) == ["[SHOP_TOKEN]"]
