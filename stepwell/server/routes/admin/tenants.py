"""Tenants' entries, and how their runs stand."""

from fastapi import APIRouter

from stepwell.client.listings import PAGE_SIZE
from stepwell.server.access.roles import Admin, Reader
from stepwell.server.backend import TheClient
from stepwell.server.errors import documented
from stepwell.server.replies.admin import Tenant, TenantPage
from stepwell.server.replies.common import Deleted
from stepwell.server.requests import Cursor, LabelInPath, PageSize, TenantTerms

router = APIRouter(prefix="/tenants", tags=["tenants"])

_ONE = "/{name:any_text}"


@router.get("", response_model=TenantPage)
async def list_tenants(
    _: Reader, client: TheClient, cursor: Cursor = None, limit: PageSize = PAGE_SIZE
) -> object:
    """List the tenants that have an entry or a kept run, by name."""
    return await client.tenants.list().page(cursor, limit)


@router.get(_ONE, response_model=Tenant, responses=documented(404))
async def get_tenant(_: Reader, client: TheClient, name: LabelInPath) -> object:
    """Read a tenant's entry, and how its runs stand."""
    return await client.tenants.get(name)


@router.put(_ONE, response_model=Tenant, responses=documented(400, 404, 413, 415))
async def set_tenant(
    caller: Admin, client: TheClient, name: LabelInPath, body: TenantTerms
) -> object:
    """Create a tenant's entry, or replace all of it. It holds for its live runs too."""
    tenant = await client.tenants.set(name, **body.model_dump())
    caller.did(f"set tenant {name!r} to {body.model_dump()}")
    return tenant


@router.delete(_ONE, response_model=Deleted, responses=documented(404))
async def delete_tenant(caller: Admin, client: TheClient, name: LabelInPath) -> object:
    """Delete a tenant's entry. Its runs, sessions and schedules stay."""
    if deleted := await client.tenants.delete(name):
        caller.did(f"deleted the entry of tenant {name!r}")
    return {"deleted": deleted}
