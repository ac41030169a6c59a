"""Reading a server's responses from a connection, one after another."""

from collections.abc import Callable, Iterator

import httpcore2
import httptools

# In a row: a head, or what lies between two pieces of a body.
MOST_FRAMING_BYTES = 100 * 1024


class Response:
    """The latest on a connection. `headers` are by their names in lower case."""

    def __init__(self, read: Callable[[], bytes]) -> None:
        self._read = read
        self._parser = httptools.HttpResponseParser(self)
        # As other clients allow. They are a danger only to one that passes a message on.
        self._parser.set_dangerous_leniencies(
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
        while not self.status:
            self._read_more()

    def body(self) -> Iterator[bytes]:
        while self._pieces or not self._is_complete:
            if self._pieces:
                pieces, self._pieces = self._pieces, []
                yield b"".join(pieces)
            else:
                self._read_more()

    def _read_more(self) -> None:
        # Only now, since what came before the fault may be all that is wanted.
        if self._fault:
            raise httpcore2.RemoteProtocolError(self._fault)
        if not (received := self._read()):
            self._end_of_file()
            return
        self._framing_bytes += len(received)
        try:
            self._parser.feed_data(received)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            self._fault, self.leaves_it_open = f"its answer is not HTTP ({error}).", False
        if self._framing_bytes > MOST_FRAMING_BYTES:
            self._fault = f"its headers are over {MOST_FRAMING_BYTES:,} bytes."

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
            self.headers[name.lower()] = value.rstrip()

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
