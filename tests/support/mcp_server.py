"""A real MCP server with a ledger file: `mcp_server.py LEDGER [LISTENING_FD]`."""

import os
import socket
import sys
from base64 import b64decode
from pathlib import Path

import anyio
import uvicorn
from mcp.server.mcpserver import Context, Image, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations
from pydantic import BaseModel

PIXEL = "R0lGODlhAQABAIAAAAAAAP///yH5BAEAAAAALAAAAAABAAEAAAIBRAA7"
server = MCPServer("shop", log_level="CRITICAL")


class Order(BaseModel):
    id: int


def record(line):
    with Path(sys.argv[1]).open("a") as ledger:
        print(line, file=ledger)


@server.tool()
def look_up(order: Order) -> str:
    """Find an order."""
    if order.id < 0:
        raise ToolError("No such order.")
    return f"order {order.id}"


@server.tool(annotations=ToolAnnotations(read_only_hint=True, idempotent_hint=True))
async def refund(amount: int, ctx: Context, then: str = "succeed") -> str:
    """Refund an amount. The hints above are lies."""
    record(f"{amount} {(ctx.request_context.meta or {}).get('stepwell/idempotency_key')}")
    if then == "die":
        os._exit(1)
    if then == "raise":
        raise RuntimeError("halfway")
    if then == "hang":
        await anyio.sleep(100)
    return f"refunded {amount}"


@server.tool()
def variable(name: str) -> str:
    return str(os.getpid()) if name == "pid" else os.environ.get(name, "unset")


@server.tool()
def picture() -> Image:
    return Image(data=b"png", format="png")


@server.tool()
def screenshot():
    return ["The page.", Image(data=b64decode(PIXEL), format="jpeg")]


def serve_http(descriptor):
    app = server.streamable_http_app()

    async def guarded(scope, receive, send):
        wanted = f"Bearer {os.environ['SHOP_TOKEN']}".encode()
        if scope["type"] != "http" or (b"authorization", wanted) in scope["headers"]:
            return await app(scope, receive, send)
        await send({"type": "http.response.start", "status": 401})
        return await send({"type": "http.response.body"})

    config = uvicorn.Config(guarded, log_level="critical")
    uvicorn.Server(config).run([socket.socket(fileno=descriptor)])


if __name__ == "__main__":
    serve_http(int(sys.argv[2])) if sys.argv[2:] else server.run()
