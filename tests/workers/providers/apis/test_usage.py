"""Tokens and costs, wherever a server puts them."""

import pytest

from stepwell_shared.records.usage import Usage
from tests.workers.providers.wire import body, call, delta, model, sse

COUNTS = {"prompt_tokens": 100, "completion_tokens": 10}
HI = {"message": {"content": "Hi"}, "finish_reason": "stop"}


def chat(server, usage, **options):
    return call(model(server, "openai-chat", body({"choices": [HI], "usage": usage}), **options))


@pytest.mark.parametrize(
    "last",
    [
        {"choices": [], "x_groq": {"usage": COUNTS}},
        {"choices": [{"delta": {}, "usage": COUNTS}]},
        {"usage": {"input_tokens": 100, "output_tokens": 10}},
    ],
)
def test_a_stream_s_usage_is_found_and_later_zeros_do_not_erase_it(server, last):
    zeros = {"usage": {"prompt_tokens": 0, "completion_tokens": 0}}
    adapter = model(server, "openai-chat", sse(delta(content="Hi"), last, zeros, "[DONE]"))
    assert call(adapter, streamed=True).usage == Usage(100, 10)


@pytest.mark.parametrize(
    ("more", "usage"),
    [
        ({"cached_tokens": 60}, Usage(40, 10, 60)),
        ({"prompt_tokens_details": {}, "prompt_cache_hit_tokens": 60}, Usage(40, 10, 60)),
        (
            {"prompt_tokens_details": {"cached_tokens": 60}, "cache_read_input_tokens": 60},
            Usage(40, 10, 60),
        ),
        (
            {"prompt_tokens_details": {"cached_tokens": 60}, "cache_creation_input_tokens": 30},
            Usage(10, 10, 60, 30),
        ),
        (
            {"prompt_tokens_details": {"cached_tokens": 90, "cache_write_tokens": 90}},
            Usage(0, 10, 90, 10),
        ),
        ({"cache_read_input_tokens": 900, "total_tokens": 1010}, Usage(100, 10, 900)),
        ({"prompt_tokens_details": {"cached_tokens": 900}}, Usage(0, 10, 900)),
        ({"total_tokens": 150}, Usage(100, 50)),
        ({"prompt_tokens": 0}, None),
    ],
)
def test_each_token_counts_once(server, more, usage):
    assert chat(server, COUNTS | more).usage == usage


@pytest.mark.parametrize(
    ("opening", "closing", "usage"),
    [
        ({"input_tokens": 100}, {"input_tokens": 0}, Usage(100, 10)),
        ({"input_tokens": 0}, {"input_tokens": 100}, Usage(100, 10)),
        (
            {"input_tokens": 100},
            {"input_tokens": 0, "cache_read_input_tokens": 100},
            Usage(0, 10, 100),
        ),
        (
            {"input_tokens": 100},
            {"cache_read_input_tokens": 60, "total_tokens": 110},
            Usage(40, 10, 60),
        ),
        ({"input_tokens": 0}, {}, None),
    ],
)
def test_a_gateway_s_counts_in_anthropic_s_stream(server, opening, closing, usage):
    ended = {"delta": {"stop_reason": "end_turn"}, "usage": closing | {"output_tokens": 10}}
    events = sse(
        {"type": "message_start", "message": {"usage": opening}}, {"type": "message_delta", **ended}
    )
    assert call(model(server, "anthropic", events), streamed=True).usage == usage


@pytest.mark.parametrize(
    ("ttl", "told", "long"), [("1h", None, 50), ("5m", None, 0), ("1h", 20, 20), ("5m", 20, 20)]
)
def test_a_long_cache_write_is_as_the_reply_says_or_else_as_was_asked(server, ttl, told, long):
    usage = {"input_tokens": 1, "output_tokens": 1, "cache_creation_input_tokens": 50}
    usage["cache_creation"] = told and {"ephemeral_1h_input_tokens": told}
    reply = body({"content": [], "usage": usage})
    adapter = model(server, "anthropic", reply, settings={"cache_control": {"ttl": ttl}})
    assert call(adapter).usage == Usage(1, 1, 0, 50, long)


def test_openai_s_twelve_hour_write_is_told_from_its_short_one(server):
    details = {"cache_write_tokens": 50, "cache_write_tokens_details": {"ttl_12h_tokens": 20}}
    usage = {"input_tokens": 60, "output_tokens": 1, "input_tokens_details": details}
    adapter = model(server, "openai-responses", body({"output": [], "usage": usage}))
    assert call(adapter).usage == Usage(10, 1, 0, 50, 20)


@pytest.mark.parametrize(
    ("more", "micros"),
    [
        ({"cost": 0.00093}, 930),
        ({"cost": 0.1 + 0.2}, 300_000),
        ({"cost": 0.0000001}, 1),
        ({"cost": {"total_cost": 0.002}}, 2000),
        ({"cost_in_usd_ticks": 37_756_000}, 3776),
        ({"cost": 0.001, "is_byok": False, "cost_details": {"upstream_inference_cost": 1}}, 1000),
        (
            {"cost": 0.001, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.02}},
            21_000,
        ),
        ({"cost": 0.001, "is_byok": True}, None),
        ({"cost": 0, "is_byok": False}, 0),
        ({"cost": 0, "is_byok": False, "prompt_tokens": 0}, None),
        *[({"cost": junk}, None) for junk in (0, -1, "free", True, [1], {})],
    ],
)
def test_a_reported_cost_is_read_unless_it_is_partial_or_junk(server, more, micros):
    assert chat(server, COUNTS | more).cost_micros == micros
