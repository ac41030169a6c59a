"""The pending queue. The actor of a decision is the name of the token that made it."""

from fastapi import APIRouter
from msgspec.structs import asdict

from stepwell.client.listings import PAGE_SIZE
from stepwell.server.access.roles import Approver, ApproverOrUser, Reader, ReaderOrUser
from stepwell.server.backend import TheBackend, TheClient, TheStore
from stepwell.server.errors import documented
from stepwell.server.replies import end_users as own
from stepwell.server.replies.waits import Approval, ApprovalPage, Decision, Progress
from stepwell.server.requests import (
    AgentName,
    Answer,
    Consent,
    Cursor,
    Label,
    PageSize,
    Rejection,
    Settlement,
    TenantFilter,
)
from stepwell_broker.waits.pending import Wanted
from stepwell_broker.waits.progress import read_progress
from stepwell_shared.records.approvals import ApprovalKind

router = APIRouter(prefix="/approvals", tags=["approvals"])

_REFUSALS = documented(400, 404, 409, 413, 415)
_DECISION = own.either(Decision, own.OwnDecision)


@router.get("", response_model=own.either(ApprovalPage, own.OwnQuestionPage))
async def list_approvals(
    caller: ReaderOrUser,
    client: TheClient,
    store: TheStore,
    run_id: Label | None = None,
    agent: AgentName | None = None,
    kind: ApprovalKind | None = None,
    user_id: Label | None = None,
    search: Label | None = None,
    cursor: Cursor = None,
    limit: PageSize = PAGE_SIZE,
    tenant: TenantFilter = None,
) -> object:
    """List what waits for a person, oldest first. A run's list includes its descendants'.

    `search` is words, all of which must be in a call's tool, agent, user, labels, input or error.
    """
    wanted = caller.narrowed(Wanted(run_id, agent, kind, user_id, search, tenant))
    if wanted is None:
        return {"items": [], "next": None, "previous": None}
    page = await client.approvals.list(**asdict(wanted)).page(cursor, limit)
    shown = await caller.approvals_in(store, page.items)
    return {**asdict(page), "items": [*map(caller.view.approval, shown)]}


@router.get(
    "/{id}",
    response_model=own.either(Approval, own.OwnQuestion),
    responses=documented(404, 409),
)
async def get_approval(caller: ReaderOrUser, client: TheClient, store: TheStore, id: str) -> object:
    """Read a pending approval. For one that is decided, the error says who decided what."""
    await caller.check_approval(store, id)
    return caller.view.approval(await client.approvals.get(id))


@router.get("/{id}/progress", response_model=Progress, responses=documented(404))
def get_progress(_: Reader, backend: TheBackend, id: str) -> object:
    """Read what came of a request: it may have run, failed, or been listed again."""
    return read_progress(backend.store, id)


@router.post("/{id}/approve", response_model=Decision, responses=_REFUSALS)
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


@router.post("/{id}/reject", response_model=_DECISION, responses=_REFUSALS)
async def reject(
    caller: ApproverOrUser,
    client: TheClient,
    store: TheStore,
    id: str,
    body: Rejection | None = None,
) -> object:
    """Refuse the call, or decline the question. The model is told, and goes on."""
    await caller.check_approval(store, id)
    body = body or Rejection()
    caller.check_choices(seen=body.seen)
    decision = await client.approvals.reject(
        id, actor=caller.name, reason=body.reason, groups=caller.groups, seen=body.seen
    )
    caller.did(f"rejected {id}")
    return caller.view.decision(decision)


@router.post("/{id}/answer", response_model=_DECISION, responses=_REFUSALS)
async def answer(
    caller: ApproverOrUser, client: TheClient, store: TheStore, id: str, body: Answer
) -> object:
    """Answer a question. An answer that doesn't fit is refused, and the question stays."""
    await caller.check_approval(store, id)
    # A fingerprint is a digest of the call's arguments, so guesses at them could be tested.
    caller.check_choices(seen=body.seen)
    decision = await client.approvals.answer(
        id, actor=caller.name, answer=body.answer, seen=body.seen
    )
    caller.did(f"answered {id}")
    return caller.view.decision(decision)


@router.post("/{id}/resolve", response_model=Decision, responses=_REFUSALS)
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
