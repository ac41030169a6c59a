"""Conversations. Where the agent keeps them by user, each of /sessions needs `user_id`."""

import asyncio

from fastapi import APIRouter

from stepwell.client.listings import PAGE_SIZE
from stepwell.server.access.callers import EndUser, of_tenant
from stepwell.server.access.roles import Admin, AdminOrUser, Reader, ReaderOrUser
from stepwell.server.backend import Backend, TheBackend, TheClient
from stepwell.server.errors import documented
from stepwell.server.replies.common import Deleted
from stepwell.server.replies.sessions import Added, MessagePage, RecentSessionPage, SessionPage
from stepwell.server.requests import (
    AgentName,
    Cursor,
    History,
    Label,
    LabelInPath,
    PageSize,
    TenantFilter,
    Whose,
)
from stepwell_broker.sessions.managed import list_recent
from stepwell_broker.sessions.turns import live_turns
from stepwell_broker.submit.arguments import checked_tenant

MOST_LIVE_TURNS = 20

router = APIRouter(prefix="/sessions", tags=["sessions"], responses=documented(404, 501))
recent = APIRouter(prefix="/recent-sessions", tags=["sessions"])


@recent.get("", response_model=RecentSessionPage)
def list_recent_sessions(
    _: Reader,
    backend: TheBackend,
    agent: AgentName | None = None,
    user_id: Label | None = None,
    cursor: Cursor = None,
    limit: PageSize = PAGE_SIZE,
    tenant: TenantFilter = None,
) -> object:
    """List the sessions in Redis across agents and owners, from the last to be given a turn."""
    return list_recent(backend.store, agent, user_id, cursor, limit, checked_tenant(tenant))


@router.get("", response_model=SessionPage)
async def list_sessions(
    caller: ReaderOrUser,
    client: TheClient,
    agent: AgentName,
    user_id: Label | None = None,
    cursor: Cursor = None,
    limit: PageSize = PAGE_SIZE,
    tenant: Whose = None,
) -> object:
    """List an agent's sessions, newest first."""
    caller.check_agent(agent)
    return await client.sessions.list(agent, caller.whose(user_id), tenant=tenant).page(
        cursor, limit
    )


@router.get("/{id:any_text}", response_model=MessagePage)
async def read_session(
    caller: ReaderOrUser,
    backend: TheBackend,
    id: LabelInPath,
    agent: AgentName,
    user_id: Label | None = None,
    cursor: Cursor = None,
    limit: PageSize = PAGE_SIZE,
    tenant: Whose = None,
) -> object:
    """Read the messages of a session's finished turns, oldest first."""
    caller.check_agent(agent)
    user_id = caller.whose(user_id)
    messages = backend.client.sessions.messages(agent, id, user_id, tenant=tenant)
    page = await messages.page(cursor, limit)
    # Only the message after an answer shows that it was invalid.
    is_cut = page.next and isinstance(caller, EndUser)
    later = (await messages.page(page.next, 1)).items if is_cut else []
    view = await asyncio.to_thread(caller.view_of, backend.catalogue, agent)
    head = await asyncio.to_thread(_head, backend, agent, id, user_id, tenant)
    return {"items": view.messages(page.items, later), "next": page.next, **head}


@router.post("/{id:any_text}", response_model=Added, responses=documented(400, 409, 413, 415, 429))
async def add_to_session(
    caller: Admin,
    client: TheClient,
    id: LabelInPath,
    agent: AgentName,
    body: History,
    user_id: Label | None = None,
    tenant: Whose = None,
) -> object:
    """Add whole turns from elsewhere, which no guard sees, unless the session has a live turn."""
    added = await client.sessions.add(agent, id, body.messages, user_id, tenant=tenant)
    caller.did(f"added {added} messages to session {id!r} of {agent}{of_tenant(tenant)}")
    return {"added": added}


@router.delete("/{id:any_text}", response_model=Deleted, responses=documented(409))
async def delete_session(
    caller: AdminOrUser,
    client: TheClient,
    id: LabelInPath,
    agent: AgentName,
    user_id: Label | None = None,
    tenant: Whose = None,
) -> object:
    """Delete a session, unless it has a live turn."""
    caller.check_agent(agent)
    if deleted := await client.sessions.delete(agent, id, caller.whose(user_id), tenant=tenant):
        caller.did(f"deleted session {id!r} of {agent}{of_tenant(tenant)}")
    return {"deleted": deleted}


def _head(
    backend: Backend, agent: str, id: str, user_id: str | None, tenant: str | None
) -> dict[str, object]:
    session, _ = backend.locate_session(agent, id, user_id, tenant)
    turns = live_turns(backend.store, session, MOST_LIVE_TURNS)
    return {"owner": session.owner, "live_turns": turns}
