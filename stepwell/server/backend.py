"""What the routes work with."""

import asyncio
from typing import Annotated

from fastapi import Depends, Request

from stepwell.client.awaiting.client import AsyncClient
from stepwell.client.blocking import Client
from stepwell_broker.redis.health.servers import ping
from stepwell_broker.redis.store import Store
from stepwell_shared.settings import Settings


class Backend:
    """`store` is for probes and figures, which must fail at once when Redis is away.

    `client` and its `patient_store` wait, so a request rides through a short restart.
    """

    def __init__(self, settings: Settings, flower_url: str | None) -> None:
        self.store = Store(settings, retry_for=0)
        try:
            ping(self.store)
            self.blocking_client = client = Client(self.store.url)
        except BaseException:
            self.store.close()
            raise
        self.client = AsyncClient.from_client(client)
        self.patient_store, self.locate_session = client._store, client.sessions._locate
        self.catalogue = client._catalogue
        self.flower_url = flower_url
        self.stopping = asyncio.Event()

    def close(self) -> None:
        self.store.close()


async def _backend(request: Request) -> Backend:
    backend: Backend = request.app.state.backend
    return backend


async def _store(request: Request) -> Store:
    return (await _backend(request)).patient_store


async def _client(request: Request) -> AsyncClient:
    return (await _backend(request)).client


TheBackend = Annotated[Backend, Depends(_backend)]
TheStore = Annotated[Store, Depends(_store)]
TheClient = Annotated[AsyncClient, Depends(_client)]
