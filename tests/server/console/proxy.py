"""The network between a browser and the server. A test can slow it, cut it or lose its replies."""

import re
import threading
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from tests.support.background import InBackground
from tests.support.waiting import PATIENCE, wait_for

WATCHER = Path(__file__).with_name("watcher.js").read_bytes()
NOT_PASSED_ON = {"connection", "content-length", "transfer-encoding", "if-none-match"}


class Fault:
    """It meets the requests whose "METHOD /path?query" matches `pattern`."""

    def __init__(self, kind, pattern):
        self.kind, self.pattern = kind, pattern
        self.met, self.over = threading.Event(), threading.Event()

    def wait_until_met(self):
        wait_for(self.met.is_set, f"a request like {self.pattern}")


class Proxy(InBackground, ThreadingHTTPServer):
    """Each has a port of its own, and so an origin with nothing stored."""

    daemon_threads, request_queue_size = True, 64

    def __init__(self, api, prefix="/", tls=None):
        super().__init__(("127.0.0.1", 0), Forwarder)
        self.upstream, self.prefix = (api.base_url.host, api.base_url.port), prefix
        self.url = f"http{'s' if tls else ''}://127.0.0.1:{self.server_port}{prefix}"
        self.faults, self.changes, self.troubles = [], [], []
        self.watcher = WATCHER
        if tls:
            self.socket = tls.wrap_socket(
                self.socket, server_side=True, do_handshake_on_connect=False
            )

    def holding(self, pattern):
        """Requests wait on their way to the server."""
        return self._with(Fault("hold", pattern))

    def cutting(self, pattern):
        """Connections drop, and the server hears nothing."""
        return self._with(Fault("cut", pattern))

    def losing_replies(self, pattern):
        """The server acts, and the browser gets a gateway's timeout."""
        return self._with(Fault("lose reply", pattern))

    @contextmanager
    def _with(self, fault):
        self.faults = [*self.faults, fault]
        try:
            yield fault
        finally:
            self.faults = [other for other in self.faults if other is not fault]
            fault.over.set()


class Forwarder(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def handle(self):
        # A browser hangs up whenever it leaves a page.
        with suppress(OSError):
            super().handle()

    def forward(self):
        proxy = self.server
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if not self.path.startswith(proxy.prefix):
            proxy.troubles.append(f"{self.path} is outside the prefix")
            return self.answer(404)
        path = f"/{self.path.removeprefix(proxy.prefix)}"
        if path == "/watcher.js":
            return self.answer(200, proxy.watcher, [("Content-Type", "text/javascript")])
        if path == "/trouble":
            proxy.troubles.append(body.decode())
            return self.answer(200)
        line = f"{self.command} {path}"
        if self.command != "GET":
            proxy.changes.append(line)
        self.faults = {one.kind: one for one in proxy.faults if re.match(one.pattern, line)}
        if self.meets("cut"):
            self.close_connection = True
            return None
        self.meets("hold")
        with closing(HTTPConnection(*proxy.upstream, timeout=PATIENCE)) as upstream:
            upstream.request(self.command, path, body or None, dict(passed_on(self.headers)))
            return self.reply_with(upstream.getresponse(), path)

    do_GET = do_POST = do_PUT = do_DELETE = do_OPTIONS = forward

    def meets(self, kind):
        if fault := self.faults.get(kind):
            fault.met.set()
            if kind == "hold":
                fault.over.wait(PATIENCE)
        return fault

    def reply_with(self, reply, path):
        if self.meets("lose reply"):
            return self.answer(504)
        if "event-stream" not in reply.headers.get("Content-Type", ""):
            body = reply.read()
            if path == "/":
                body = body.replace(b"<title>", b'<script src="watcher.js"></script><title>')
            return self.answer(reply.status, body, passed_on(reply.headers))
        self.begin(reply.status, [*passed_on(reply.headers), ("Connection", "close")])
        while piece := reply.read1():
            self.wfile.write(piece)
        return None

    def answer(self, status, body=b"", headers=()):
        self.begin(status, [*headers, ("Content-Length", len(body))])
        self.wfile.write(body)

    def begin(self, status, headers):
        self.send_response_only(status)
        for name, value in headers:
            self.send_header(name, value)
        self.end_headers()


def passed_on(headers):
    return [(name, value) for name, value in headers.items() if name.lower() not in NOT_PASSED_ON]
