from contextlib import ExitStack

import pytest

from tests.support.forked_fleet import ForkedFleet
from tests.support.redis_server import RedisServer


@pytest.fixture
def new_fleet(request, redis_server, tmp_path_factory):
    """As the fixture that it stands in for, with workers that start quickly."""
    with ExitStack() as stack:

        def make(**options):
            options = {
                "redis": redis_server,
                "module": f"tests.faults.{request.path.stem}",
            } | options
            fleet = stack.enter_context(ForkedFleet(tmp_path_factory.mktemp("fleet"), **options))
            attach = request.node.add_report_section
            stack.callback(lambda: attach("teardown", "worker logs", fleet.logs[-6000:]))
            return fleet

        yield make


@pytest.fixture
def own_redis(tmp_path):
    """A server with the shipped durability, which the test may restart or fill."""
    with RedisServer(tmp_path, "--appendfsync", "always") as server:
        yield server
