"""A reply's bytes, read within a size limit as JSON or as server-sent events."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import TypeVar

import httpx2
import msgspec

from stepwell_shared.definitions.models import ModelError

T = TypeVar("T")

MAX_REPLY_BYTES = 16 * 1024 * 1024
# A stream wraps each token in an event of its own, so it may be this much longer for each.
STREAM_BYTES_PER_TOKEN = 512

# Escaped backslashes and whole pairs are matched only so that they are stepped over.
_SURROGATE = re.compile(
    r"\\\\|\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|(\\ud[89a-f][0-9a-f]{2})", re.IGNORECASE
)
_ANY_REQUEST = httpx2.Request("POST", "/")


class Body:
    """`headers` are by their names in lower case."""

    def __init__(self, headers: Mapping[bytes, bytes], raw: Iterator[bytes]) -> None:
        self.headers, self._raw = headers, raw

    @property
    def is_stream(self) -> bool:
        return b"event-stream" in self.headers.get(b"content-type", b"").lower()

    def read(self, limit: int = MAX_REPLY_BYTES) -> str:
        return b"".join(self._chunks(limit)).decode("utf-8-sig", "replace")

    def events(self, max_output_tokens: int) -> Iterator[str]:
        """Yield the data of each event."""
        response = httpx2.Response(
            200,
            headers={"content-type": "text/event-stream"},
            content=self._chunks(MAX_REPLY_BYTES + STREAM_BYTES_PER_TOKEN * max_output_tokens),
            request=_ANY_REQUEST,
            default_encoding="utf-8-sig",
        )
        try:
            for event in httpx2.EventSource(response, max_event_size=MAX_REPLY_BYTES):
                if event.data:
                    yield event.data
        except httpx2.SSEError:
            raise _too_large(MAX_REPLY_BYTES) from None

    def _chunks(self, limit: int) -> Iterator[bytes]:
        chunks = _within(limit, self._raw)
        if encoding := self.headers.get(b"content-encoding"):
            return _within(limit, _decompressed(chunks, encoding))
        return chunks


def _within(limit: int, chunks: Iterable[bytes]) -> Iterator[bytes]:
    size = 0
    for chunk in chunks:
        size += len(chunk)
        if size > limit:
            raise _too_large(limit)
        yield chunk


def _decompressed(chunks: Iterator[bytes], encoding: bytes) -> Iterator[bytes]:
    try:
        headers = {b"content-encoding": encoding}
        yield from httpx2.Response(200, headers=headers, content=chunks).iter_bytes()
    except httpx2.DecodingError:
        raise ModelError("invalid reply", "its compressed body is damaged.") from None


def _too_large(limit: int) -> ModelError:
    return ModelError("invalid reply", f"it is larger than {limit / 2**20:.0f} MiB.")


def decode(text: str, decoder: msgspec.json.Decoder[T]) -> T:
    """Read a provider's JSON. A model cut off inside an emoji leaves U+FFFD, not a failure."""
    if "\\ud" in text or "\\uD" in text:
        text = _SURROGATE.sub(lambda found: "\ufffd" if found[1] else found[0], text)
    try:
        return decoder.decode(text)
    except msgspec.ValidationError as error:
        raise unexpected(error) from None
    except (msgspec.DecodeError, RecursionError):
        page = text.lstrip().startswith("<")
        problem = "a web page, not JSON. Check base_url" if page else "not JSON, or is cut off"
        raise ModelError("invalid reply", f"it is {problem}.") from None


def convert(value: object, kind: type[T]) -> T:
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        raise unexpected(error) from None


def unexpected(problem: object) -> ModelError:
    return ModelError("invalid reply", f"it is not what this API sends: {problem}.")
