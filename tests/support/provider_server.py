"""A scriptable model provider on loopback, which speaks all three APIs.

    with ProviderServer() as server:
        server.script("m1", Failure(429), Reply(calls=[("add", {"a": 1})]), Reply("done"))
        server.script("m2", lambda request: Reply(f"turn {request.turn}"))
        ...  # base_url = server.url
        assert len(server.requests("m1")) == 3

A script belongs to a model id, so that tests can share a server. Its last step repeats.
"""

import json
import select
import socket
import threading
import time
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.background import InBackground
from tests.support.provider_formats import FORMATS, Reply

__all__ = ["APIS", "Failure", "ProviderServer", "Raw", "Reply", "Request"]

APIS = tuple(FORMATS)
_PATHS = {"completions": "openai-chat", "responses": "openai-responses", "messages": "anthropic"}
_LONGEST_WAIT = 120


@dataclass
class Failure:
    status: int
    message: str = "scripted failure"
    headers: dict[str, str] = field(default_factory=dict)


@dataclass
class Raw:
    """Bytes as given. Among a body's chunks, a number or an Event is waited for.

    With `status=None` the chunks are the whole reply, headers too, and the server then hangs up.
    """

    body: bytes | Iterable
    status: int | None = 200
    content_type: str = "application/json"
    headers: dict[str, str] = field(default_factory=dict)


@dataclass
class Request:
    api: str
    path: str
    headers: dict[str, str]
    json: dict
    port: int
    body: bytes = b""
    at: float = field(default_factory=time.monotonic)
    # Set if the client hangs up before the reply is complete.
    closed: threading.Event = field(default_factory=threading.Event)

    @property
    def model(self):
        """Vertex AI has it in the path."""
        return self.json.get("model") or self.path.rpartition("/")[2].partition(":")[0]

    @property
    def messages(self):
        return self.json.get("messages") or self.json["input"]

    @property
    def results(self):
        """The tool results in the conversation, in order."""
        found = []
        for message in self.messages:
            if message.get("role") == "tool" or message.get("type") == "function_call_output":
                found.append(message.get("content") or message["output"])
            elif isinstance(message.get("content"), list):
                found += [b["content"] for b in message["content"] if b["type"] == "tool_result"]
        return found

    @property
    def turn(self):
        """How many times the model has spoken in this conversation."""
        spoke = [
            message.get("role") == "assistant" or message.get("type") == "function_call"
            for message in self.messages
        ]
        return sum(now and not before for before, now in zip([False, *spoke], spoke, strict=False))


class ProviderServer(InBackground, ThreadingHTTPServer):
    request_queue_size = 2048

    def __init__(self, tls=None, default=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}/v1"
        self.peak = Counter()  # The most requests in progress at once, by model.
        self.active = Counter()
        self.stopping = False
        self._scripts = {}
        self._default = default
        self._requests = []
        self._changed = threading.Condition()

    def __exit__(self, *exception):
        self.stopping = True
        super().__exit__(*exception)

    def script(self, model, *steps):
        """Answer `model` with these: each a Reply, Failure, Raw or a function of the Request."""
        with self._changed:
            self._scripts[model] = list(steps)
            self._requests = [seen for seen in self._requests if seen.model != model]
            self.peak[model] = 0

    def requests(self, model):
        """The requests for `model` since it was last scripted."""
        with self._changed:
            return [seen for seen in self._requests if seen.model == model]

    def wait_for(self, model, count=1, timeout=30):
        with self._changed:
            arrived = self._changed.wait_for(lambda: len(self.requests(model)) >= count, timeout)
            assert arrived, f"{model} got {len(self.requests(model))} requests, not {count}"
            return self.requests(model)

    def wait_until_idle(self, model, timeout=30):
        with self._changed:
            assert self._changed.wait_for(lambda: not self.active[model], timeout)

    def begin(self, request):
        model = request.model
        with self._changed:
            self._requests.append(request)
            self.active[model] += 1
            self.peak[model] = max(self.peak[model], self.active[model])
            self._changed.notify_all()
            steps = self._scripts.get(model) or [
                self._default or Failure(404, f"no script for {model}")
            ]
            return steps.pop(0) if len(steps) > 1 else steps[0]

    def end(self, request):
        with self._changed:
            self.active[request.model] -= 1
            self._changed.notify_all()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        with suppress(OSError):
            super().handle()

    def do_POST(self):
        body, path = (
            self.rfile.read(int(self.headers["content-length"])),
            self.path.partition("?")[0],
        )
        request = Request(
            "anthropic" if path.endswith("Predict") else _PATHS[path.rpartition("/")[2]],
            self.path,
            {name.lower(): value for name, value in self.headers.items()},
            json.loads(body),
            self.client_address[1],
            body,
        )
        step = self.server.begin(request)
        try:
            try:
                last = self._send(_as_raw(step(request) if callable(step) else step, request))
            finally:
                # Before the last bytes, on which the client may at once send its next request.
                self.server.end(request)
            self.wfile.write(last)
        except OSError:
            request.closed.set()
            self.close_connection = True

    def _send(self, raw):
        head = f"HTTP/1.1 {raw.status} Scripted\r\ncontent-type: {raw.content_type}\r\n"
        head += "".join(f"{name}: {value}\r\n" for name, value in raw.headers.items())
        if raw.status is None:
            self.close_connection = True
            unsent, frame = b"", lambda chunk: chunk
        elif isinstance(raw.body, bytes):
            return f"{head}content-length: {len(raw.body)}\r\n\r\n".encode() + raw.body
        else:
            unsent = f"{head}transfer-encoding: chunked\r\n\r\n".encode()
            frame = lambda chunk: b"%x\r\n%b\r\n" % (len(chunk), chunk)  # noqa: E731
        for chunk in raw.body:
            if not isinstance(chunk, bytes):
                self._wait(chunk)
            elif chunk:
                self.wfile.write(unsent + frame(chunk))
                unsent = b""
        return unsent + frame(b"")

    def _wait(self, until):
        is_event = isinstance(until, threading.Event)
        deadline = time.monotonic() + (_LONGEST_WAIT if is_event else until)
        poller = select.poll()
        poller.register(self.connection, select.POLLIN)
        while (left := deadline - time.monotonic()) > 0 and not (is_event and until.is_set()):
            readable = poller.poll(1000 * min(left, 0.02 if is_event else 0.5))
            hung_up = readable and not socket.socket.recv(self.connection, 1)
            if hung_up or self.server.stopping:
                raise ConnectionError


def _as_raw(step, request):
    match step:
        case Failure(status, message, headers):
            body = {"type": "error", "error": {"type": "scripted", "message": message}}
            return Raw(json.dumps(body).encode(), status, headers=headers)
        case Reply() if request.json.get("stream"):
            chunks = FORMATS[request.api].events(step)
            return Raw([step.wait, *chunks], content_type="text/event-stream")
        case Reply():
            body = json.dumps(FORMATS[request.api].body(step)).encode()
            waits = [step.wait, *step.waits] if step.wait or step.waits else ()
            return Raw([*waits, body] if waits else body)
    return step
