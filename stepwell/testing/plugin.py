"""The pytest fixture `stepwell_client`, which pytest finds by itself."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from stepwell import Client


@pytest.fixture(scope="session")
def _stepwell_redis(tmp_path_factory: pytest.TempPathFactory) -> Iterator[str]:
    # Imported late, here and below, so that test runs that don't use Stepwell don't load it.
    from stepwell_broker.redis.private.server import PrivateRedis

    with PrivateRedis(tmp_path_factory.mktemp("stepwell")) as redis:
        yield redis.url


@pytest.fixture
def stepwell_client(_stepwell_redis: str) -> Iterator[Callable[..., "Client"]]:
    """`stepwell_client(*agents, models={name: model})` serves agents, and returns a Client."""
    from stepwell.testing.serving import serving

    with ExitStack() as stack:

        def serve(*agents: Any, models: Any = None) -> "Client":
            return stack.enter_context(serving(_stepwell_redis, agents, models or {}))

        yield serve
