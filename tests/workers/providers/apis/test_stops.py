"""A reply that is marked as failed or filtered is never an empty success."""

import pytest

from stepwell_shared.records.usage import Usage
from tests.workers.providers.wire import body, call, delta, failure, model, sse

COUNTS = {"prompt_tokens": 7, "completion_tokens": 0}


@pytest.mark.parametrize(
    ("finish", "reason"),
    [
        ("function_call_filter: MALFORMED_FUNCTION_CALL", "invalid reply"),
        ("UNEXPECTED_TOOL_CALL", "invalid reply"),
        ("tool_calls", "invalid reply"),
        ("OTHER", "invalid reply"),
        ("content_filter: PROHIBITED_CONTENT", "refused"),
        ("RECITATION", "refused"),
        ("guardrail_intervened", "refused"),
        ("network_error", "unavailable"),
    ],
)
@pytest.mark.parametrize("form", ["message", "no message", "stream", "native", "anthropic"])
def test_an_empty_reply_with_a_bad_ending_fails_and_is_billed(server, finish, reason, form):
    api, choice = "openai-chat", {"message": {"role": "assistant"}, "finish_reason": finish}
    if form == "no message":
        del choice["message"]
    elif form == "native":
        known = reason == "invalid reply" and "MALFORMED" not in finish
        choice |= {"finish_reason": finish if known else "stop", "native_finish_reason": finish}
    reply = body({"choices": [choice], "usage": COUNTS})
    if form == "stream":
        reply = sse(delta(finish), {"usage": COUNTS}, "[DONE]")
    elif form == "anthropic":
        counts = {"input_tokens": 7, "output_tokens": 0}
        api, reply = form, body({"content": [], "stop_reason": finish, "usage": counts})
    error = failure(model(server, api, reply))
    assert (error.reason, error.usage) == (reason, Usage(7))
    assert finish in error.message


def test_a_later_stop_does_not_hide_that_a_filter_cut_the_text(server):
    events = sse(delta(content="Half"), delta("SAFETY"), delta("stop"), "[DONE]")
    assert failure(model(server, "openai-chat", events)).reason == "refused"


def test_an_answer_stands_after_an_ending_that_is_merely_unknown(server):
    reply = body({"choices": [{"message": {"content": "Hi"}, "finish_reason": "finished_well"}]})
    assert call(model(server, "openai-chat", reply)).text == "Hi"


def test_a_model_may_choose_to_say_nothing(server):
    assert call(model(server, "openai-chat", sse(delta("stop"), "[DONE]"))).text == ""


@pytest.mark.parametrize(
    ("api", "events"),
    [
        ("openai-chat", [{"usage": COUNTS}, "[DONE]"]),
        ("openai-chat", [delta(content=""), {"x_groq": {"error": "over_capacity"}}, "[DONE]"]),
        (
            "openai-responses",
            [{"type": "response.output_item.added"}, {"type": "response.completed"}],
        ),
    ],
)
def test_a_stream_that_ends_well_without_its_reply_is_retried(server, api, events):
    assert failure(model(server, api, sse(*events))).retryable
