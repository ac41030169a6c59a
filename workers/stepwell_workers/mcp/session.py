"""One worker's connection to one MCP server, opened when needed and again after it is lost.

The SDK's client must be entered and left by one task. So each connection has a task that only
holds it open, on a loop of its own that outlives any call.
"""

import asyncio
import atexit
import os
import threading
from collections.abc import AsyncIterator, Coroutine, Sequence
from concurrent.futures import Future
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit

import httpx2
from mcp import Client, StdioServerParameters, stdio_client, types
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError

from stepwell_shared.errors import StepwellError, ToolError, invalid_config
from stepwell_shared.settings import find_project
from stepwell_shared.values import MAX_VALUE_BYTES

T = TypeVar("T")

_MAX_PAGES = 100
_CLOSE_SECONDS = 10
_SHORTEST_SECRET = 8
_LOST = (ConnectionClosedError, SessionNotFoundError)


class _Connection:
    def __init__(self) -> None:
        self.client: asyncio.Future[Client] = asyncio.get_running_loop().create_future()
        self.lost = asyncio.Event()


class Session:
    def __init__(
        self,
        command: Sequence[str],
        env: Sequence[str],
        url: str | None,
        api_key_env: str | None,
        connect_timeout: float,
    ) -> None:
        self.label = f"MCP server {urlsplit(url).netloc if url else Path(command[0]).name!r}"
        self._command = command
        self._url = url
        self._connect_timeout = connect_timeout
        self._secrets = {name: self._read(name) for name in ([api_key_env] if api_key_env else env)}
        self._connection: _Connection | None = None
        self._last_refusal = ""
        self._holders: dict[asyncio.Task[None], _Connection] = {}
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, name="mcp", daemon=True).start()
        atexit.register(self.close)

    def _read(self, variable: str) -> str:
        if not os.environ.get(variable):
            raise invalid_config(
                self.label, f"{variable} is not set. Export it where the worker runs."
            )
        return os.environ[variable]

    def tools(self) -> dict[str, types.Tool]:
        try:
            return self._submit(self._list()).result()
        except Exception as error:
            raise StepwellError(
                "UNAVAILABLE",
                f"{self.label}: could not list its tools ({self._why_not(error)}). "
                f"Check its {'url and key' if self._url else 'command'}.",
            ) from None

    async def call(
        self, name: str, arguments: dict[str, Any], idempotency_key: str, *, is_read: bool
    ) -> types.CallToolResult:
        """Call a tool from any loop. ToolError says that the call surely changed nothing."""
        meta: Any = {"stepwell/idempotency_key": idempotency_key} if idempotency_key else None
        return await asyncio.wrap_future(self._submit(self._call(name, arguments, meta, is_read)))

    def close(self) -> None:
        with suppress(TimeoutError):
            self._submit(self._close()).result(_CLOSE_SECONDS)

    def explain(self, error: BaseException) -> str:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, TimeoutError):
            return f"no answer within {self._connect_timeout:g} s"
        return self.scrubbed(str(error) or type(error).__name__)[:300]

    def scrubbed(self, text: str) -> str:
        for name, secret in self._secrets.items():
            if len(secret.strip()) >= _SHORTEST_SECRET:
                text = text.replace(secret.strip(), f"[{name}]")
        return text

    def _why_not(self, error: BaseException) -> str:
        return f"{self._last_refusal}{self.explain(error)}"

    async def _note_refusal(self, response: httpx2.Response) -> None:
        # The SDK's error leaves out the status, without which a bad key looks like a bad server.
        if response.request.method == "POST":
            is_refusal = response.status_code in (401, 403)
            self._last_refusal = f"HTTP {response.status_code}: " if is_refusal else ""

    def _submit(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        return asyncio.run_coroutine_threadsafe(work, self._loop)

    async def _list(self) -> dict[str, types.Tool]:
        found: dict[str, types.Tool] = {}
        cursor = None
        async with self._using() as client, asyncio.timeout(self._connect_timeout):
            for _ in range(_MAX_PAGES):
                page = await client.list_tools(cursor=cursor)
                found |= {tool.name: tool for tool in page.tools}
                if not (cursor := page.next_cursor):
                    break
        return found

    async def _call(
        self, name: str, arguments: dict[str, Any], meta: Any, is_read: bool
    ) -> types.CallToolResult:
        # A connection may have died while idle. A read finds that out by trying; a write can't be
        # tried twice, so a harmless request goes first.
        async def first_request() -> types.CallToolResult | None:
            async with self._using() as client:
                if is_read:
                    return await client.call_tool(name, arguments, meta=meta)
                await client.list_tools()
                return None

        try:
            try:
                result = await first_request()
            except _LOST:
                result = await first_request()
        except Exception as error:
            raise ToolError(f"{self.label} did not take the call: {self._why_not(error)}") from None
        if result is not None:
            return result
        async with self._using() as client:
            return await client.call_tool(name, arguments, meta=meta)

    @asynccontextmanager
    async def _using(self) -> AsyncIterator[Client]:
        connection = self._connection
        if connection is None or connection.lost.is_set():
            connection = self._connection = _Connection()
            holder = asyncio.create_task(self._hold(connection))
            self._holders[holder] = connection
            holder.add_done_callback(self._holders.pop)
        try:
            yield await asyncio.shield(connection.client)
        except _LOST as error:
            # Over HTTP one broken request says nothing of the others, which may be writes.
            if not self._url or isinstance(error, SessionNotFoundError):
                connection.lost.set()
            raise

    async def _hold(self, connection: _Connection) -> None:
        try:
            async with asyncio.timeout(self._connect_timeout) as connecting, self._open() as client:
                connecting.reschedule(None)
                connection.client.set_result(client)
                await connection.lost.wait()
        except Exception as error:
            if not connection.client.done():
                connection.client.set_exception(error)
        finally:
            connection.lost.set()

    @asynccontextmanager
    async def _open(self) -> AsyncIterator[Client]:
        # Results are not checked against the server's schema: a write whose result is odd is done.
        options: dict[str, Any] = {"cache": None, "validate_tool_results": False}
        if self._url is None:
            program, *words = self._command
            started = StdioServerParameters(
                command=program, args=words, env=self._secrets, cwd=find_project()
            )
            # Celery replaces sys.stderr with a logger that no child process can write to.
            with open(2, "w", closefd=False) as stderr:
                async with Client(stdio_client(started, stderr), **options) as client:
                    yield client
            return
        headers = [("authorization", f"Bearer {key.strip()}") for key in self._secrets.values()]
        # A call's own timeout bounds it, and the pool must not be what makes a write late.
        timeout = httpx2.Timeout(None, connect=self._connect_timeout)
        limits = httpx2.Limits(max_connections=None, max_keepalive_connections=20)
        async with httpx2.AsyncClient(headers=headers, timeout=timeout, limits=limits) as http:
            http.event_hooks["response"].append(self._note_refusal)
            transport = streamable_http_client(
                self._url,
                http_client=http,
                max_sse_event_size=MAX_VALUE_BYTES,
                keep_open_on_network_error=True,
            )
            async with Client(transport, **options) as client:
                yield client

    async def _close(self) -> None:
        for connection in self._holders.values():
            connection.lost.set()
        await asyncio.gather(*self._holders)
