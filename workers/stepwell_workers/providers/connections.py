"""HTTP connections whose every wait ends at the call's deadline, or at once on a cancel.

A library's timeout bounds one read, so a server that drips could hold a call for ever. Here each
connection is its own network backend, and gives each read only the time that is left.

One pool shared by hundreds of threads is rescanned at every request. So each connection is a pool
of one, and idle ones wait on a stack.
"""

import copy
import socket
import ssl
import threading
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from time import monotonic
from typing import Any
from urllib.request import getproxies, proxy_bypass

import httpcore2
import httpx2

from stepwell_shared.cancellation import Cancellation
from stepwell_shared.definitions.models import ModelError
from stepwell_shared.errors import invalid_config

CONNECT_SECONDS = 10.0
# Below the 5 s after which uvicorn and llama.cpp hang up, so that no request races their close.
IDLE_SECONDS = 4.0
# What a stream gets, after its last event, to end cleanly and so keep its connection.
LINGER_SECONDS = 0.25
_WRITE_BYTES = 64 * 1024
# Every call that waits for a model holds a buffer of this size.
_READ_BYTES = 8 * 1024

BROKEN = (
    httpcore2.NetworkError,
    httpcore2.ProtocolError,
    httpcore2.ProxyError,
    httpcore2.TimeoutException,
)


class Connection(httpcore2.NetworkBackend, httpcore2.NetworkStream):
    """One socket, reopened when needed, that serves one call at a time."""

    def __init__(self, tls: ssl.SSLContext | None, proxy: httpcore2.Proxy | None) -> None:
        self.pool = httpcore2.ConnectionPool(
            ssl_context=tls,
            proxy=proxy,
            max_connections=1,
            keepalive_expiry=IDLE_SECONDS,
            network_backend=self,
        )
        self.deadline = 0.0
        self.idle_since = 0.0
        self.sent = False
        self.aborted = False
        self._stream: httpcore2.NetworkStream | None = None
        self._unsent: list[bytes] = []
        # Keeps an abort from shutting a descriptor that was closed and given to someone else.
        self._closing = threading.Lock()

    def abort(self) -> None:
        """Hang up from another thread, which wakes the one that is reading."""
        with self._closing, suppress(OSError):
            self.aborted = True
            if self._stream is not None:
                # Not the TLS socket's own method, which would pull its state from under the reader.
                socket.socket.shutdown(self._stream.get_extra_info("socket"), socket.SHUT_RDWR)

    def linger(self) -> None:
        self.deadline = min(self.deadline, monotonic() + LINGER_SECONDS)

    def _seconds_left(self) -> float:
        left = self.deadline - monotonic()
        if left <= 0 or self.aborted:
            raise httpcore2.ReadTimeout
        return left

    def connect_tcp(
        self,
        host: str,
        port: int,
        timeout: float | None = None,
        local_address: str | None = None,
        socket_options: Iterable[Any] | None = None,
    ) -> httpcore2.NetworkStream:
        seconds = min(CONNECT_SECONDS, self._seconds_left())
        self._unsent.clear()
        self._stream = httpcore2.SyncBackend().connect_tcp(host, port, seconds)
        return self

    def start_tls(
        self,
        ssl_context: ssl.SSLContext,
        server_hostname: str | None = None,
        timeout: float | None = None,
    ) -> httpcore2.NetworkStream:
        assert self._stream is not None
        self.sent = False  # At most a proxy has heard from us.
        seconds = min(CONNECT_SECONDS, self._seconds_left())
        self._stream = self._stream.start_tls(ssl_context, server_hostname, seconds)
        return self

    def write(self, buffer: bytes, timeout: float | None = None) -> None:
        # Held until the first read, so that headers and body leave together and wake a server once.
        self._unsent.append(buffer)

    def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        assert self._stream is not None
        if self._unsent:
            self._send(self._stream)
        return self._stream.read(min(max_bytes, _READ_BYTES), self._seconds_left())

    def _send(self, stream: httpcore2.NetworkStream) -> None:
        request = b"".join(self._unsent)
        self._unsent.clear()
        # A server may refuse a request, and hang up, before it has read it all.
        with suppress(httpcore2.WriteError):
            for start in range(0, len(request), _WRITE_BYTES):
                stream.write(request[start : start + _WRITE_BYTES], self._seconds_left())
                self.sent = True

    def close(self) -> None:
        with self._closing:
            if self._stream is not None:
                self._stream.close()

    def get_extra_info(self, info: str) -> Any:
        assert self._stream is not None
        return self._stream.get_extra_info(info)


class Endpoint:
    """One server that takes POSTs, from any number of threads.

    Endpoints that are `short_lived` share each server's idle connections, and so leave none behind.
    """

    def __init__(
        self, url: httpx2.URL, headers: Mapping[str, str], timeout: float, short_lived: bool = False
    ) -> None:
        self._host = url.netloc.decode()
        self._headers = self._encoded(headers)
        self._timeout = timeout
        self._tls = _tls() if url.scheme == "https" else None
        self._proxy = _proxy_for(url)
        self._idle = _idle_at(url.scheme, self._host) if short_lived else deque[Connection]()

    def with_headers(self, headers: Mapping[str, str]) -> "Endpoint":
        """Return one that sends these headers instead, over the same connections."""
        other = copy.copy(self)
        other._headers = self._encoded(headers)
        return other

    def _encoded(self, headers: Mapping[str, str]) -> list[tuple[bytes, bytes]]:
        named = {"host": self._host, **headers}
        return [(name.encode(), value.encode()) for name, value in named.items()]

    @contextmanager
    def post(
        self,
        url: httpx2.URL,
        more_headers: Mapping[str, str],
        body: bytes,
        deadline: float,
        cancellation: Cancellation,
    ) -> Iterator[tuple[httpcore2.Response, Connection]]:
        """Send `body`. A network failure, in the block too, leaves it as a ModelError."""
        try:
            connection = self._idle.pop()
        except IndexError:
            connection = Connection(self._tls, self._proxy)
        connection.deadline = deadline
        connection.sent = False
        headers = [*self._headers, (b"content-length", b"%d" % len(body))]
        headers += [(name.encode(), value.encode()) for name, value in more_headers.items()]
        request = httpcore2.Request(b"POST", _core_url(url), headers=headers, content=body)
        try:
            with cancellation.calling(connection.abort):
                response = connection.pool.handle_request(request)
                try:
                    yield response, connection
                finally:
                    response.close()
        except BROKEN as error:
            raise self._failure(error, connection) from None
        finally:
            self._release(connection)

    def _failure(self, error: Exception, connection: Connection) -> ModelError:
        if connection.aborted:
            return ModelError(
                "unavailable", "the call was cancelled.", retryable=False, billed=connection.sent
            )
        timed_out = isinstance(error, httpcore2.TimeoutException)
        if not connection.sent:
            through = " through the proxy" if self._proxy else ""
            why = "no answer in time" if timed_out else error
            return ModelError(
                "unavailable", f"could not reach {self._host}{through}: {why}", billed=False
            )
        if timed_out:
            return ModelError("timeout", f"no complete reply within {self._timeout:g} s.")
        return ModelError("unavailable", f"the connection to {self._host} broke: {error}")

    def _release(self, connection: Connection) -> None:
        now = connection.idle_since = monotonic()
        if connection.aborted:
            connection.pool.close()
        else:
            self._idle.append(connection)
        # What a burst left at the bottom of the stack would otherwise stay open for ever.
        with suppress(IndexError):
            while now - self._idle[0].idle_since > IDLE_SECONDS:
                self._idle.popleft().pool.close()


@cache
def _idle_at(scheme: str, host: str) -> deque[Connection]:
    return deque()


@cache
def _tls() -> ssl.SSLContext:
    try:
        return httpx2.create_ssl_context()
    except OSError as error:
        raise invalid_config("SSL_CERT_FILE", f"{error}. Name a file of certificates.") from None


def _core_url(url: httpx2.URL) -> httpcore2.URL:
    return httpcore2.URL(
        scheme=url.raw_scheme, host=url.raw_host, port=url.port, target=url.raw_path
    )


def _proxy_for(url: httpx2.URL) -> httpcore2.Proxy | None:
    proxies = getproxies()
    scheme = url.scheme if url.scheme in proxies else "all"
    if scheme not in proxies or proxy_bypass(url.netloc.decode()):
        return None
    address = proxies[scheme]
    with suppress(ValueError, httpx2.InvalidURL):
        proxy = httpx2.Proxy(address if "://" in address else f"http://{address}")
        if proxy.url.scheme in ("http", "https"):
            return httpcore2.Proxy(_core_url(proxy.url), auth=proxy.raw_auth)
    raise invalid_config(
        f"{scheme.upper()}_PROXY",
        f"give an http:// or https:// URL, or add {url.host} to NO_PROXY.",
    )
