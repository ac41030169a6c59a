"""Streamed answers, from a provider on loopback through real workers to a reader."""

import asyncio
import json
import threading
import time

import pytest
from pydantic import BaseModel

from stepwell import (
    Allow,
    AsyncClient,
    Limits,
    Model,
    Rewrite,
    Stream,
    blocklist,
    define_tool,
)
from tests.support import ledger
from tests.support.agents import agent
from tests.support.provider_agents import (
    EVERY_API,
    SCHEMA_MODE,
    at_every_api,
    close_breakers,
    events_of,
)
from tests.support.provider_server import APIS, Reply
from tests.support.waiting import PATIENCE

SETTINGS = EVERY_API + SCHEMA_MODE
CHAT = {"model": "first", "auth": "via-openai-chat"}
OPENING = "These words fill one batch. "
STORY = "It was a dark and stormy night, and the café was shut. 🌧 " * 8


class Review(BaseModel):
    secret: str
    summary: str


@define_tool(effects="none")
def ping() -> str:
    """Answer a ping."""
    return "pong"


async def watchful(text, ctx):
    ledger.record("checked", ctx, text=text)
    if "crash" in text:
        raise ValueError(text)
    return Rewrite("other words") if "rewrite" in text else Allow()


def stuck(text, ctx):
    ledger.record("checked", ctx, text=text)
    ledger.hold(ctx.run_id)
    time.sleep(0.06)
    return Allow()


text_1, text_2, text_3 = at_every_api(
    "text", stream=True, tools=[ping], fallbacks=[Model("second", auth="via-anthropic")]
)
FIELD = {"output": Review, "stream": Stream(field="summary"), "output_retries": 1}
field_1, field_2, field_3 = at_every_api("field", via="schema", **FIELD)
tooled_1, tooled_2, tooled_3 = at_every_api("field-beside-tools", tools=[ping], **FIELD)
quiet = agent("quiet", **CHAT)
guarded = agent("guarded", **CHAT, stream=Stream(guards=[blocklist(["swordfish"]), watchful]))
redacted = agent(
    "redacted",
    **CHAT,
    output_guards=[lambda answer, ctx: Rewrite(answer.replace("swordfish", "***"))],
    stream=Stream(guards=[blocklist(["swordfish"])]),
)
slowed = agent("slowed", **CHAT, stream=Stream(guards=[stuck]))


@pytest.fixture(autouse=True)
def closed_breakers(fleet):
    close_breakers(fleet)


def batches(run):
    return [data["text"] for data in events_of(run, "output.delta")]


def told(run):
    """The run's stream, with neighbouring batches joined, and "reset" or "withheld" between."""
    said, was_text = [], False
    for event in run.events(timeout=PATIENCE):
        family, _, kind = event.type.partition(".")
        if family == "output":
            is_text = kind == "delta"
            earlier = said.pop() if is_text and was_text else ""
            said.append(earlier + event.data["text"] if is_text else kind)
            was_text = is_text
    return said


def first_batch(run):
    return next(event for event in run.events(timeout=PATIENCE) if event.type == "output.delta")


def test_nothing_streams_unless_asked_for(fleet, provider):
    provider.script("first", Reply(STORY))
    assert told(fleet.submit("quiet")) == []
    assert not provider.requests("first")[0].json.get("stream")


@pytest.mark.parametrize("api", APIS)
def test_text_is_read_while_the_model_is_still_writing(fleet, provider, api):
    go_on = threading.Event()
    provider.script("first", Reply([OPENING, go_on, STORY], reasoning="Not for the reader."))
    run = fleet.submit(f"text/{api}")
    assert first_batch(run).data == {"text": OPENING}
    go_on.set()
    assert told(run) == [OPENING + STORY] == [run.result().output]


def test_batches_are_of_24_to_512_characters_but_for_the_last(fleet, provider):
    pieces = [*"abcdefghij" * 10, "x" * 1500, *"the end"]
    provider.script("first", Reply(pieces))
    *whole, last = batches(fleet.submit("text/openai-chat"))
    assert all(24 <= len(batch) <= 512 for batch in whole)
    assert "".join([*whole, last]) == "".join(pieces)


@pytest.mark.parametrize("api", APIS)
def test_one_field_of_a_typed_answer_streams_as_plain_text(fleet, provider, api):
    review = {"secret": "not this", "summary": f'"{STORY}"\n'}
    provider.script("first", Reply(json.dumps(review)))
    run = fleet.submit(f"field/{api}")
    assert len(batches(run)) > 1
    assert (told(run), run.result().output) == ([review["summary"]], review)


@pytest.mark.parametrize("api", APIS)
def test_the_field_streams_when_the_answer_is_a_tools_arguments(fleet, provider, api):
    review = {"secret": "not this", "summary": STORY}
    provider.script("first", Reply("Here you are.", [("final_answer", review)]))
    run = fleet.submit(f"field-beside-tools/{api}")
    assert len(batches(run)) > 1
    assert (told(run), run.result().output) == ([STORY], review)


@pytest.mark.parametrize("api", APIS)
def test_an_overload_after_some_text_resets_and_the_fallback_answers(fleet, provider, api):
    provider.script("first", Reply([OPENING], breaks="overloaded"))
    provider.script("second", Reply(STORY))
    run = fleet.submit(f"text/{api}")
    assert told(run) == [OPENING, "reset"] * 3 + [STORY]
    assert run.result().output == STORY


def test_talk_before_a_tool_call_is_reset(fleet, provider):
    provider.script("first", Reply([OPENING], [("ping", {})]), Reply("Done."))
    assert told(fleet.submit("text/anthropic")) == [OPENING, "reset", "Done."]


def test_an_invalid_answer_is_reset_before_the_next(fleet, provider):
    valid = json.dumps({"secret": "", "summary": "Good."})
    provider.script("first", Reply(json.dumps({"summary": "Bad."})), Reply(valid))
    assert told(fleet.submit("field/openai-chat")) == ["Bad.", "reset", "Good."]


def test_a_term_split_over_two_batches_silences_the_call_and_not_the_answer(fleet, provider):
    pieces = [f"{OPENING}sword", f"fish. {OPENING}", STORY]
    provider.script("first", Reply(pieces))
    run = fleet.submit("guarded")
    assert told(run) == [pieces[0], "withheld"]
    assert "stream guard 'blocklist'" in events_of(run, "output.withheld")[0]["reason"]
    assert run.result().output == "".join(pieces)


def test_each_batch_is_checked_with_the_512_characters_before_it(fleet, provider):
    provider.script("first", Reply([f"{number:03} {OPENING}" for number in range(40)]))
    run, sent, expected = fleet.submit("guarded"), "", []
    for batch in batches(run):
        expected.append(sent[-512:] + batch)
        sent += batch
    assert len(sent) > 1024
    assert [entry["text"] for entry in fleet.ledger("checked", run)] == expected


@pytest.mark.parametrize("word", ["crash", "rewrite"])
def test_a_guard_that_does_not_plainly_allow_withholds(fleet, provider, word):
    provider.script("first", Reply([OPENING, f"{word} 4471 {OPENING}"]))
    run = fleet.submit("guarded")
    assert told(run) == [OPENING, "withheld"]
    assert f"{word} 4471" not in f"{list(run.events())} {fleet.logs}"


def test_a_retry_streams_again_after_a_call_was_silenced(fleet, provider):
    provider.script("first", Reply([f"swordfish {OPENING}"], breaks="cut"), Reply("Fine."))
    assert told(fleet.submit("guarded")) == ["withheld", "reset", "Fine."]


def test_what_both_kinds_of_guard_keep_back_is_in_no_event(fleet, provider):
    provider.script("first", Reply([OPENING, "It is swordfish."]))
    run = fleet.submit("redacted")
    assert run.result(PATIENCE).output == f"{OPENING}It is ***."
    assert "swordfish" not in f"{list(run.events())} {run.inspect()}"


def test_a_slow_guard_does_not_hold_up_the_model_and_the_stream_catches_up(fleet, provider):
    provider.script("first", Reply([OPENING, 0.2, *[OPENING] * 40]))
    run = fleet.submit("slowed")
    fleet.wait_for_entries("checked", run)
    provider.wait_until_idle("first")
    fleet.release(run.id)
    assert told(run) == [OPENING * 41]
    assert len(batches(run)) < 41


def test_no_more_than_max_output_bytes_is_streamed(fleet, provider):
    provider.script("first", Reply(["é" * 30] * 10))
    run = fleet.submit("text/openai-chat", limits=Limits(max_output_bytes=130))
    assert told(run) == ["é" * 60, "withheld"]
    assert run.result().error.code == "LIMIT_EXCEEDED"


@pytest.mark.parametrize("api", APIS)
def test_a_reader_that_reconnects_misses_nothing_and_a_cancel_hangs_up(fleet, provider, api):
    go_on, more = threading.Event(), "And these fill the next one."
    provider.script("first", Reply([OPENING, go_on, more, threading.Event()]))
    run = fleet.submit(f"text/{api}")
    heard = first_batch(run)
    go_on.set()
    resumed = fleet.client.run(run.id).events(after=heard.number, timeout=PATIENCE)
    following = next(resumed)
    assert (following.number, following.data) == (heard.number + 1, {"text": more})
    run.cancel()
    assert [event.type for event in resumed] == ["model.failed", "output.reset", "run.completed"]
    assert provider.requests("first")[0].closed.wait(PATIENCE)


def test_a_stream_reads_the_same_from_any_event_number_and_on_either_client(fleet, provider):
    provider.script("first", Reply(STORY))
    run = fleet.submit("text/openai-chat")
    events = list(run.events(timeout=PATIENCE))
    assert [event.number for event in events] == list(range(1, len(events) + 1))
    for after in range(len(events) + 2):
        assert list(run.events(after, timeout=PATIENCE)) == events[after:]

    async def read():
        async with AsyncClient(fleet.redis.url, namespace=fleet.namespace) as client:
            return [event async for event in client.run(run.id).events(after=3)]

    assert asyncio.run(read()) == events[3:]


def test_text_from_a_killed_worker_is_reset_by_its_successor(fleet, provider):
    provider.script("first", Reply([OPENING, threading.Event()]), Reply(STORY))
    run = fleet.submit("guarded")
    first_batch(run)
    # This comes last, since it leaves the module's fleet with one worker.
    fleet.worker(fleet.ledger("checked", run)[0]["pid"]).kill()
    assert told(run) == [OPENING, "reset", STORY]
