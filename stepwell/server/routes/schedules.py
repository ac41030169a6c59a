"""Runs that are submitted at set times."""

from fastapi import APIRouter

from stepwell.client.listings import PAGE_SIZE
from stepwell.server.access.callers import of_tenant
from stepwell.server.access.roles import Admin, Reader
from stepwell.server.backend import TheClient
from stepwell.server.errors import Refused, documented
from stepwell.server.replies.common import Deleted
from stepwell.server.replies.schedules import Schedule, SchedulePage
from stepwell.server.requests import (
    Cursor,
    LabelInPath,
    PageSize,
    SchedulePlan,
    TenantFilter,
    Whose,
)

router = APIRouter(prefix="/schedules", tags=["schedules"])

_ONE = "/{name:any_text}"


@router.get("", response_model=SchedulePage)
async def list_schedules(
    _: Reader,
    client: TheClient,
    cursor: Cursor = None,
    limit: PageSize = PAGE_SIZE,
    tenant: TenantFilter = None,
) -> object:
    """List schedules by name."""
    return await client.schedules.list(tenant=tenant).page(cursor, limit)


@router.post(f"{_ONE}/pause", response_model=Schedule, responses=documented(404))
async def pause_schedule(
    caller: Admin, client: TheClient, name: LabelInPath, tenant: Whose = None
) -> object:
    """Start no more runs until it is resumed. Those that are live go on."""
    schedule = await client.schedules.pause(name, tenant=tenant)
    caller.did(f"paused schedule {name!r}{of_tenant(tenant)}")
    return schedule


@router.post(f"{_ONE}/resume", response_model=Schedule, responses=documented(404))
async def resume_schedule(
    caller: Admin, client: TheClient, name: LabelInPath, tenant: Whose = None
) -> object:
    """Go on from its next tick. Those of the pause are not made up for."""
    schedule = await client.schedules.resume(name, tenant=tenant)
    caller.did(f"resumed schedule {name!r}{of_tenant(tenant)}")
    return schedule


@router.get(_ONE, response_model=Schedule, responses=documented(404))
async def get_schedule(
    _: Reader, client: TheClient, name: LabelInPath, tenant: Whose = None
) -> object:
    """Read a schedule, with its next times and last runs."""
    return await client.schedules.get(name, tenant=tenant)


@router.put(_ONE, response_model=Schedule, responses=documented(400, 404, 413, 415, 429))
async def set_schedule(
    caller: Admin, client: TheClient, name: LabelInPath, body: SchedulePlan, tenant: Whose = None
) -> object:
    """Create or replace a schedule. It stays paused, and with the same timing keeps its tick."""
    timing = body.model_dump(include={"cron", "every", "timezone", "overlap"})
    if tenant and body.tenant not in (None, tenant):
        raise Refused(422, "tenant: the address names one, and the body another. Give one.")
    body.tenant = tenant = body.tenant or tenant
    with caller.submitting():
        schedule = await client.schedules.set(
            name, body.agent, body.input, **timing, **body.options()
        )
    caller.did(f"set schedule {name!r}{of_tenant(tenant)}")
    return schedule


@router.delete(_ONE, response_model=Deleted, responses=documented(404))
async def delete_schedule(
    caller: Admin, client: TheClient, name: LabelInPath, tenant: Whose = None
) -> object:
    """Delete a schedule. Its live runs go on."""
    if deleted := await client.schedules.delete(name, tenant=tenant):
        caller.did(f"deleted schedule {name!r}{of_tenant(tenant)}")
    return {"deleted": deleted}
