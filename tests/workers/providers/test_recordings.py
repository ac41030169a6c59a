"""Replies recorded from real providers. They are kept beside the repository, not in it."""

import json
import random
from itertools import pairwise
from pathlib import Path

import pytest

from stepwell_shared.records.usage import Usage
from tests.support.provider_server import Raw
from tests.workers.providers.sdk_types import check_request
from tests.workers.providers.wire import HELLO, call, failure, model, request, stored

FOLDER = Path(__file__).parents[4] / "shared" / "replies"
RECORDINGS = {path.stem: json.loads(path.read_bytes()) for path in sorted(FOLDER.glob("*.json"))}

pytestmark = pytest.mark.skipif(not RECORDINGS, reason="../shared/replies is absent")


def replaying(server, recording, cuts=()):
    body = recording["body"].encode()
    chunks = [body[start:end] for start, end in pairwise([0, *cuts, len(body)])]
    return model(
        server, recording["api"], Raw(chunks, recording["status"], recording["content_type"])
    )


@pytest.mark.parametrize("split", ["whole", "at random", "every few bytes"])
@pytest.mark.parametrize("name", RECORDINGS)
def test_a_recording_reads_as_the_official_sdk_reads_it(server, name, split):
    recording = RECORDINGS[name]
    expected, size = recording["expect"], len(recording["body"].encode())
    cuts = {
        "whole": [],
        "at random": sorted(random.Random(name).sample(range(size), 40)),
        "every few bytes": range(0, size, 1 + size // 1500),
    }[split]
    adapter = replaying(server, recording, cuts)
    streamed = "event-stream" in recording["content_type"]
    if expected.get("error"):
        assert failure(adapter, streamed=streamed).message
        return

    reply = call(adapter, streamed=streamed)

    assert reply.text == expected["text"]
    calls = [{"name": made.name, "arguments": made.arguments} for made in reply.calls]
    assert calls == expected["tool_calls"]
    usage = reply.usage or Usage()
    prompt = usage.input_tokens + usage.cache_read_tokens + usage.cache_write_tokens
    assert prompt == expected["input_tokens"]
    # Gemini bills thinking that only its total shows: 109 tokens, of which 35 are the prompt.
    assert usage.output_tokens == (74 if "gemini" in name else expected["output_tokens"])
    assert reply.truncated == ("length" in name)


@pytest.mark.parametrize(
    ("name", "usage"),
    [
        ("anthropic-cache-read-write", Usage(3, 33, 1111, 418)),
        ("openai-chat-cache-read", Usage(8, 4, 4012)),
        ("openai-chat-deepseek-reasoning-tool-cached", Usage(51, 116, 512)),
        ("openai-chat-mistral-tool-call-no-type", Usage(1, 12, 76)),
        ("openai-chat-openrouter-length-cached", Usage(3, 100, 2240, 329)),
        ("openai-responses-cache-read", Usage(8, 5, 4012)),
        ("openai-responses-parallel-tools", None),
    ],
)
def test_cached_tokens_are_counted_once(server, name, usage):
    assert call(replaying(server, RECORDINGS[name])).usage == usage


@pytest.mark.parametrize(
    ("name", "reason", "billed", "words"),
    [
        ("anthropic-error-400", "rejected", False, "effort level"),
        ("anthropic-error-404", "rejected", False, "HTTP 404"),
        ("openai-chat-groq-error-400-tool-use-failed", "invalid reply", False, "validation"),
        ("openai-chat-groq-stream-error", "invalid reply", True, "did not call a tool"),
        ("openai-chat-openrouter-error-429", "rate limit", False, "rate-limited upstream"),
        ("openai-chat-openrouter-stream-error", "rejected", True, "Token limit"),
        ("openai-responses-deepseek-error-400-octet-stream", "rejected", False, "No tool output"),
    ],
)
def test_a_recorded_error_keeps_its_reason_and_words(server, name, reason, billed, words):
    error = failure(replaying(server, RECORDINGS[name]), streamed="stream-error" in name)
    assert (error.reason, error.billed) == (reason, billed)
    assert words in error.message


@pytest.mark.parametrize("name", [n for n, r in RECORDINGS.items() if "error" not in r["expect"]])
def test_a_recorded_reply_goes_back_in_a_form_that_the_sdk_accepts(server, name):
    adapter = replaying(server, RECORDINGS[name])
    call(adapter, request(HELLO, *stored(call(adapter))))
    sent = server.requests("m")[-1]
    if name == "openai-chat-mistral-content-list":
        # OpenAI's types have no such part.
        assert sent.messages[-1]["content"].pop(0)["type"] == "thinking"
    check_request(sent)
    for signed in ("signature", "encrypted_content", "reasoning_content", "redacted_thinking"):
        if f'{signed}"' in RECORDINGS[name]["body"].replace('"reasoning.encrypted_content"', ""):
            assert f'{signed}"' in json.dumps(sent.json)


def test_streamed_reasoning_details_go_back_whole_with_their_signature(server):
    adapter = replaying(server, RECORDINGS["openai-chat-openrouter-stream-signed-reasoning"])
    call(adapter, request(HELLO, *stored(call(adapter))))
    [detail] = server.requests("m")[-1].messages[-1]["reasoning_details"]
    assert detail["text"].startswith("This is")
    assert detail["signature"].startswith("Et0BCkgI")
