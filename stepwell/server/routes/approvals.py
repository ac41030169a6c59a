"""The pending queue. The actor of a decision is the name of the token that made it."""

from fastapi import APIRouter

from stepwell.client.listings import PAGE_SIZE
from stepwell.server import replies
from stepwell.server.backend import TheClient
from stepwell.server.errors import documented
from stepwell.server.requests import (
    AgentName,
    Consent,
    Cursor,
    Label,
    PageSize,
    Rejection,
    Settlement,
)
from stepwell.server.tokens import Approver, Reader

router = APIRouter(prefix="/approvals", tags=["approvals"])

_REFUSALS = documented(400, 404, 409, 413, 415)


@router.get("", response_model=replies.ApprovalPage)
async def list_approvals(
    _: Reader,
    client: TheClient,
    run_id: Label | None = None,
    agent: AgentName | None = None,
    cursor: Cursor = None,
    limit: PageSize = PAGE_SIZE,
) -> object:
    """List what waits for a person, oldest first. A run's list includes its descendants'."""
    return await client.approvals.list(run_id, agent).page(cursor, limit)


@router.get("/{id}", response_model=replies.Approval, responses=documented(404, 409))
async def get_approval(_: Reader, client: TheClient, id: str) -> object:
    """Read a pending approval. For one that is decided, the error says who decided what."""
    return await client.approvals.get(id)


@router.post("/{id}/approve", response_model=replies.Decision, responses=_REFUSALS)
async def approve(
    caller: Approver, client: TheClient, id: str, body: Consent | None = None
) -> object:
    """Let the call run, with the model's input or with an edited one."""
    edit = body.input if body else None
    decision = await client.approvals.approve(id, actor=caller.name, input=edit)
    caller.did(f"approved {id}")
    return decision


@router.post("/{id}/reject", response_model=replies.Decision, responses=_REFUSALS)
async def reject(
    caller: Approver, client: TheClient, id: str, body: Rejection | None = None
) -> object:
    """Refuse the call. The model is told, and goes on."""
    reason = body.reason if body else ""
    decision = await client.approvals.reject(id, actor=caller.name, reason=reason)
    caller.did(f"rejected {id}")
    return decision


@router.post("/{id}/resolve", response_model=replies.Decision, responses=_REFUSALS)
async def resolve(caller: Approver, client: TheClient, id: str, body: Settlement) -> object:
    """Settle a call in doubt: supply its result, have it run again, or end the run."""
    decision = await client.approvals.resolve(
        id, actor=caller.name, action=body.action, result=body.result
    )
    caller.did(f"resolved {id}: {body.action}")
    return decision
