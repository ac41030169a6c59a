"""One worker's connection to one MCP server, opened when needed and again after it is lost.

The SDK's client must be entered and left by one task. So each connection has a task that only
holds it open, on a loop of its own that outlives any call.
"""

import asyncio
import atexit
import os
import threading
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterator, Sequence
from concurrent.futures import Future
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit

import httpx2
from mcp import Client, MCPError, StdioServerParameters, stdio_client, types
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError

from stepwell_shared.errors import StepwellError, ToolError, invalid_config
from stepwell_shared.settings import find_project
from stepwell_shared.values import MAX_VALUE_BYTES, to_json
from stepwell_workers.mcp.dialects import listable
from stepwell_workers.mcp.outages import ServerDown
from stepwell_workers.mcp.results import readable
from stepwell_workers.mcp.url_secrets import UrlSecrets

T = TypeVar("T")

_MAX_PAGES = 100
_CLOSE_SECONDS = 10
_SHORTEST_SECRET = 8
_REMEMBER_AN_OUTAGE = 1.0
# Not 404, which a proxy also gives while nothing is behind it.
_WRONG_URL_OR_KEY = (401, 403, 405)
_LOST = (ConnectionClosedError, SessionNotFoundError)


class _Connection:
    def __init__(self) -> None:
        self.client: asyncio.Future[Client] = asyncio.get_running_loop().create_future()
        self.closing = asyncio.Event()
        # A stale one takes no new request. Those under way, which may be writes, are let finish.
        self.is_stale = False
        self.users = 0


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
        self._in_url = UrlSecrets(url) if url else None
        self._connect_timeout = connect_timeout
        self._secrets = {name: self._read(name) for name in ([api_key_env] if api_key_env else env)}
        self._connection: _Connection | None = None
        self._last_status = 0
        self._last_outage = (0.0, "")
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
        """List the tools. ServerDown says that a failure may pass by itself."""
        # Or each of its tools would wait for a silent server in turn.
        if time.monotonic() < self._last_outage[0]:
            raise ServerDown("UNAVAILABLE", self._last_outage[1])
        try:
            return self._submit(self._list()).result()
        except Exception as error:
            problem = f"{self.label}: could not list its tools ({self._why_not(error)}). "
            problem += f"Check its {'url and key' if self._url else 'command'}."
            is_missing = isinstance(_cause(error), FileNotFoundError | PermissionError)
            if self._last_status in _WRONG_URL_OR_KEY if self._url else is_missing:
                raise StepwellError("UNAVAILABLE", problem) from None
            self._last_outage = (time.monotonic() + _REMEMBER_AN_OUTAGE, problem)
            raise ServerDown("UNAVAILABLE", problem) from None

    async def tools_now(self) -> dict[str, types.Tool]:
        """List the tools from any loop, on the way to a call."""
        try:
            return await asyncio.wrap_future(self._submit(self._list()))
        except Exception as error:
            raise self._not_taken(error) from None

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
        if isinstance(error := _cause(error), TimeoutError):
            return f"no answer within {self._connect_timeout:g} s"
        said = str(error) or type(error).__name__
        return self.scrubbed(self._in_url.without_address(said) if self._in_url else said)[:300]

    def scrubbed(self, text: str) -> str:
        for name, secret in self._secrets.items():
            if len(secret.strip()) >= _SHORTEST_SECRET:
                for form in (secret.strip(), to_json(secret.strip())[1:-1]):
                    text = text.replace(form, f"[{name}]")
        return self._in_url.without_tokens(text) if self._in_url else text

    def _not_taken(self, error: BaseException) -> ToolError:
        return ToolError(f"{self.label} did not take the call: {self._why_not(error)}")

    def _why_not(self, error: BaseException) -> str:
        # The SDK's error leaves out the status, without which a bad key looks like a bad server.
        status = f"HTTP {self._last_status}: " if self._last_status >= 400 else ""
        return f"{status}{self.explain(error)}"

    async def _note_request(self, request: httpx2.Request) -> None:
        if request.method == "POST":
            self._last_status = 0

    async def _note_status(self, response: httpx2.Response) -> None:
        if response.request.method == "POST":
            self._last_status = response.status_code

    def _submit(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        return asyncio.run_coroutine_threadsafe(work, self._loop)

    async def _list(self) -> dict[str, types.Tool]:
        async def every_page(client: Client) -> dict[str, types.Tool]:
            found: dict[str, types.Tool] = {}
            cursor = None
            async with asyncio.timeout(self._connect_timeout):
                for _ in range(_MAX_PAGES):
                    page = await client.list_tools(cursor=cursor)
                    found |= {tool.name: tool for tool in page.tools}
                    if not (cursor := page.next_cursor):
                        break
            return found

        async with self._after(every_page) as (_, found):
            return found

    async def _call(
        self, name: str, arguments: dict[str, Any], meta: Any, is_read: bool
    ) -> types.CallToolResult:
        async def send(client: Client) -> types.CallToolResult:
            return await client.call_tool(name, arguments, meta=meta)

        # A connection may have died while idle. A read finds that out by trying; a write can't be
        # tried twice, so a harmless request goes first.
        may_have_written = False
        try:
            if is_read:
                async with self._after(send) as (_, result):
                    return result
            async with self._after(Client.list_tools) as (client, _):
                may_have_written = True
                return await send(client)
        except Exception as error:
            if may_have_written:
                raise
            raise self._not_taken(error) from None

    @asynccontextmanager
    async def _after(
        self, harmless: Callable[[Client], Awaitable[T]]
    ) -> AsyncIterator[tuple[Client, T]]:
        """Make a request, once more if its connection was stale, and keep the one that worked."""
        for is_last in (False, True):
            with self._using() as connection:
                client = await asyncio.shield(connection.client)
                try:
                    answer = await harmless(client)
                except Exception as error:
                    is_stale = isinstance(error, _LOST) or (
                        isinstance(error, MCPError)
                        and not await _answers(client, self._connect_timeout)
                    )
                    connection.is_stale |= is_stale
                    if is_last or not is_stale:
                        raise
                else:
                    yield client, answer
                    return

    @contextmanager
    def _using(self) -> Iterator[_Connection]:
        connection = self._connection
        if connection is None or connection.is_stale:
            connection = self._connection = _Connection()
            holder = asyncio.create_task(self._hold(connection))
            self._holders[holder] = connection
            holder.add_done_callback(self._holders.pop)
        connection.users += 1
        try:
            yield connection
        finally:
            connection.users -= 1
            if connection.is_stale and not connection.users:
                connection.closing.set()

    async def _hold(self, connection: _Connection) -> None:
        try:
            async with asyncio.timeout(self._connect_timeout) as connecting, self._open() as client:
                connecting.reschedule(None)
                connection.client.set_result(client)
                await connection.closing.wait()
        except Exception as error:
            if not connection.client.done():
                connection.client.set_exception(error)
                # Or asyncio logs it, when the call that wanted it has given up.
                connection.client.exception()
        finally:
            connection.is_stale = True

    @asynccontextmanager
    async def _open(self) -> AsyncIterator[Client]:
        # Results are not checked against the server's schema: a write whose result is odd is done.
        options: dict[str, Any] = {"cache": None, "validate_tool_results": False}
        options["middleware"] = [_mend]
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
            http.event_hooks = {"request": [self._note_request], "response": [self._note_status]}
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
            connection.closing.set()
        await asyncio.gather(*self._holders)


async def _answers(client: Client, seconds: float) -> bool:
    """Servers refuse a session that they have forgotten in many ways, but refuse all of it."""
    try:
        async with asyncio.timeout(seconds):
            await client.list_tools()
    except Exception:
        return False
    return True


async def _mend(message: Any, call_next: Any) -> Any:
    result = await call_next(message)
    if message.method == "tools/call":
        return readable(result)
    if message.method != "tools/list" or not isinstance(tools := result.get("tools"), list):
        return result
    named = [one for one in tools if isinstance(one, dict) and isinstance(one.get("name"), str)]
    return result | {"tools": list(map(listable, named))}


def _cause(error: BaseException) -> BaseException:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error
