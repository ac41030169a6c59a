"""HTTP responses as servers really frame them, in any pieces."""

import httpcore2
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stepwell_workers.providers.transport.responses import MOST_FRAMING_BYTES, Response

OK = b"HTTP/1.1 200 OK\r\n"
SIZED = OK + b"Content-Length: 5\r\n\r\nhello"
CHUNKED = OK + b"transfer-encoding: chunked\r\n\r\n"
# Each with whether another request may follow it.
FRAMINGS = [
    (SIZED, True),
    (CHUNKED + b"2\r\nhe\r\n3;name=value\r\nllo\r\n0\r\n\r\n", True),
    (CHUNKED + b"5 \r\nhello\r\n0\r\ntrailer: late\r\n\r\n", True),
    (OK + b"content-length: 9\r\ntransfer-encoding: chunked\r\n\r\n5\r\nhello\r\n0\r\n\r\n", True),
    (b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Hints\r\nlink: </a>\r\n\r\n" + SIZED, True),
    (b"HTTP/1.1 200 OK\ncontent-length: 5\n\nhello", True),
    (b"HTTP/1.1 200\r\nempty:\r\ncontent-length: 5\r\n\r\nhello", True),
    (OK + b"folded: a\r\n b\r\nalso:\r\n\tc\r\ncontent-length: 5\r\n\r\nhello", True),
    (OK + b"odd: \x1b[0m\x7f\xe9\r\ncontent-length: 5\r\n\r\nhello", True),
    (OK + b"Content-Length: 5\r\nvia: a\r\ncontent-length: 5\r\nlast: z\r\n\r\nhello", True),
    (OK + b"content-length: 5, 5\r\n\r\nhello", True),
    (b"HTTP/1.0 100 Continue\r\n\r\n" + SIZED, True),
    (OK + b"connection: close\r\ncontent-length: 5\r\n\r\nhello", False),
    (b"HTTP/1.0 200 OK\r\ncontent-length: 5\r\n\r\nhello", False),
    (OK + b"\r\nhello", False),
]


def reading(*pieces):
    left = iter(pieces)
    response = Response(lambda: next(left, b""))
    response.read_head()
    return response


@pytest.mark.parametrize(("sent", "leaves_it_open"), FRAMINGS)
@settings(max_examples=20, derandomize=True)
@given(size=st.integers(1, 150))
def test_each_framing_gives_the_body_however_it_arrives(sent, leaves_it_open, size):
    response = reading(*(sent[at : at + size] for at in range(0, len(sent), size)))
    assert (response.status, b"".join(response.body())) == (200, b"hello")
    assert response.leaves_it_open is leaves_it_open
    assert not response.headers.keys() & {b"link", b"trailer"}


def test_a_response_knows_nothing_of_the_one_before():
    response = reading(SIZED, b"HTTP/1.1 204 None\r\nRetry-After: 3 \r\n\r\n")
    assert list(response.body()) == [b"hello"]
    response.read_head()
    assert (response.status, response.headers) == (204, {b"retry-after": b"3"})
    assert list(response.body()) == []


def test_a_repeated_length_leaves_the_body_and_the_next_response_as_they_are():
    body = b"\ncontent-length: 22\n\nx"
    response = reading(OK + b"content-length: 22\r\n" * 2 + b"\r\n" + body, SIZED)
    assert list(response.body()) == [body]
    response.read_head()
    assert list(response.body()) == [b"hello"]


@pytest.mark.parametrize("unasked", [SIZED, SIZED[:20], b"\x00rubbish"])
def test_what_follows_a_response_is_not_read_and_ends_the_connection(unasked):
    response = reading(SIZED + unasked)
    assert list(response.body()) == [b"hello"]
    assert not response.leaves_it_open


@pytest.mark.parametrize(
    ("sent", "words"),
    [
        (b"", "without an answer"),
        (OK + b"content-", "without an answer"),
        (OK + b"content-length: 4\r\ncontent-length: 5\r\n\r\nhello", "not HTTP"),
        (OK + b"content-length: 5, 55\r\n\r\nhello", "not HTTP"),
        (OK + b"content-length: 5\r\ncontent-length: 5\r\n", "not HTTP"),
        (b"SSH-2.0-OpenSSH\r\n", "not HTTP"),
        (b"HTTP/1.1 101 Go\r\nconnection: upgrade\r\nupgrade: websocket\r\n\r\n", "not HTTP"),
    ],
)
def test_an_answer_without_a_head_is_an_error(sent, words):
    with pytest.raises(httpcore2.ProtocolError, match=words):
        reading(sent)


@pytest.mark.parametrize(
    "sent", [SIZED[:-1], CHUNKED + b"4\r\nhell\r\n", CHUNKED + b"4\r\nhell\r\nno size\r\n"]
)
def test_a_body_that_breaks_off_is_an_error_after_what_came(sent):
    response = reading(sent)
    body = response.body()
    assert (response.status, next(body)) == (200, b"hell")
    with pytest.raises(httpcore2.ProtocolError):
        next(body)
    assert not response.leaves_it_open


@pytest.mark.parametrize(
    ("start", "repeated"),
    [
        (OK + b"long: ", b"x"),
        (OK, b"content-length: 5\r\n"),
        (OK, b"many: x\r\n"),
        (b"", b"HTTP/1.1 100 Continue\r\n\r\n"),
        (CHUNKED + b"0\r\n", b"trailer: x\r\n"),
    ],
)
def test_framing_without_end_is_refused(start, repeated):
    piece = repeated * 1000
    pieces = [piece] * (2 * MOST_FRAMING_BYTES // len(piece))
    with pytest.raises(httpcore2.ProtocolError, match="headers are over"):
        list(reading(start + piece, *pieces).body())
