"""The comments that keep a quiet stream open."""

import asyncio

from stepwell.server import event_stream
from tests.support.waiting import PATIENCE


def test_a_quiet_stream_is_pinged_until_its_end_and_no_longer(monkeypatch):
    monkeypatch.setattr(event_stream, "PING_INTERVAL", 0.001)
    bodies = []

    async def serve():
        pinged = asyncio.Event()

        async def late_event():
            await pinged.wait()
            yield b"data: 1\n\n"

        async def send(message):
            bodies.append(message.get("body"))
            if bodies.count(b": ping\n\n") == 2:
                pinged.set()
            # Long enough for a ping to fall due while the last part is sent.
            await asyncio.sleep(0.01)

        scope = {"type": "http", "method": "GET"}
        await event_stream.EventStream(late_event())(scope, asyncio.Event().wait, send)

    asyncio.run(asyncio.wait_for(serve(), PATIENCE))
    assert (bodies[:3], bodies[-1]) == ([None, b": ping\n\n", b": ping\n\n"], b"")
    assert b"data: 1\n\n" in bodies
