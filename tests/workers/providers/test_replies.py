"""Good replies, in every API, whole and streamed."""

import json

import pytest

from stepwell_shared.records.usage import Usage
from tests.support.provider_server import Raw, Reply
from tests.workers.providers.wire import call, delta, failure, model, request, sse


def test_text_calls_and_usage_arrive(server, api, streamed):
    usage = Usage(3, 550, 70, 12_304)
    calls = [("add", {"a": 1}), ("add", {"a": "é\u2028😀"})]
    reply = call(model(server, api, Reply("Adding 😀", calls, usage)), streamed=streamed)
    assert (reply.text, reply.usage, reply.truncated) == ("Adding 😀", usage, False)
    assert [(made.name, made.arguments) for made in reply.calls] == calls


def test_streamed_pieces_are_the_text_and_never_the_reasoning(server, api):
    pieces = []
    adapter = model(server, api, Reply(["One ", "two"], reasoning="Let me think"))
    assert adapter.stream(request(), pieces.append).text == "One two"
    assert pieces == ["One ", "two"]


def test_a_server_that_ignores_the_wish_to_stream_is_still_heard(server):
    pieces = []
    whole = Raw(b'{"choices": [{"message": {"content": "Hi"}}]}')
    model(server, "openai-chat", whole).stream(request(), pieces.append)
    assert pieces == ["Hi"]


def test_a_reply_cut_by_the_cap_is_marked(server, api, streamed):
    reply = call(model(server, api, Reply("a", [("add", '{"a"')], stop="length")), None, streamed)
    assert (reply.truncated, reply.usage) == (True, Usage(10, 5))


def test_a_refusal_is_final_and_billed(server, api, streamed):
    error = failure(model(server, api, Reply("I", [("add", {})], stop="refusal")), None, streamed)
    assert (error.reason, error.retryable, error.usage) == ("refused", False, Usage(10, 5))


@pytest.mark.parametrize(
    ("api", "body"),
    [
        ("openai-chat", {"choices": [{"message": {"refusal": "Not that."}}]}),
        (
            "openai-responses",
            {
                "output": [
                    {"type": "message", "content": [{"type": "refusal", "refusal": "Not that."}]}
                ]
            },
        ),
    ],
)
def test_a_refusal_in_words_keeps_them(server, api, body):
    error = failure(model(server, api, Raw(json.dumps(body).encode())))
    assert (error.reason, error.message) == ("refused", "Not that.")


def test_calls_do_not_run_after_anthropic_fails_to_enforce_a_schema(server):
    made = {"type": "tool_use", "id": "t", "name": "add", "input": {}}
    body = {"content": [made], "stop_reason": "schema_enforcement_failed"}
    error = failure(model(server, "anthropic", Raw(json.dumps(body).encode())))
    assert (error.reason, error.retryable) == ("invalid reply", True)


@pytest.mark.parametrize("usage", [None, Usage()])
def test_missing_or_zero_usage_is_unknown_not_free(server, api, streamed, usage):
    assert call(model(server, api, Reply("Hi", usage=usage)), None, streamed).usage is None


@pytest.mark.parametrize(
    "given", ['{"a": ', "[1]", '{"a": NaN}', '{"a": 1e999}', '{"a":' * 70 + "1" + "}" * 70]
)
def test_arguments_that_are_no_object_come_back_as_text(server, api, streamed, given):
    reply = call(model(server, api, Reply(calls=[("add", given)])), None, streamed)
    assert reply.calls[0].arguments == given


def test_empty_arguments_are_an_empty_object(server, api, streamed):
    reply = call(model(server, api, Reply(calls=[("add", "")])), None, streamed)
    assert reply.calls[0].arguments == {}


def test_half_an_emoji_becomes_a_replacement_character(server, api, streamed):
    reply = call(model(server, api, Reply(["a\ud83d", " \\ud83d 😀"])), None, streamed)
    assert reply.text == "a\ufffd \\ud83d 😀"


def test_a_stream_that_just_stops_is_a_failure_to_retry(server, api):
    error = failure(model(server, api, Reply("Half", breaks="cut")), streamed=True)
    assert (error.reason, error.retryable, error.billed) == ("invalid reply", True, True)


@pytest.mark.parametrize("ending", ["[DONE]", delta(finish="stop")])
def test_done_or_a_finish_reason_alone_ends_a_stream_well(server, ending):
    adapter = model(server, "openai-chat", sse(delta(content="Whole"), ending))
    assert call(adapter, streamed=True).text == "Whole"


def test_an_overload_after_some_text_is_retried_at_an_unknown_cost(server, api):
    error = failure(model(server, api, Reply("Some", breaks="overloaded")), streamed=True)
    assert (error.reason, error.retryable) == ("unavailable", True)
    assert (error.billed, error.usage) == (True, None)


def test_an_overload_before_anything_costs_nothing(server, api):
    event = {"type": "error", "error": {"type": "overloaded_error", "message": "Busy"}}
    error = failure(model(server, api, sse(event)), streamed=True)
    assert (error.reason, error.billed) == ("unavailable", False)


def test_commentary_beside_an_answer_is_no_part_of_it(server):
    output = [
        {"type": "message", "phase": phase, "content": [{"type": "output_text", "text": text}]}
        for phase, text in [("commentary", "Let me see."), ("final_answer", "42")]
    ]
    adapter = model(server, "openai-responses", Raw(json.dumps({"output": output}).encode()))
    assert call(adapter).text == "42"
