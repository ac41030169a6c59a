"""Flower's page of queues, which would connect to Redis by its own reading of Celery's URL."""

import asyncio
from collections.abc import Iterable
from typing import Any

from stepwell_broker.redis.store import Store


class _Queues:
    def __init__(self, store: Store) -> None:
        self._store = store

    async def queues(self, names: Iterable[str]) -> list[dict[str, Any]]:
        return [
            {"name": name, "messages": await asyncio.to_thread(self._length, name)}
            for name in names
        ]

    def _length(self, queue: str) -> int:
        keys = self._store.keys
        counts = [("LLEN", keys.celery_list(queue)), ("ZCARD", keys.backlog(queue))]
        return sum(self._store.connections.send(counts, retry_for=0))


def connect_flower(store: Store) -> None:
    """Have Flower, in this process, count messages through `store`."""
    from flower.views import BaseHandler

    BaseHandler.get_broker = lambda handler: _Queues(store)
