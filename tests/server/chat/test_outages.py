"""A reply that is under way while Redis restarts, or its server does."""

import pytest

from tests.server.chat.pages import Page
from tests.server.deployment import TOKENS, Api
from tests.server.end_users import tokens
from tests.support.redis_server import RedisServer

WAITING = ["user: refund", "refund()", "awaited: refund"]
PROTOCOLS = ("vercel", "ag-ui")


@pytest.fixture
def fleet(new_fleet, tmp_path):
    with RedisServer(tmp_path, "--appendfsync", "always") as redis:
        settings, module = tokens.SETTINGS + TOKENS, "tests.server.end_users.agents"
        fleet = new_fleet(redis=redis, module=module, settings=settings, env=tokens.ENV)
        fleet.start_worker()
        fleet.client.budgets.set(tokens.BUDGET, 10**9)
        yield fleet


def test_a_reply_is_taken_up_at_another_server_and_rides_through_a_restart_of_redis(fleet, node):
    with Api(fleet) as first, Api(fleet) as second:
        user = tokens.User(first)
        pages = [Page(node, one, user, "helper", one).say("refund") for one in PROTOCOLS]
        for page in pages:
            page.shows(*WAITING, busy=True)
        assert first.process.stop() == 0

        user.api = second
        pages = [page.shows(*WAITING).reloaded().shows(*WAITING, busy=True) for page in pages]
        fleet.redis.restart()
        for approval in [*fleet.client.approvals.list()]:
            fleet.client.approvals.approve(approval.id, actor="asha")
        for page in pages:
            page.shows("user: refund", "refund() =", "assistant: Done.")
        assert "Traceback" not in first.process.log + second.process.log
    assert node.call(None, "troubles") == []
