"""Erasing a user or a tenant. Whose it is goes in the body, and so in no log of addresses."""

from collections.abc import Awaitable
from typing import Annotated, Any

from fastapi import APIRouter, Query, Response

from stepwell.server.access.roles import Admin
from stepwell.server.backend import TheClient
from stepwell.server.errors import documented
from stepwell.server.replies.admin import Erased
from stepwell.server.requests import TenantToErase, UserToErase
from stepwell_broker.erasure.erasing import Unfinished
from stepwell_broker.erasure.reports import Erasure

router = APIRouter(prefix="/erasures", tags=["erasures"])

_Timeout = Annotated[float, Query(ge=0, le=300, description="Seconds to wait for runs to end.")]
_REPLIES: dict[int | str, dict[str, Any]] = documented(400, 413, 415, 501) | {
    202: {"model": Erased, "description": "It goes on. Ask again for its counts."}
}


@router.post("/user", response_model=Erased, responses=_REPLIES)
async def erase_user(
    caller: Admin, client: TheClient, body: UserToErase, response: Response, timeout: _Timeout = 20
) -> object:
    """Erase all that is kept of a user, after cancelling their live runs. It is safe to repeat."""
    erasing = client.erase_user(body.user_id, body.tenant, actor=caller.name, timeout=timeout)
    reply = await _outcome_of(erasing, response)
    caller.did("erased a user")
    return reply


@router.post("/tenant", response_model=Erased, responses=_REPLIES)
async def erase_tenant(
    caller: Admin,
    client: TheClient,
    body: TenantToErase,
    response: Response,
    timeout: _Timeout = 20,
) -> object:
    """Erase all that is kept of a tenant and its users. It is safe to repeat."""
    erasing = client.tenants.erase(body.name, actor=caller.name, timeout=timeout)
    reply = await _outcome_of(erasing, response)
    caller.did("erased a tenant")
    return reply


async def _outcome_of(erasing: Awaitable[Erasure], response: Response) -> object:
    try:
        return {"erasure": await erasing, "waits_for": None}
    except Unfinished as error:
        response.status_code = 202
        return {"erasure": None, "waits_for": error.waits_for}
