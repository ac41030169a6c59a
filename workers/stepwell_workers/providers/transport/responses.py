"""Reading a server's responses from a connection, one after another."""

import re
from collections.abc import Callable, Iterator

import httpcore2
import httptools

# In a row: a head, or what lies between two pieces of a body.
MOST_FRAMING_BYTES = 100 * 1024
_TOO_LONG = f"its headers are over {MOST_FRAMING_BYTES:,} bytes."

_LENGTH = re.compile(rb"^content-length:(.*)\n", re.IGNORECASE | re.MULTILINE)
_END_OF_HEAD = re.compile(rb"\n\r?\n")


class Response:
    """The latest on a connection. `headers` are by their names in lower case."""

    def __init__(self, read: Callable[[], bytes]) -> None:
        self._read = read
        self._start_afresh()

    def close(self) -> None:
        """Let go of the parser and the connection, which both refer back to this."""
        vars(self).pop("_parser", None)
        self._read = lambda: b""

    def _start_afresh(self) -> None:
        self._parser = httptools.HttpResponseParser(self)
        # As other clients allow. They are a danger only to one that passes a message on.
        self._parser.set_dangerous_leniencies(
            lenient_headers=True,
            lenient_version=True,
            lenient_keep_alive=True,
            lenient_chunked_length=True,
            lenient_optional_cr_before_lf=True,
            lenient_spaces_after_chunk_size=True,
        )
        self._forget()

    def _forget(self) -> None:
        self.status = 0
        self.headers: dict[bytes, bytes] = {}
        self.leaves_it_open = False
        self._pieces: list[bytes] = []
        self._framing_bytes = 0
        self._is_complete = False
        self._fault = ""

    def read_head(self) -> None:
        """Begin the next response, and read until its status and headers are known."""
        self._forget()
        start = b""
        while not self.status:
            start += self._read_more()
            if self._fault and not self.status:
                self._read_with_one_length(start)

    def _read_with_one_length(self, start: bytes) -> None:
        """A gateway may repeat the length of the body, which the parser can't be told to allow."""
        if not (first := _LENGTH.search(start + b"\n")):
            return
        while not (end := _END_OF_HEAD.search(start, first.start())):
            if len(start) > MOST_FRAMING_BYTES:
                raise httpcore2.RemoteProtocolError(_TOO_LONG)
            if not (more := self._read()):
                return
            start += more
        head, rest = start[: end.start() + 1], start[end.start() + 1 :]
        lengths = [one.strip() for one in b",".join(_LENGTH.findall(head)).split(b",")]
        if len(lengths) > 1 and len(set(lengths)) == 1:
            self._start_afresh()
            self._parse(b"%bcontent-length: %b\r\n%b" % (_LENGTH.sub(b"", head), lengths[0], rest))

    def body(self) -> Iterator[bytes]:
        while self._pieces or not self._is_complete:
            if self._pieces:
                pieces, self._pieces = self._pieces, []
                yield b"".join(pieces)
            else:
                self._read_more()

    def _read_more(self) -> bytes:
        # Only now, since what came before the fault may be all that is wanted.
        if self._fault:
            raise httpcore2.RemoteProtocolError(self._fault)
        if received := self._read():
            self._parse(received)
        else:
            self._end_of_file()
        return received

    def _parse(self, received: bytes) -> None:
        self._framing_bytes += len(received)
        try:
            self._parser.feed_data(received)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            self._fault, self.leaves_it_open = f"its answer is not HTTP ({error}).", False
        if self._framing_bytes > MOST_FRAMING_BYTES:
            self._fault = _TOO_LONG

    def _end_of_file(self) -> None:
        if not self.status:
            self._fault = "it hung up without an answer."
        elif b"content-length" in self.headers or b"transfer-encoding" in self.headers:
            self._fault = "it hung up in the middle of its answer."
        else:
            self._is_complete = True

    # What the parser calls. Whatever follows a complete response answers no request.

    def on_message_begin(self) -> None:
        self.leaves_it_open = False

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self.status:
            self.headers[name.lower()] = value.strip()

    def on_headers_complete(self) -> None:
        if self.status:
            return
        if (status := self._parser.get_status_code()) >= 200:
            self.status = status
        else:
            # An interim response, such as 103 Early Hints.
            self.headers.clear()

    def on_body(self, piece: bytes) -> None:
        if self.status and not self._is_complete:
            self._pieces.append(piece)
            self._framing_bytes = 0

    def on_message_complete(self) -> None:
        if self.status and not self._is_complete:
            self._is_complete, self.leaves_it_open = True, self._parser.should_keep_alive()
