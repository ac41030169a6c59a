"""How each adapter sends files, and what is reserved for them."""

import json
from base64 import b64encode
from math import ceil

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from stepwell import File, FileInfo, Message, Model, ToolCall
from stepwell_workers.models.prices import most_prompt_tokens
from tests.support.provider_server import Failure, Reply
from tests.support.sample_files import image, pdf, photo
from tests.workers.providers.sdk_types import check_request
from tests.workers.providers.wire import ADD, HELLO, call, failure, model, request

PHOTO, SCAN, CHART = photo(), File(pdf("Total: 80"), "scan"), File(image("WEBP"))
ASKED = Message("user", "What is this?", files=(PHOTO.info, SCAN.info))
BATCH = (
    Message("assistant", "", (ToolCall("add", {}, "call_1"), ToolCall("add", {}, "call_2"))),
    Message("tool", CHART.id, call_id="call_1", name="add", files=(CHART.info,)),
    Message("tool", "2", call_id="call_2", name="add"),
)


def with_files(*messages):
    named = {file.id for message in messages for file in message.files}
    files = {file.id: file.data for file in (PHOTO, SCAN, CHART) if file.id in named}
    return replace(request(*messages, tools=[ADD]), files=files)


def carried(sent):
    body = sent.body.decode()
    return [file for file in (PHOTO, SCAN, CHART) if b64encode(file.data).decode() in body]


def kinds(parts):
    return [part["type"] for part in parts]


def test_files_go_in_each_api_s_own_form(server, api, streamed):
    adapter = model(server, api, Reply("A chart."), prompt_cache=api == "anthropic")
    call(adapter, with_files(ASKED, *BATCH), streamed)
    [sent] = server.requests("m")
    check_request(sent)
    assert carried(sent) == [PHOTO, SCAN, CHART]
    opening, *rest = (one for one in sent.messages if one.get("role") != "system")
    assert (
        kinds(opening["content"])[1::2]
        == {
            "anthropic": ["image", "document"],
            "openai-chat": ["image_url", "file"],
            "openai-responses": ["input_image", "input_file"],
        }[api]
    )
    assert PHOTO.id in opening["content"][0]["text"]
    if api == "openai-chat":
        assert [one["role"] for one in rest] == ["assistant", "tool", "tool", "user"]
        assert kinds(rest[-1]["content"]) == ["text", "image_url"]
    else:
        assert kinds(sent.results[0])[-1] in ("image", "input_image")


def test_mistral_s_rule_against_a_user_s_message_after_a_result_is_kept(server):
    call(model(server, "openai-chat", Reply("Hi"), id="pixtral-mistral"), with_files(HELLO, *BATCH))
    roles = [one["role"] for one in server.requests("pixtral-mistral")[0].messages]
    assert roles[-3:] == ["tool", "assistant", "user"]


REFUSALS = [
    Failure(400, "Invalid content type. image_url is only supported by certain models."),
    Failure(500, "image input is not supported - hint: you may need to provide the mmproj"),
]


@pytest.mark.parametrize("refusal", REFUSALS)
def test_a_result_s_file_that_the_provider_refuses_does_not_end_the_run(server, api, refusal):
    assert call(model(server, api, refusal, Reply("Hi")), with_files(HELLO, *BATCH)).text == "Hi"
    first, second = server.requests("m")
    check_request(second)
    assert (carried(first), carried(second)) == ([CHART], [])
    assert "is left out" in json.dumps(second.json)


@pytest.mark.parametrize("refusal", REFUSALS)
def test_an_input_s_file_is_never_dropped_in_silence(server, api, refusal):
    error = failure(model(server, api, refusal), with_files(ASKED, *BATCH))
    assert (error.reason, error.retryable, error.billed) == ("rejected", False, False)
    assert "takes no such file" in error.message and refusal.message[:20] in error.message
    assert [carried(one) for one in server.requests("m")] == [[PHOTO, SCAN, CHART], [PHOTO, SCAN]]


def test_another_rejection_costs_no_file(server, api):
    error = failure(model(server, api, Failure(400, "Unknown model.")), with_files(HELLO, *BATCH))
    assert (error.reason, len(server.requests("m"))) == ("rejected", 1)


def reserved(model_id, media_type="image/png", size=1, **measures):
    file, named = FileInfo(PHOTO.id, media_type, size, **measures), Model(model_id, auth="a")
    with_it = most_prompt_tokens(named, request(replace(HELLO, files=(file,))))
    return with_it - most_prompt_tokens(named, request(HELLO))


SIDES = st.integers(1, 8000)


@given(SIDES, SIDES)
def test_an_image_s_ceiling_is_above_what_its_provider_says_that_it_charges(width, height):
    def patches(side):
        return ceil(width / side) * ceil(height / side)

    charged = {
        "claude-sonnet-5-5": min(patches(28), 4784),
        "claude-3-haiku": min(width * height / 750, 1600),
        "gpt-6-luna": 1.2 * patches(32),
        "gpt-4.1-nano": 2.46 * min(patches(32), 1536),
        "gpt-4o-mini": 2833 + 5667 * min(patches(512), 8),
        "gemini-3-pro": max(2240, 258 * patches(768)),
        "pixtral-large": patches(16) + ceil(height / 16),
    }
    for model_id, tokens in charged.items():
        assert reserved(model_id, width=width, height=height) >= tokens, model_id


def test_a_ceiling_grows_with_pixels_pages_and_text_and_not_with_bytes():
    assert reserved("claude-sonnet-5-5", size=20_000_000, width=1000, height=1000) < 2000
    sparse = reserved("claude-sonnet-5-5", "application/pdf", 20_000_000, pages=10)
    assert 10 * 4784 < sparse < 10 * 6000
    dense = reserved("claude-sonnet-5-5", "application/pdf", pages=10, text_bytes=500_000)
    assert dense > 500_000 + 10 * 4784
