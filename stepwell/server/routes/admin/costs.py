"""What finished runs have cost."""

from typing import Annotated

from fastapi import APIRouter, Query

from stepwell.server.access.roles import Reader
from stepwell.server.backend import TheClient
from stepwell.server.errors import documented
from stepwell.server.replies.admin import CostReport
from stepwell.server.requests import (
    AgentName,
    Label,
    Since,
    TagFilter,
    TenantFilter,
    Until,
    tags_in,
)
from stepwell_shared.records.costs import GROUPS, MOST_GROUPS, TAG

router = APIRouter(prefix="/costs", tags=["costs"])

_Groups = Annotated[
    list[Label] | None,
    Query(max_length=MOST_GROUPS, description=f"{', '.join(GROUPS)} or {TAG}NAME. Repeatable."),
]


@router.get("", response_model=CostReport, responses=documented(413, 501))
async def report_costs(
    _: Reader,
    client: TheClient,
    by: _Groups = None,
    since: Since = None,
    until: Until = None,
    tenant: TenantFilter = None,
    agent: AgentName | None = None,
    user_id: Label | None = None,
    batch: Label | None = None,
    model: Label | None = None,
    tool: Label | None = None,
    tag: TagFilter = None,
) -> object:
    """Add up what the runs of finished trees spent, by when each ended. It needs `history_url`."""
    rows = await client.costs.report(
        by or (),
        since=since,
        until=until,
        tenant=tenant,
        agent=agent,
        user_id=user_id,
        batch=batch,
        model=model,
        tool=tool,
        tags=tags_in(tag),
    )
    return {"items": rows}
