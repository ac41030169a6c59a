"""Conversations. Where the agent keeps them by user, each route needs `user_id`."""

from fastapi import APIRouter

from stepwell.client.listings import PAGE_SIZE
from stepwell.server import replies
from stepwell.server.backend import TheClient
from stepwell.server.errors import documented
from stepwell.server.requests import AgentName, Cursor, Label, LabelInPath, PageSize
from stepwell.server.tokens import Admin, Reader

router = APIRouter(prefix="/sessions", tags=["sessions"], responses=documented(404, 501))


@router.get("", response_model=replies.SessionPage)
async def list_sessions(
    _: Reader,
    client: TheClient,
    agent: AgentName,
    user_id: Label | None = None,
    cursor: Cursor = None,
    limit: PageSize = PAGE_SIZE,
) -> object:
    """List an agent's sessions, newest first."""
    return await client.sessions.list(agent, user_id).page(cursor, limit)


@router.get("/{id:any_text}", response_model=replies.MessagePage)
async def read_session(
    _: Reader,
    client: TheClient,
    id: LabelInPath,
    agent: AgentName,
    user_id: Label | None = None,
    cursor: Cursor = None,
    limit: PageSize = PAGE_SIZE,
) -> object:
    """Read the messages of a session's finished turns, oldest first."""
    return await client.sessions.messages(agent, id, user_id).page(cursor, limit)


@router.delete("/{id:any_text}", response_model=replies.Deleted, responses=documented(409))
async def delete_session(
    caller: Admin,
    client: TheClient,
    id: LabelInPath,
    agent: AgentName,
    user_id: Label | None = None,
) -> object:
    """Delete a session, unless it has a live turn."""
    if deleted := await client.sessions.delete(agent, id, user_id):
        caller.did(f"deleted session {id!r} of {agent}")
    return {"deleted": deleted}
