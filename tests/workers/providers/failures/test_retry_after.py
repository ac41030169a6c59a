"""Each way in which a provider says when to try again."""

import json
import time
from datetime import UTC, datetime
from email.utils import formatdate

import pytest

from tests.workers.providers.wire import body, failure, model, sse

RETRY_INFO = {"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "7s"}


def wait_after(server, error=None, headers=None, status=429):
    refusal = body({"error": error or {"message": "Slow down."}}, status, **headers or {})
    return failure(model(server, "openai-chat", refusal)).retry_after


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"retry-after": "7"}, 7),
        ({"retry-after": "7", "retry-after-ms": "250"}, 0.25),
        ({"x-ms-retry-after-ms": "1500"}, 1.5),
        ({"retry-after": "Wed, 21 Oct 2015 07:28:00 GMT"}, 0),
        ({"retry-after": "7", "x-ratelimit-reset": "60"}, 7),
        ({"x-ratelimit-reset": "12"}, 12),
        (
            {
                "x-ratelimit-remaining-requests": "4999",
                "x-ratelimit-reset-requests": "3h",
                "x-ratelimit-remaining-tokens": "0",
                "x-ratelimit-reset-tokens": "1m2.5s",
            },
            62.5,
        ),
        *[({"retry-after": junk}, None) for junk in ("soon", "-1", "nan", "inf", "é")],
        ({"x-ratelimit-reset": "whenever"}, None),
    ],
)
def test_a_header_gives_the_wait(server, headers, seconds):
    assert wait_after(server, headers=headers) == seconds


@pytest.mark.parametrize(
    ("name", "written"),
    [
        ("retry-after", lambda moment: formatdate(moment, usegmt=True)),
        ("x-ratelimit-reset", lambda moment: str(int(moment))),
        ("x-ratelimit-reset", lambda moment: str(int(moment * 1000))),
        (
            "anthropic-ratelimit-tokens-reset",
            lambda moment: datetime.fromtimestamp(moment, UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
        ),
    ],
)
def test_the_wait_may_be_a_moment(server, name, written):
    assert 500 < wait_after(server, headers={name: written(time.time() + 600)}) <= 600


def test_a_limit_s_reset_says_nothing_of_an_outage(server):
    assert wait_after(server, headers={"x-ratelimit-reset": "60"}, status=503) is None


@pytest.mark.parametrize(
    ("error", "seconds"),
    [
        ({"details": [RETRY_INFO]}, 7),
        ({"details": [{"retryDelay": {"seconds": 9}}]}, 9),
        ({"message": "Please retry in 7.5s.", "details": [RETRY_INFO]}, 7.5),
        ({"metadata": {"raw": json.dumps({"error": {"details": [RETRY_INFO]}})}}, 7),
        ({"metadata": {"retry_after_seconds": 11}}, 11),
        ({"retry_after": 3}, 3),
        ({"message": "Please try again in 250ms. See the docs."}, 0.25),
        ({"message": "Please try again in 2m30.5s."}, 150.5),
        ({"message": "Please retry after 20 seconds."}, 20),
        ({"message": "Try again in a while, or in 5 spare regions."}, None),
        ({"retry_after": None, "code": 429}, None),
    ],
)
def test_the_error_itself_gives_the_wait_whole_or_in_a_stream(server, error, seconds):
    assert wait_after(server, error) == seconds
    streamed = model(server, "openai-chat", sse({"error": error}))
    assert failure(streamed, streamed=True).retry_after == seconds
