"""Submitting, reading, cancelling, resuming and forking runs."""

import asyncio
import hashlib
from typing import Annotated

from fastapi import APIRouter, Path, Query, Request, Response

from stepwell.client.filters import MAX_TEXT
from stepwell.client.listings import PAGE_SIZE
from stepwell.server.access.callers import EndUser
from stepwell.server.access.roles import Reader, ReaderOrUser, Submitter, SubmitterOrUser
from stepwell.server.backend import TheBackend, TheClient, TheStore
from stepwell.server.errors import documented
from stepwell.server.replies import end_users as own
from stepwell.server.replies.runs import Accepted, Cancelled, Run, RunPage
from stepwell.server.requests import (
    AgentName,
    Cursor,
    Fork,
    IdempotencyKey,
    Label,
    PageSize,
    Restart,
    Since,
    Steering,
    Submission,
    TagFilter,
    TenantFilter,
    Until,
    tags_in,
)
from stepwell.server.routes.runs.traces import callers_trace
from stepwell_broker.redis.store import Store
from stepwell_broker.runs.lists.short_ids import find_runs
from stepwell_broker.submit import restarts, steering
from stepwell_broker.waits.approvals import listing_number, read_approvals
from stepwell_shared.errors import Code
from stepwell_shared.records.outcomes import Status

router = APIRouter(prefix="/runs", tags=["runs"])
short_ids = APIRouter(prefix="/short-ids", tags=["runs"])

SUBMIT_ERRORS = documented(400, 404, 409, 413, 415, 429)

_Words = Annotated[
    str | None,
    Query(
        min_length=1,
        max_length=MAX_TEXT,
        description="Words of a finished run's input or output. It needs `history_url`.",
    ),
]


@router.post("", status_code=202, response_model=Accepted, responses=SUBMIT_ERRORS)
async def submit_run(
    caller: SubmitterOrUser,
    client: TheClient,
    body: Submission,
    request: Request,
    response: Response,
    idempotency_key: IdempotencyKey = None,
) -> object:
    """Queue a run. The same `Idempotency-Key`, for one agent, user and tenant, gives one run."""
    more = body.model_dump(include={"start_at", "if_busy", "files", "headers", "batch"})
    options = caller.submit_options(body.agent, body.options() | more)
    key = caller.own_key(idempotency_key)
    with callers_trace(request), caller.submitting():
        run = await client.submit(body.agent, body.input, idempotency_key=key, **options)
    response.headers["Location"] = f"/v1/runs/{run.id}"
    return run


@router.get("", response_model=own.either(RunPage, own.OwnRunPage), responses=documented(501))
async def list_runs(
    caller: ReaderOrUser,
    client: TheClient,
    agent: AgentName | None = None,
    status: Status | None = None,
    user_id: Label | None = None,
    batch: Label | None = None,
    cursor: Cursor = None,
    limit: PageSize = PAGE_SIZE,
    tenant: TenantFilter = None,
    session_id: Label | None = None,
    tag: TagFilter = None,
    error_code: Code | None = None,
    since: Since = None,
    until: Until = None,
    text: _Words = None,
) -> object:
    """List runs, children included, newest first. `since` and `until` bound their creation."""
    # Even an empty page has a cursor, which tells whether anything matched.
    caller.check_choices(batch=batch, tag=tag, error_code=error_code, text=text)
    if agent:
        caller.check_agent(agent)
    found = client.runs.list(
        agent,
        status,
        user_id=caller.whose(user_id),
        batch=batch,
        tenant=tenant,
        session_id=session_id,
        tags=tags_in(tag),
        error_code=error_code,
        since=since,
        until=until,
        text=text,
    )
    page = await found.page(cursor, limit)
    return {"items": [*map(caller.view.summary, caller.runs_in(page))], "next": page.next}


@short_ids.get("/{id}", response_model=RunPage, responses=documented(404))
def find_runs_by_short_id(
    caller: Reader, backend: TheBackend, id: Annotated[str, Path(pattern="^run_[0-9a-f]{4,20}$")]
) -> object:
    """List up to 20 runs whose id starts like this. It looks through the ids of all runs."""
    return {"items": find_runs(backend.store, id, caller.tenant), "next": None}


@router.get("/{id}", response_model=own.either(Run, own.OwnRun), responses=documented(404))
async def get_run(
    caller: ReaderOrUser,
    backend: TheBackend,
    id: str,
    children: Annotated[bool, Query(description="False leaves out the children's reports.")] = True,
) -> object:
    """Read a run in full: its messages, steps, decisions, children and outcome."""
    await caller.check_run(backend.patient_store, id)
    if isinstance(caller, EndUser):
        report = await backend.client.run(id).inspect(children=False)
        view = await asyncio.to_thread(caller.view_of, backend.catalogue, report.agent)
        return view.report(report)
    report = await backend.client.run(id).inspect(children=children)
    # Thousands of steps would hold up the loop.
    run = await asyncio.to_thread(Run.model_validate, report, from_attributes=True)
    await asyncio.to_thread(mark_refusals, backend.store, run)
    return run


@router.post(
    "/{id}/steer",
    status_code=202,
    response_model=Accepted,
    responses=documented(400, 404, 409, 413, 415),
)
async def steer_run(
    caller: SubmitterOrUser,
    client: TheClient,
    store: TheStore,
    id: str,
    body: Steering,
    idempotency_key: IdempotencyKey = None,
) -> object:
    """Add a user's message before the run's next model call. On an ended run, 409.

    The same text with the same `Idempotency-Key` is added once.
    """
    await caller.check_run(store, id)
    asked = repr((caller.name, idempotency_key, body.text)).encode()
    message_id = hashlib.sha256(asked).hexdigest()[:16] if idempotency_key else ""
    await asyncio.to_thread(steering.steer, store, client.run(id).id, body.text, message_id)
    return {"id": id}


@router.post("/{id}/cancel", response_model=Cancelled, responses=documented(404))
async def cancel_run(
    caller: SubmitterOrUser, client: TheClient, store: TheStore, id: str
) -> object:
    """Have the run and its children end. A write that has started is finished first."""
    await caller.check_run(store, id)
    if cancelled := await client.run(id).cancel():
        caller.did(f"cancelled {id}")
    return {"cancelled": cancelled}


@router.post("/{id}/resume", status_code=202, response_model=Accepted, responses=SUBMIT_ERRORS)
async def resume_run(
    caller: Submitter,
    client: TheClient,
    id: str,
    request: Request,
    response: Response,
    body: Restart | None = None,
) -> object:
    """Go on, as a new run, from where this one ended. Resuming twice gives the same new run."""
    with callers_trace(request), caller.submitting():
        run = await client.run(id).resume(**(body or Restart()).options())
    caller.did(f"resumed {id} as {run.id}")
    response.headers["Location"] = f"/v1/runs/{run.id}"
    return run


@router.post("/{id}/fork", status_code=202, response_model=Accepted, responses=SUBMIT_ERRORS)
async def fork_run(
    caller: Submitter,
    client: TheClient,
    store: TheStore,
    id: str,
    body: Fork,
    request: Request,
    response: Response,
    idempotency_key: IdempotencyKey = None,
) -> object:
    """Start a new run from the history before a step. Each of its writes needs approval.

    The same `Idempotency-Key`, for one run and step, gives the same fork.
    """
    asked = (client.run(id).id, body.at, body.options(), idempotency_key)
    with callers_trace(request), caller.submitting():
        run = client.run(await asyncio.to_thread(restarts.fork_run, store, *asked))
    caller.did(f"forked {id} as {run.id}")
    response.headers["Location"] = f"/v1/runs/{run.id}"
    return run


def mark_refusals(store: Store, run: Run) -> None:
    """Only a call's next listing tells a refusal from a doubt, or from a need for more votes."""
    decided = {
        f"{one.approval_id.rpartition('_')[0]}_{listing_number(one.approval_id) + 1}": one
        for one in run.decisions
    }
    listings = {*run.pending_approvals, *(one.approval_id for one in run.decisions)}
    if followers := list(listings & decided.keys()):
        for listing, _ in read_approvals(store, followers):
            decision = decided[listing.id]
            is_a_new_doubt = listing.kind == "doubt" and decision.action != "result"
            decision.is_refused = listing.error is not None and not is_a_new_doubt
    for child in run.children:
        mark_refusals(store, child)
