"""A reply of server-sent events."""

import asyncio
import time
from collections.abc import AsyncIterator, Mapping

from sse_starlette import EventSourceResponse, ServerSentEvent
from starlette.types import Message, Receive, Scope, Send

PING_INTERVAL = 15


class EventStream(EventSourceResponse):
    """It sends its own pings. They are all an idle server does, and the library's cost more."""

    def __init__(
        self, events: AsyncIterator[ServerSentEvent], headers: Mapping[str, str] | None = None
    ) -> None:
        super().__init__(events, headers=headers, sep="\n", ping=0)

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
