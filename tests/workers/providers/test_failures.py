"""Errors and bad replies: each is a ModelError, in bounded time and memory."""

import gzip
import socket
import traceback
import tracemalloc
from itertools import chain, cycle, islice, repeat
from threading import Event

import pytest

from stepwell_workers.providers.transport.bodies import MAX_REPLY_BYTES
from tests.support.provider_server import Failure, Raw, Reply
from tests.workers.providers.wire import call, failure, model

KEY = "sk-proj-Zq81LmvT0pXw7RkaYd3HbN5c"
STREAM = "text/event-stream"


@pytest.mark.parametrize(
    ("status", "reason", "retryable"),
    [
        (400, "rejected", False),
        (401, "authentication", False),
        (403, "authentication", False),
        (404, "rejected", False),
        (408, "timeout", True),
        (409, "unavailable", True),
        (429, "rate limit", True),
        (500, "unavailable", True),
        (529, "unavailable", True),
    ],
)
def test_a_status_gives_its_reason_and_costs_nothing(server, api, status, reason, retryable):
    error = failure(model(server, api, Failure(status, "Because.")))
    assert (error.reason, error.retryable, error.billed) == (reason, retryable, False)
    assert error.message == f"HTTP {status}: Because."
    assert len(server.requests("m")) == 1


def test_a_gateway_that_gave_up_may_still_have_been_billed(server):
    assert failure(model(server, "openai-chat", Failure(504))).billed


def test_an_empty_account_is_not_retried_as_a_rate_limit(server):
    empty = Raw(b'{"error": {"code": "insufficient_quota", "message": "Pay."}}', 429)
    assert not failure(model(server, "openai-chat", empty)).retryable


@pytest.mark.parametrize(("status", "advice"), [(400, "true"), (503, "false")])
def test_the_provider_has_the_last_word_on_retrying(server, status, advice):
    error = failure(model(server, "anthropic", Failure(status, headers={"x-should-retry": advice})))
    assert error.retryable == (advice == "true")


def test_a_redirect_is_not_followed(server):
    moved = Failure(307, headers={"location": f"{server.url}/chat/completions"})
    assert "base_url" in failure(model(server, "openai-chat", moved, Reply("Hi"))).message
    assert len(server.requests("m")) == 1


@pytest.mark.parametrize("echo", [KEY, f"'{KEY[:20]}'", f"sk-pr****{KEY[-4:]}.", f"x={KEY[9:]}"])
def test_an_echoed_key_is_scrubbed(server, api, monkeypatch, echo):
    monkeypatch.setenv("KEY", KEY)
    error = failure(model(server, api, Failure(401, f"Bad key {echo} given"), api_key_env="KEY"))
    assert error.message == "HTTP 401: Bad key [key] given"
    assert error.__context__ is None
    assert echo not in "".join(traceback.format_exception(error))


def test_an_error_is_one_short_line_without_control_characters(server):
    message = failure(model(server, "openai-chat", Failure(400, "\x1b[2J\nlong " * 9999))).message
    assert len(message) < 500
    assert message.isprintable()


def test_an_html_error_page_is_not_repeated(server):
    page = Raw(b"<html><script>x</script></html>", 502, "text/html")
    assert failure(model(server, "openai-chat", page)).message == "HTTP 502: Bad Gateway"


def test_an_error_whose_body_never_comes_keeps_its_status(server):
    error = failure(model(server, "openai-chat", Raw([b"{", Event()], 429), timeout=0.5))
    assert (error.reason, error.billed) == ("rate limit", False)


@pytest.mark.parametrize(
    "reply",
    [
        Raw(b""),
        Raw(b"{}"),
        Raw(b"[1]"),
        Raw(b'{"choices": [{"mess'),
        Raw(b"\xff\xfe\x00"),
        Raw(b"<html>Sign in</html>", content_type="text/html"),
        Raw(b'{"choices": 1, "output": 1, "content": 1}'),
        Raw(b'{"error":' * 50_000),
        Raw(b"not gzip", headers={"content-encoding": "gzip"}),
        Raw(b"data: {oops\n\n", content_type=STREAM),
        Raw(b": only a comment\n\n", content_type=STREAM),
    ],
    ids=lambda raw: repr(raw.body[:20]),
)
def test_nonsense_under_a_200_is_an_invalid_reply(server, api, reply):
    error = failure(model(server, api, reply), streamed=reply.content_type == STREAM)
    assert (error.reason, error.retryable, error.billed) == ("invalid reply", True, True)


@pytest.mark.parametrize(
    "sent", [b"", b"SSH-2.0\r\n\r\n", b"HTTP/1.1 200 OK\r\ncontent-length: 99\r\n\r\n{"]
)
def test_a_connection_that_breaks_after_the_request_may_have_been_billed(server, sent):
    error = failure(model(server, "openai-chat", Raw([sent], status=None)))
    assert (error.reason, error.retryable, error.billed) == ("unavailable", True, True)


def test_a_server_that_was_never_reached_billed_nothing(server):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        host = f"127.0.0.1:{deaf.getsockname()[1]}"
        error = failure(model(server, "openai-chat", base_url=f"http://{host}"))
    assert (error.reason, error.retryable, error.billed) == ("unavailable", True, False)
    assert host in error.message


def dripping(chunk):
    return islice(cycle([chunk, 0.02]), 3000)


@pytest.mark.parametrize(
    "reply",
    [
        lambda: Reply("Never", wait=Event()),
        lambda: Raw([b"{", Event()]),
        lambda: Raw(dripping(b" ")),
        lambda: Raw(dripping(b": ping\n\n"), content_type=STREAM),
        lambda: Raw(chain([b"HTTP/1.1 200 OK\r\nx: "], dripping(b"x")), status=None),
    ],
    ids=["no headers", "stalled body", "dripping body", "endless pings", "dripping headers"],
)
def test_the_timeout_bounds_the_whole_call_and_closes_it(server, reply):
    error = failure(model(server, "openai-chat", reply(), timeout=0.3), streamed=True)
    assert (error.reason, error.billed) == ("timeout", True)
    assert server.wait_for("m")[0].closed.wait(10)


@pytest.mark.parametrize(
    "reply",
    [
        lambda: Raw(repeat(b" " * 2**16, 2**12)),
        lambda: Raw(chain([b"data: "], repeat(b"x" * 2**16, 2**12)), content_type=STREAM),
        lambda: Raw(repeat(b": " + b"x" * 2**16 + b"\n\n", 2**12), content_type=STREAM),
        lambda: Raw(gzip.compress(b" " * 2**22) * 64, headers={"content-encoding": "gzip"}),
    ],
    ids=["body", "one line", "stream", "compressed"],
)
def test_a_reply_of_256_mib_is_refused_without_being_held(server, reply):
    adapter = model(server, "openai-chat", reply())
    tracemalloc.start()
    try:
        error = failure(adapter, streamed=True)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert error.message == "it is larger than 16 MiB."
    assert peak < 2 * MAX_REPLY_BYTES


def test_a_reply_compressed_unasked_is_read(server):
    body = gzip.compress(b'{"choices": [{"message": {"content": "Hi"}}]}')
    zipped = Raw(body, headers={"content-encoding": "gzip"})
    assert call(model(server, "openai-chat", zipped)).text == "Hi"
