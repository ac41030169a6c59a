"""The pending queue. The actor of a decision is the name of the token that made it."""

from fastapi import APIRouter

from stepwell.client.listings import PAGE_SIZE
from stepwell.server import replies
from stepwell.server.backend import TheBackend, TheClient
from stepwell.server.errors import documented
from stepwell.server.requests import (
    AgentName,
    Answer,
    Consent,
    Cursor,
    Label,
    PageSize,
    Rejection,
    Settlement,
)
from stepwell.server.tokens import Approver, Reader
from stepwell_broker.waits.progress import read_progress
from stepwell_shared.records.approvals import ApprovalKind

router = APIRouter(prefix="/approvals", tags=["approvals"])

_REFUSALS = documented(400, 404, 409, 413, 415)


@router.get("", response_model=replies.ApprovalPage)
async def list_approvals(
    _: Reader,
    client: TheClient,
    run_id: Label | None = None,
    agent: AgentName | None = None,
    kind: ApprovalKind | None = None,
    user_id: Label | None = None,
    search: Label | None = None,
    cursor: Cursor = None,
    limit: PageSize = PAGE_SIZE,
) -> object:
    """List what waits for a person, oldest first. A run's list includes its descendants'.

    `search` is words, all of which must be in a call's tool, agent, user, input or error.
    """
    found = client.approvals.list(run_id, agent, kind=kind, user_id=user_id, search=search)
    return await found.page(cursor, limit)


@router.get("/{id}", response_model=replies.Approval, responses=documented(404, 409))
async def get_approval(_: Reader, client: TheClient, id: str) -> object:
    """Read a pending approval. For one that is decided, the error says who decided what."""
    return await client.approvals.get(id)


@router.get("/{id}/progress", response_model=replies.Progress, responses=documented(404))
def get_progress(_: Reader, backend: TheBackend, id: str) -> object:
    """Read what came of a request: it may have run, failed, or been listed again."""
    return read_progress(backend.store, id)


@router.post("/{id}/approve", response_model=replies.Decision, responses=_REFUSALS)
async def approve(
    caller: Approver, client: TheClient, id: str, body: Consent | None = None
) -> object:
    """Let the call run, or vote for it, with the listed input or with an edited one."""
    body = body or Consent()
    decision = await client.approvals.approve(
        id,
        actor=caller.name,
        input=body.input,
        reason=body.reason,
        groups=caller.groups,
        seen=body.seen,
    )
    caller.did(f"{'voted for' if decision.votes_missing else 'approved'} {id}")
    return decision


@router.post("/{id}/reject", response_model=replies.Decision, responses=_REFUSALS)
async def reject(
    caller: Approver, client: TheClient, id: str, body: Rejection | None = None
) -> object:
    """Refuse the call, or decline the question. The model is told, and goes on."""
    body = body or Rejection()
    decision = await client.approvals.reject(
        id, actor=caller.name, reason=body.reason, groups=caller.groups, seen=body.seen
    )
    caller.did(f"rejected {id}")
    return decision


@router.post("/{id}/answer", response_model=replies.Decision, responses=_REFUSALS)
async def answer(caller: Approver, client: TheClient, id: str, body: Answer) -> object:
    """Answer a question. An answer that doesn't fit is refused, and the question stays."""
    decision = await client.approvals.answer(
        id, actor=caller.name, answer=body.answer, seen=body.seen
    )
    caller.did(f"answered {id}")
    return decision


@router.post("/{id}/resolve", response_model=replies.Decision, responses=_REFUSALS)
async def resolve(caller: Approver, client: TheClient, id: str, body: Settlement) -> object:
    """Settle a call in doubt: supply its result, have it run again, or end the run."""
    decision = await client.approvals.resolve(
        id,
        actor=caller.name,
        action=body.action,
        result=body.result,
        groups=caller.groups,
        seen=body.seen,
    )
    caller.did(f"resolved {id}: {body.action}")
    return decision
