"""An OpenAI-compatible model on loopback that follows the workload and counts its calls.

It shares the cores with what is measured, so it is a bare asyncio protocol, not a web framework.
"""

import asyncio
import re
import socket
import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, cast

import httpx2
from msgspec import json

from benchmarks.processes import Process, started

CONTENT_LENGTH = re.compile(rb"\r\ncontent-length: *(\d+)", re.IGNORECASE)
RESPONSE = b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n%b"
BACKLOG = 4096


def complete(request: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """Return a conversation's prompt and the model's next turn in it."""
    messages = request["messages"]
    prompt = next(message["content"] for message in messages if message["role"] == "user")
    start, addend, times = re.findall(r"\d+", prompt)
    results = [message["content"] for message in messages if message["role"] == "tool"]
    total = results[-1].strip() if results else start
    message: dict[str, Any] = {"role": "assistant", "content": total}
    if len(results) < int(times):
        function = {
            "name": request["tools"][0]["function"]["name"],
            "arguments": f'{{"a": {total}, "b": {addend}}}',
        }
        call = {"id": f"call_{start}_{len(results)}", "type": "function", "function": function}
        message |= {"content": None, "tool_calls": [call]}
    finish_reason = "tool_calls" if "tool_calls" in message else "stop"
    return prompt, {
        "id": f"chatcmpl-{start}-{len(results)}",
        "object": "chat.completion",
        "created": 1,
        "model": request["model"],
        "choices": [{"index": 0, "message": message, "finish_reason": finish_reason}],
        "usage": {"prompt_tokens": 60, "completion_tokens": 20, "total_tokens": 80},
    }


@dataclass
class Counters:
    latest: float = 0
    delay: float = 0
    calls: Counter[str] = field(default_factory=Counter)


class Connection(asyncio.Protocol):
    def __init__(self, counters: Counters) -> None:
        self._counters = counters
        self._unread = b""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        self._unread += data
        head, ended, body = self._unread.partition(b"\r\n\r\n")
        length = CONTENT_LENGTH.search(head)
        if ended and len(body) >= (int(length[1]) if length else 0):
            self._unread = b""
            self._answer(head.split(b" ", 2)[1], body)

    def _answer(self, path: bytes, body: bytes) -> None:
        counters = self._counters
        if path == b"/calls":
            self._send(counters.calls)
        elif path == b"/count":
            self._send(counters.calls.total())
        elif path == b"/latest":
            self._send(counters.latest)
        elif path == b"/reset":
            counters.delay, counters.calls = json.decode(body), Counter()
            self._send(None)
        else:
            prompt, reply = complete(json.decode(body))
            counters.calls[prompt] += 1
            counters.latest = time.time()
            if counters.delay:
                asyncio.get_running_loop().call_later(counters.delay, self._send, reply)
            else:
                self._send(reply)

    def _send(self, value: object) -> None:
        body = json.encode(value)
        self._transport.write(RESPONSE % (len(body), body))


@dataclass(frozen=True)
class StandIn:
    process: Process
    control: httpx2.Client

    @property
    def base_url(self) -> str:
        return str(self.control.base_url.join("/v1"))

    def reset(self, delay: float = 0) -> None:
        """Forget the calls so far, and take `delay` seconds over each one from now on."""
        self.control.post("/reset", json=delay)

    def latest(self) -> float:
        """Return the time of the latest call."""
        return float(self.control.get("/latest").json())

    def count(self) -> int:
        return int(self.control.get("/count").json())

    def calls(self) -> dict[str, int]:
        """Return how many calls each prompt has had."""
        return dict(self.control.get("/calls").json())


@contextmanager
def stand_in() -> Iterator[StandIn]:
    with socket.create_server(("127.0.0.1", 0), backlog=BACKLOG) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        command = [sys.executable, "-m", "benchmarks.stand_in"]
        with (
            started("the stand-in model", command, stdin=listener) as process,
            httpx2.Client(base_url=url, trust_env=False, timeout=60) as control,
        ):
            yield StandIn(process, control)


async def serve(listener: socket.socket) -> None:
    counters = Counters()
    loop = asyncio.get_running_loop()
    server = await loop.create_server(lambda: Connection(counters), sock=listener, backlog=BACKLOG)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(serve(socket.socket(fileno=sys.stdin.fileno())))
