import pytest

from tests.support.redis_server import RedisServer


@pytest.fixture
def own_redis(tmp_path):
    """A server with the shipped durability, which the test may restart or fill."""
    with RedisServer(tmp_path, "--appendfsync", "always") as server:
        yield server
