"""Runs that are submitted under one name."""

from fastapi import APIRouter, Request

from stepwell.client.listings import PAGE_SIZE
from stepwell.server.access.callers import of_tenant
from stepwell.server.access.roles import Reader, Submitter
from stepwell.server.backend import TheClient
from stepwell.server.errors import documented
from stepwell.server.replies.runs import AcceptedRuns, Batch, BatchChange, BatchPage
from stepwell.server.requests import (
    BatchSubmission,
    Cursor,
    LabelInPath,
    PageSize,
    Restart,
    TenantFilter,
    Whose,
)
from stepwell.server.routes.runs.lifecycle import SUBMIT_ERRORS
from stepwell.server.routes.runs.traces import callers_trace

router = APIRouter(prefix="/batches", tags=["batches"])

_ONE = "/{name:any_text}"


@router.get("", response_model=BatchPage)
async def list_batches(
    _: Reader,
    client: TheClient,
    cursor: Cursor = None,
    limit: PageSize = PAGE_SIZE,
    tenant: TenantFilter = None,
) -> object:
    """List batches, newest first."""
    return await client.batches.list(tenant=tenant).page(cursor, limit)


@router.post(f"{_ONE}/runs", status_code=202, response_model=AcceptedRuns, responses=SUBMIT_ERRORS)
async def submit_batch(
    caller: Submitter, client: TheClient, name: LabelInPath, body: BatchSubmission, request: Request
) -> object:
    """Queue a run for each input, or none. With keys, only those that are missing are added."""
    options = body.model_dump(include={"idempotency_keys", "start_at", "headers"}) | body.options()
    with callers_trace(request), caller.submitting():
        runs = await client.submit_many(body.agent, body.inputs, batch=name, **options)
    return {"ids": [run.id for run in runs]}


@router.post(f"{_ONE}/cancel", response_model=BatchChange, responses=documented(404))
async def cancel_batch(
    caller: Submitter, client: TheClient, name: LabelInPath, tenant: Whose = None
) -> object:
    """Cancel each of its runs that has not ended. It is safe to repeat."""
    change = await client.batches.cancel(name, tenant=tenant)
    caller.did(f"cancelled {change.changed} of the runs of batch {name!r}{of_tenant(tenant)}")
    return change


@router.post(f"{_ONE}/resume", response_model=BatchChange, responses=documented(400, 404, 413, 415))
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


@router.get(_ONE, response_model=Batch, responses=documented(404))
async def get_batch(
    _: Reader, client: TheClient, name: LabelInPath, tenant: Whose = None
) -> object:
    """Read a batch's counts by status, and its cost."""
    return await client.batches.get(name, tenant=tenant)
