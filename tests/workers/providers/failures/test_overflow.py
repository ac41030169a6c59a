"""An overflow is known in each provider's words, and nothing else is taken for one."""

import pytest

from stepwell_shared.records.usage import Usage
from stepwell_workers.providers.failures.overflow import share_that_fits
from tests.workers.providers.wire import body, failure, model, sse


@pytest.mark.parametrize(
    ("status", "words", "share"),
    [
        (
            400,
            "This model's maximum context length is 500 tokens. However, your messages "
            "resulted in 1000 tokens.",
            0.5,
        ),
        (
            400,
            "This endpoint's maximum context length is 500 tokens. However, you requested "
            "about 1000 tokens",
            0.5,
        ),
        (400, "prompt is too long: 1000 tokens > 500 maximum", 0.5),
        (
            400,
            "The input token count (1000) exceeds the maximum number of tokens allowed (500).",
            0.5,
        ),
        (500, "request (1000 tokens) exceeds the available context size (500 tokens)", 0.5),
        (429, "Request too large for it on tokens per min (TPM): Limit 500, Requested 1000.", 0.5),
        (400, "Prompt contains 1000 tokens, too large for model with 500 maximum context", 0.5),
        (400, "Your input exceeds the context window of this model.", None),
        (400, "Input is too long for requested model.", None),
        (400, "input length and `max_tokens` exceed context limit: 900 + 200 > 1000", None),
        (413, "", None),
    ],
)
def test_an_overflow_is_known_with_how_much_would_fit(server, api, status, words, share):
    error = failure(model(server, api, body({"error": {"message": words}}, status)))
    assert (error.reason, error.overflow, error.billed) == ("rejected", True, False)
    assert share_that_fits(error.message) == share


@pytest.mark.parametrize(
    "error", [{"code": "context_length_exceeded"}, {"message": "prompt is too long"}]
)
def test_an_overflow_inside_a_stream_is_no_outage(server, api, error):
    failed = failure(model(server, api, sse({"type": "error", "error": error})), streamed=True)
    assert (failed.reason, failed.overflow, failed.billed) == ("rejected", True, False)


def test_a_reply_that_fills_the_window_is_an_overflow_that_is_paid_for(server):
    stopped = {"stop_reason": "model_context_window_exceeded", "content": []}
    reply = body(stopped | {"usage": {"input_tokens": 9, "output_tokens": 1}})
    error = failure(model(server, "anthropic", reply))
    assert (error.overflow, error.billed, error.usage) == (True, True, Usage(9, 1))


@pytest.mark.parametrize(
    ("status", "words"),
    [
        (429, "Too many tokens, please wait before trying again."),
        (400, "max_tokens is too large: 99999."),
        (400, "Invalid 'tools[0].function.description': string too long."),
        (
            400,
            "the maximum value for `max_tokens` is less than the `context_window`",
        ),
        (400, "The request took too long."),
    ],
)
def test_other_talk_of_size_is_no_overflow(server, status, words):
    reply = body({"error": {"message": words}}, status)
    assert not failure(model(server, "openai-chat", reply)).overflow
