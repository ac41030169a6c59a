"""Waiting for a run, and following its events."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Annotated, Any

from fastapi import APIRouter, Header, Query, Request, Response
from sse_starlette import ServerSentEvent

from stepwell.client.awaiting.run import AsyncRun
from stepwell.server.access.roles import ReaderOrUser
from stepwell.server.access.views import View
from stepwell.server.backend import TheBackend, TheClient, TheStore
from stepwell.server.errors import documented
from stepwell.server.event_stream import EventStream
from stepwell.server.replies import end_users as own
from stepwell.server.replies.runs import Event, Waited
from stepwell_shared.errors import StepwellError
from stepwell_shared.records.outcomes import FINAL_STATUSES

LONGEST_WAIT = 300
LAST_EVENT = 2**53 - 1

router = APIRouter(prefix="/runs", tags=["runs"])


@router.get(
    "/{id}/wait",
    response_model=own.either(Waited, own.OwnWaited),
    responses=documented(404),
)
async def wait_for_run(
    caller: ReaderOrUser,
    backend: TheBackend,
    request: Request,
    id: str,
    timeout: Annotated[float, Query(ge=0, le=LONGEST_WAIT, description="Seconds.")] = 30,
) -> object:
    """Answer as soon as the run has ended, or after `timeout` with a null `outcome`."""
    await caller.check_run(backend.patient_store, id)
    run = backend.client.run(id)
    # A blocked read would take seconds to notice that there is no such run.
    if await run.status() not in FINAL_STATUSES:
        ends: list[asyncio.Future[Any]] = [
            asyncio.ensure_future(one)
            for one in (run.result(), _hang_up(request), backend.stopping.wait())
        ]
        try:
            await asyncio.wait(ends, timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for end in ends:
                end.cancel()
            await asyncio.gather(*ends, return_exceptions=True)
    status = await run.status()
    outcome = await run.result() if status in FINAL_STATUSES else None
    return caller.view.waited(id, status, outcome)


@router.get(
    "/{id}/events",
    response_class=Response,
    responses={
        200: {"description": "The events.", "content": {"text/event-stream": {}}},
        204: {"description": "The run has ended, and has no later event."},
        **documented(404),
    },
)
async def follow_run(
    caller: ReaderOrUser,
    client: TheClient,
    store: TheStore,
    id: str,
    after: Annotated[int, Query(ge=0, le=LAST_EVENT)] = 0,
    last_event_id: Annotated[int | None, Header(alias="Last-Event-ID", ge=0, le=LAST_EVENT)] = None,
) -> Response:
    """Follow a run to its end, as server-sent events: those after `Last-Event-ID`, else `after`.

    An event's `id` is its number, `event` its type, and `data` JSON of `number`, `type`, `data`
    and `at`.
    """
    await caller.check_run(store, id)
    run = client.run(id)
    after = after if last_event_id is None else last_event_id
    if await run.status() in FINAL_STATUSES and await anext(run.events(after), None) is None:
        # This is how an EventSource is told not to connect again.
        return Response(status_code=204)
    return EventStream(_as_sent(run, after, caller.view))


async def _hang_up(request: Request) -> None:
    while (await request.receive())["type"] != "http.disconnect":
        pass


async def _as_sent(run: AsyncRun[Any], after: int, view: View) -> AsyncIterator[ServerSentEvent]:
    # The status has gone out. The reader learns of the trouble when it connects again.
    with suppress(StepwellError):
        async for whole in run.events(after):
            if (event := view.event(whole)) is None:
                continue
            data = Event.model_validate(event, from_attributes=True).model_dump_json()
            yield ServerSentEvent(data, event=event.type, id=str(event.number), sep="\n")
