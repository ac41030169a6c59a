"""Runs that are submitted under one name."""

from fastapi import APIRouter, Request

from stepwell.client.listings import PAGE_SIZE
from stepwell.server import replies
from stepwell.server.access.callers import of_tenant
from stepwell.server.backend import TheClient
from stepwell.server.errors import documented
from stepwell.server.requests import (
    BatchSubmission,
    Cursor,
    LabelInPath,
    PageSize,
    Restart,
    TenantFilter,
    Whose,
)
from stepwell.server.routes.runs import SUBMIT_ERRORS, callers_trace
from stepwell.server.tokens import Reader, Submitter

router = APIRouter(prefix="/batches", tags=["batches"])

_ONE = "/{name:any_text}"


@router.get("", response_model=replies.BatchPage)
async def list_batches(
    _: Reader,
    client: TheClient,
    cursor: Cursor = None,
    limit: PageSize = PAGE_SIZE,
    tenant: TenantFilter = None,
) -> object:
    """List batches, newest first."""
    return await client.batches.list(tenant=tenant).page(cursor, limit)


@router.post(
    f"{_ONE}/runs", status_code=202, response_model=replies.AcceptedRuns, responses=SUBMIT_ERRORS
)
async def submit_batch(
    caller: Submitter, client: TheClient, name: LabelInPath, body: BatchSubmission, request: Request
) -> object:
    """Queue a run for each input, or none. With keys, only those that are missing are added."""
    options = body.model_dump(include={"idempotency_keys", "start_at", "headers"}) | body.options()
    with callers_trace(request), caller.submitting():
        runs = await client.submit_many(body.agent, body.inputs, batch=name, **options)
    return {"ids": [run.id for run in runs]}


@router.post(f"{_ONE}/cancel", response_model=replies.BatchChange, responses=documented(404))
async def cancel_batch(
    caller: Submitter, client: TheClient, name: LabelInPath, tenant: Whose = None
) -> object:
    """Cancel each of its runs that has not ended. It is safe to repeat."""
    change = await client.batches.cancel(name, tenant=tenant)
    caller.did(f"cancelled {change.changed} of the runs of batch {name!r}{of_tenant(tenant)}")
    return change


@router.post(
    f"{_ONE}/resume", response_model=replies.BatchChange, responses=documented(400, 404, 413, 415)
)
async def resume_batch(
    caller: Submitter,
    client: TheClient,
    name: LabelInPath,
    request: Request,
    body: Restart | None = None,
    tenant: Whose = None,
) -> object:
    """Resume each run that failed, or was blocked, cancelled or in doubt, if it can be."""
    with callers_trace(request), caller.submitting():
        change = await client.batches.resume(name, tenant=tenant, **(body or Restart()).options())
    caller.did(f"resumed {change.changed} of the runs of batch {name!r}{of_tenant(tenant)}")
    return change


@router.get(_ONE, response_model=replies.Batch, responses=documented(404))
async def get_batch(
    _: Reader, client: TheClient, name: LabelInPath, tenant: Whose = None
) -> object:
    """Read a batch's counts by status, and its cost."""
    return await client.batches.get(name, tenant=tenant)
