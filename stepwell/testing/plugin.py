"""The pytest fixture `stepwell_client`, which pytest finds by itself."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from stepwell import Client


@pytest.fixture
def stepwell_client() -> Iterator[Callable[..., "Client"]]:
    """`stepwell_client(*agents, models={name: model})` is `local_client` until the test ends."""
    # Imported late, so that test runs that don't use Stepwell don't load it.
    from stepwell.local import local_client

    with ExitStack() as stack:

        def serve(*agents: Any, models: Any = None) -> "Client":
            return stack.enter_context(local_client(*agents, models=models))

        yield serve
