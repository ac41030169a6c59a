"""Waiting for a run, and following its events."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Annotated, Any

from fastapi import APIRouter, Header, Query, Request, Response
from sse_starlette import EventSourceResponse, ServerSentEvent
from starlette.types import Message, Receive, Scope, Send

from stepwell.client.awaiting import AsyncRun
from stepwell.server import replies
from stepwell.server.backend import TheBackend, TheClient
from stepwell.server.errors import documented
from stepwell.server.tokens import Reader
from stepwell_shared.errors import StepwellError
from stepwell_shared.records.outcomes import FINAL_STATUSES

LONGEST_WAIT = 300
PING_INTERVAL = 15
LAST_EVENT = 2**53 - 1

router = APIRouter(prefix="/runs", tags=["runs"])


@router.get("/{id}/wait", response_model=replies.Waited, responses=documented(404))
async def wait_for_run(
    _: Reader,
    backend: TheBackend,
    request: Request,
    id: str,
    timeout: Annotated[float, Query(ge=0, le=LONGEST_WAIT, description="Seconds.")] = 30,
) -> object:
    """Answer as soon as the run has ended, or after `timeout` with a null `outcome`."""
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
    return {"id": id, "status": status, "outcome": outcome}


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
    _: Reader,
    client: TheClient,
    id: str,
    after: Annotated[int, Query(ge=0, le=LAST_EVENT)] = 0,
    last_event_id: Annotated[int | None, Header(alias="Last-Event-ID", ge=0, le=LAST_EVENT)] = None,
) -> Response:
    """Follow a run to its end, as server-sent events: those after `Last-Event-ID`, else `after`.

    An event's `id` is its number, `event` its type, and `data` JSON of `number`, `type`, `data`
    and `at`.
    """
    run = client.run(id)
    after = after if last_event_id is None else last_event_id
    if await run.status() in FINAL_STATUSES and await anext(run.events(after), None) is None:
        # This is how an EventSource is told not to connect again.
        return Response(status_code=204)
    return _EventStream(_as_sent(run, after), sep="\n", ping=0)


class _EventStream(EventSourceResponse):
    """It sends its own pings. They are all an idle server does, and the library's cost more."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def ping() -> None:
            while True:
                # On a beat that all streams share, so that the process wakes once for many.
                await asyncio.sleep(PING_INTERVAL - time.monotonic() % (PING_INTERVAL / 15))
                await send({"type": "http.response.body", "body": b": ping\n\n", "more_body": True})

        async def send_and_stop_pings(message: Message) -> None:
            if message["type"] == "http.response.body" and not message.get("more_body"):
                pings.cancel()
            await send(message)

        pings = asyncio.create_task(ping())
        try:
            await super().__call__(scope, receive, send_and_stop_pings)
        finally:
            pings.cancel()


async def _hang_up(request: Request) -> None:
    while (await request.receive())["type"] != "http.disconnect":
        pass


async def _as_sent(run: AsyncRun[Any], after: int) -> AsyncIterator[ServerSentEvent]:
    # The status has gone out. The reader learns of the trouble when it connects again.
    with suppress(StepwellError):
        async for event in run.events(after):
            data = replies.Event.model_validate(event, from_attributes=True).model_dump_json()
            yield ServerSentEvent(data, event=event.type, id=str(event.number), sep="\n")
