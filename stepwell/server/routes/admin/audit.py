"""The audit log."""

from typing import Annotated, Literal

from fastapi import APIRouter, Query

from stepwell.client.listings import PAGE_SIZE
from stepwell.server.access.roles import Reader
from stepwell.server.backend import TheClient
from stepwell.server.errors import documented
from stepwell.server.replies.admin import AuditPage
from stepwell.server.requests import Cursor, Label, PageSize, Since, TenantFilter, Until
from stepwell_broker.audit.acts import AuditAction

router = APIRouter(prefix="/audit", tags=["audit"])

_Kind = Literal["decision", "run", "budget", "schedule", "tenant", "user"]


@router.get("", response_model=AuditPage, responses=documented(501))
async def list_audit(
    _: Reader,
    client: TheClient,
    action: Annotated[
        Literal[AuditAction, _Kind] | None, Query(description="One action, or all of a kind.")
    ] = None,
    actor: Label | None = None,
    run_id: Annotated[Label | None, Query(description="A root's has its whole tree.")] = None,
    tool: Label | None = None,
    subject: Annotated[
        Label | None, Query(description="An approval, budget, schedule or tenant.")
    ] = None,
    user_id: Label | None = None,
    tenant: TenantFilter = None,
    since: Since = None,
    until: Until = None,
    cursor: Cursor = None,
    limit: PageSize = PAGE_SIZE,
) -> object:
    """List who did what, newest first. The server needs `history_url`."""
    return await client.audit.list(
        action,
        actor=actor,
        run_id=run_id,
        tool=tool,
        subject=subject,
        user_id=user_id,
        tenant=tenant,
        since=since,
        until=until,
    ).page(cursor, limit)
