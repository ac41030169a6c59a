"""The catalogue that workers publish."""

import asyncio

from fastapi import APIRouter

from stepwell.client.listings import PAGE_SIZE
from stepwell.server.access.roles import Reader
from stepwell.server.backend import TheBackend, TheClient
from stepwell.server.errors import Refused, documented
from stepwell.server.replies.fleet import Agent, AgentPage
from stepwell.server.requests import Cursor, LabelInPath, PageSize
from stepwell_broker.registry.catalogue import Catalogue

router = APIRouter(prefix="/agents", tags=["agents"])


@router.get("", response_model=AgentPage)
async def list_agents(
    _: Reader, client: TheClient, cursor: Cursor = None, limit: PageSize = PAGE_SIZE
) -> object:
    """List the agents that workers have published, by name."""
    return await client.agents.list().page(cursor, limit)


@router.get("/{name:any_text}", response_model=Agent, responses=documented(404))
async def get_agent(_: Reader, backend: TheBackend, name: LabelInPath) -> object:
    """Read an agent, with the schemas of its input, its output and its tools."""
    if agent := await asyncio.to_thread(Catalogue(backend.store).find, name):
        return agent
    raise Refused(404, "no worker has published its agents yet. Start one with `stepwell worker`.")
