"""A server that takes POSTs from any number of threads. Its idle connections wait on a stack."""

import copy
import re
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache
from time import monotonic
from typing import TypeVar

import httpcore2
import httpx2

from stepwell_shared.cancellation import Cancellation
from stepwell_shared.definitions.models import ModelError
from stepwell_workers.providers.transport.connections import BROKEN, Connection
from stepwell_workers.providers.transport.routes import route_to

T = TypeVar("T")

# Below the 5 s after which uvicorn and llama.cpp hang up, so that no request races their close.
IDLE_SECONDS = 4.0

_REQUEST = b"POST %b%b HTTP/1.1\r\n%b%bcontent-length: %d\r\n\r\n%b"
_HEADER_LINE = re.compile(r"[\w-]+: [ -~]*\r\n", re.ASCII)


class Endpoint:
    """Those that are `short_lived` share each server's idle connections, and leave none behind."""

    def __init__(
        self, url: httpx2.URL, headers: Mapping[str, str], timeout: float, short_lived: bool = False
    ) -> None:
        self._host, self._timeout = url.netloc.decode(), timeout
        self._route = route_to(url)
        self._origin = f"{url.scheme}://{self._host}".encode() if self._route.is_forwarded else b""
        self._headers = self._with_the_routes(headers)
        self._idle = _idle_at(url.scheme, self._host) if short_lived else deque[Connection]()

    def with_headers(self, headers: Mapping[str, str]) -> "Endpoint":
        """Return one that sends these headers instead, over the same connections."""
        other = copy.copy(self)
        other._headers = self._with_the_routes(headers)
        return other

    def _with_the_routes(self, headers: Mapping[str, str]) -> bytes:
        to_proxy = self._route.to_proxy if self._route.is_forwarded else b""
        return _lines({"host": self._host, **headers}) + to_proxy

    def post(
        self,
        url: httpx2.URL,
        more_headers: Mapping[str, str],
        body: bytes,
        deadline: float,
        cancellation: Cancellation,
        read: Callable[[Connection], T],
    ) -> T:
        """Send `body`, and have `read` take the response. A network failure is a ModelError."""
        more = _lines(more_headers) if more_headers else b""
        request = _REQUEST % (self._origin, url.raw_path, self._headers, more, len(body), body)
        connection = self._take()
        connection.deadline, connection.sent, has_answered = deadline, False, False
        try:
            with cancellation.calling(connection.abort):
                connection.exchange(request)
                has_answered = True
                return read(connection)
        except BROKEN as error:
            raise self._failure(error, connection) from None
        finally:
            if has_answered and connection.response.leaves_it_open and not connection.aborted:
                self._keep(connection)
            else:
                connection.close()

    def _take(self) -> Connection:
        while True:
            try:
                connection = self._idle.pop()
            except IndexError:
                return Connection(self._route)
            is_recent = monotonic() - connection.idle_since < IDLE_SECONDS
            if is_recent and not connection.was_hung_up_on:
                return connection
            connection.close()

    def _keep(self, connection: Connection) -> None:
        now = connection.idle_since = monotonic()
        self._idle.append(connection)
        # What a burst left at the bottom of the stack would otherwise stay open for ever.
        with suppress(IndexError):
            while now - self._idle[0].idle_since > IDLE_SECONDS:
                self._idle.popleft().close()

    def _failure(self, error: Exception, connection: Connection) -> ModelError:
        if connection.aborted:
            return ModelError(
                "unavailable", "the call was cancelled.", retryable=False, billed=connection.sent
            )
        timed_out = isinstance(error, httpcore2.TimeoutException)
        if not connection.sent:
            through = " through the proxy" if self._route.proxy else ""
            why = "no answer in time" if timed_out else error
            return ModelError(
                "unavailable", f"could not reach {self._host}{through}: {why}", billed=False
            )
        if timed_out:
            return ModelError("timeout", f"no complete reply within {self._timeout:g} s.")
        return ModelError("unavailable", f"the connection to {self._host} broke: {error}")


@cache
def _idle_at(scheme: str, host: str) -> deque[Connection]:
    return deque()


def _lines(headers: Mapping[str, str]) -> bytes:
    """Settings and keys were checked as they were read, but a cloud's token may hold anything."""
    lines = {name: f"{name}: {value}\r\n" for name, value in headers.items()}
    for name, line in lines.items():
        if not _HEADER_LINE.fullmatch(line):
            problem = f"the header {name!r} has a line break, or a character that is not ASCII."
            raise ModelError("unavailable", problem, billed=False)
    return "".join(lines.values()).encode()
