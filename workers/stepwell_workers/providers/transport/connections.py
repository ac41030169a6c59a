"""A connection whose every wait ends at the call's deadline, or at once on a cancel.

A library's timeout bounds one read, so a server that drips could hold a call for ever. Here each
read is given only the time that is left.
"""

import select
import socket
import threading
from contextlib import closing, suppress
from time import monotonic

import httpcore2

from stepwell_workers.providers.transport.responses import Response
from stepwell_workers.providers.transport.routes import Hop, Route

CONNECT_SECONDS = 10.0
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


class _TlsInTls:
    """A socket's methods for a tunnel through an https:// proxy, which no socket can read."""

    def __init__(self, stream: httpcore2.NetworkStream) -> None:
        self._stream, self._timeout = stream, 0.0

    def settimeout(self, seconds: float) -> None:
        self._timeout = seconds

    def sendall(self, data: bytes) -> None:
        self._stream.write(data, self._timeout)

    def recv(self, most: int) -> bytes:
        return self._stream.read(most, self._timeout)


class Connection:
    """One socket, opened by its first request, that serves one call at a time."""

    def __init__(self, route: Route) -> None:
        self._route = route
        self.deadline = self.idle_since = 0.0
        # Whether the server itself may have heard any of the latest request.
        self.sent = False
        self.aborted = False
        self.response = Response(self._read)
        self._stream: httpcore2.NetworkStream | None = None
        # What is read and written: the stream's own socket, which spares a layer, if that will do.
        self._socket: socket.socket | _TlsInTls
        self._readable = select.poll()
        # Keeps an abort from shutting a descriptor that was closed and given to someone else.
        self._closing = threading.Lock()

    @property
    def was_hung_up_on(self) -> bool:
        """Between requests a server has nothing else to say."""
        return bool(self._readable.poll(0))

    def exchange(self, request: bytes) -> None:
        """Send a request, and read the head of `response`."""
        if self._stream is None:
            self._open()
        self._write(request)
        self.response.read_head()

    def abort(self) -> None:
        """Hang up from another thread, which wakes the one that is reading."""
        with self._closing, suppress(OSError):
            self.aborted = True
            if self._stream is not None:
                # Not the TLS socket's own method, which would pull its state from under the reader.
                socket.socket.shutdown(self._stream.get_extra_info("socket"), socket.SHUT_RDWR)

    def linger(self) -> None:
        self.deadline = min(self.deadline, monotonic() + LINGER_SECONDS)

    def close(self) -> None:
        self.response.close()
        with self._closing:
            if self._stream is not None:
                self._stream.close()

    def _open(self) -> None:
        server, proxy, _ = self._route
        first = proxy or server
        seconds = min(CONNECT_SECONDS, self._seconds_left())
        self._stream = httpcore2.SyncBackend().connect_tcp(first.host, first.port, seconds)
        self._start_tls(first)
        if proxy and server.tls:
            self._open_a_tunnel()
            self._start_tls(server)
            if proxy.tls:
                self._socket = _TlsInTls(self._stream)
        self._readable.register(self._stream.get_extra_info("socket"), select.POLLIN)

    def _start_tls(self, hop: Hop) -> None:
        assert self._stream is not None
        if hop.tls:
            seconds = min(CONNECT_SECONDS, self._seconds_left())
            self._stream = self._stream.start_tls(hop.tls, hop.host, seconds)
        self._socket = self._stream.get_extra_info("socket")

    def _open_a_tunnel(self) -> None:
        (host, port, _), _, to_proxy = self._route
        place = (f"[{host}]:{port}" if ":" in host else f"{host}:{port}").encode()
        self._write(b"CONNECT %b HTTP/1.1\r\nhost: %b\r\n%b\r\n" % (place, place, to_proxy))
        self.sent = False
        with closing(Response(self._read)) as answer:
            answer.read_head()
        if answer.status >= 300:
            raise httpcore2.ProxyError(f"the proxy answered with status {answer.status}.")

    def _seconds_left(self) -> float:
        left = self.deadline - monotonic()
        if left <= 0 or self.aborted:
            raise httpcore2.ReadTimeout
        return left

    def _write(self, request: bytes) -> None:
        try:
            for start in range(0, len(request), _WRITE_BYTES):
                self._socket.settimeout(self._seconds_left())
                self._socket.sendall(request[start : start + _WRITE_BYTES])
                self.sent = True
        except TimeoutError:
            raise httpcore2.WriteTimeout from None
        except (OSError, httpcore2.WriteError):
            # A server may refuse a request, and hang up, before it has read it all.
            pass

    def _read(self) -> bytes:
        try:
            self._socket.settimeout(self._seconds_left())
            return self._socket.recv(_READ_BYTES)
        except TimeoutError:
            raise httpcore2.ReadTimeout from None
        except OSError as error:
            raise httpcore2.ReadError(error) from None
