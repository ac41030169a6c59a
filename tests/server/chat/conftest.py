from contextlib import closing

import pytest

from tests.server.chat.pages import Node, Page
from tests.server.end_users.tokens import User


@pytest.fixture(scope="session")
def node():
    with closing(Node()) as node:
        yield node


@pytest.fixture(params=["vercel", "ag-ui"])
def open_page(request, shop, node):
    """Opens a new user's page. The test runs once with each client, which may warn of nothing."""
    yield lambda agent, **claims: Page(node, request.param, User(shop, **claims), agent)
    assert node.call(None, "troubles") == []
