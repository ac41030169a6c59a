"""An MCP server on loopback that says whatever a test wants, as the official SDK would not."""

import json
import secrets
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.background import InBackground


class OddMcpServer(InBackground, ThreadingHTTPServer):
    """`forgotten` is the status for an unknown session, and `down` one for every request."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/mcp"
        self.tools = [{"name": "find", "inputSchema": {"type": "object"}}]
        self.result = {"content": [{"type": "text", "text": "found"}]}
        self.forgotten, self.down, self.error = 404, None, None
        self.sessions, self.calls, self.paths = set(), [], []
        self.released = threading.Event()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server, session = self.server, self.headers["mcp-session-id"]
        asked = json.loads(self.rfile.read(int(self.headers["content-length"])))
        server.paths.append(self.path)
        if server.down:
            self._send(server.down)
        elif asked["method"] == "initialize":
            server.sessions.add(session := secrets.token_hex(8))
            about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "odd", "version": "1"}}
            self._send(200, asked, session, result=about | {"protocolVersion": "2025-06-18"})
        elif session not in server.sessions:
            status = server.forgotten if session else 400
            self._send(status, asked, error={"code": -32000, "message": "Who are you?"})
        elif "id" not in asked:
            self._send(202)
        elif asked["method"] == "tools/list":
            self._send(200, asked, result={"tools": server.tools})
        else:
            server.calls.append(arguments := asked["params"].get("arguments") or {})
            if arguments.get("hold"):
                server.released.wait(60)
            if arguments.get("restart"):
                server.sessions.clear()
                self._send(server.forgotten)
            elif server.error:
                self._send(200, asked, error={"code": -32603, "message": server.error})
            else:
                self._send(200, asked, result=server.result)

    def do_GET(self):
        self._send(405)

    do_DELETE = do_GET

    def _send(self, status, asked=None, session=None, **reply):
        body = json.dumps({"jsonrpc": "2.0", "id": asked.get("id"), **reply}) if asked else ""
        self.send_response(status)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.send_header("location", f"http://localhost:{self.server.server_port}{self.path}")
        if session:
            self.send_header("mcp-session-id", session)
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *anything):
        pass
