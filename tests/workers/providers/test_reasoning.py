"""Reasoning goes back as each provider wants it, and stays out where it would be refused."""

import json
from hashlib import sha256

import msgspec
import pytest
from msgspec.structs import replace

from stepwell_shared.records.messages import Message
from tests.support.provider_server import Failure, Reply
from tests.workers.providers.wire import (
    ADD,
    HELLO,
    body,
    call,
    delta,
    failure,
    model,
    request,
    sse,
    stored,
)

CLAUDE = "claude-sonnet-5-5"
BOUND = "Invalid `signature` in `thinking` block. The block is bound to a different conversation."
CALL = {"tool_calls": [{"index": 0, "id": "c", "function": {"name": "add", "arguments": "{}"}}]}


def bound_to(sent, count):
    before = [sent.get("system"), sent.get("tools"), sent["messages"][:count]]
    return sha256(json.dumps(before).encode()).hexdigest()


def thoughts(sent):
    messages = enumerate(sent["messages"])
    return [(at, b["thinking"]) for at, m in messages for b in m["content"] if "thinking" in b]


def strict_claude(seen):
    """Refuse thinking unless all that is before it is as it was, earlier thinking included."""
    if any(thought != bound_to(seen.json, at) for at, thought in thoughts(seen.json)):
        return Failure(400, BOUND)
    return Reply(calls=[("add", {})], reasoning=bound_to(seen.json, len(seen.messages)))


class Conversation:
    def __init__(self, server, name):
        self.server, self.name, self.messages = server, name, [HELLO]
        self.adapter = model(server, "anthropic", strict_claude, id=name)
        self.asked = request(tools=[ADD])

    def go_on(self):
        """Return how many thoughts went back in each request that the next reply took."""
        before = len(self.server.requests(self.name))
        reply = call(self.adapter, replace(self.asked, messages=self.messages))
        saved = msgspec.json.encode([*self.messages, *stored(reply, before)])
        self.messages = msgspec.json.decode(saved, type=list[Message])
        return [len(thoughts(seen.json)) for seen in self.server.requests(self.name)[before:]]


@pytest.mark.parametrize("change", ["instructions", "tools", "window", "result"])
def test_after_a_change_claude_gets_only_the_thinking_that_still_holds(server, change):
    talk = Conversation(server, CLAUDE)
    assert [talk.go_on() for _ in range(3)] == [[0], [1], [2]]
    if change == "window":
        del talk.messages[1:3]
    elif change == "result":
        talk.messages[2] = replace(talk.messages[2], content="cut")
    else:
        talk.asked = replace(talk.asked, **{change: "Be kind." if change[0] == "i" else []})
    before_it = int(change == "result")
    assert [talk.go_on() for _ in range(3)] == [[before_it + count] for count in range(3)]


def test_a_change_that_is_rolled_back_leaves_no_gap_between_thoughts(server):
    talk = Conversation(server, CLAUDE)
    counts = []
    for instructions in "ABABA":
        talk.asked = replace(talk.asked, instructions=instructions)
        counts += talk.go_on()
    assert counts == [0, 0, 1, 1, 2]


def test_under_a_gateway_s_own_name_one_refusal_teaches_the_rule(server):
    talk = Conversation(server, "smart")
    talk.go_on()
    talk.asked = replace(talk.asked, instructions="Be kind.")
    assert [talk.go_on(), talk.go_on()] == [[1, 0], [1]]
    talk.asked = replace(talk.asked, instructions="Be quick.")
    assert talk.go_on() == [0]


def test_thinking_that_an_earlier_release_stored_is_refused_once_and_then_stays_out(server):
    talk = Conversation(server, CLAUDE)
    talk.go_on()
    talk.messages[1] = replace(talk.messages[1], opaque=replace(talk.messages[1].opaque, prefix=""))
    talk.asked = replace(talk.asked, instructions="Be kind.")
    assert [talk.go_on(), talk.go_on()] == [[1, 0], [1]]


@pytest.mark.parametrize("name", ["claude-haiku-4-5", "deepseek-v4-pro"])
def test_a_model_that_binds_nothing_keeps_its_thinking_through_a_change(server, name):
    adapter = model(server, "anthropic", Reply(calls=[("add", {})], reasoning="Hmm"), id=name)
    call(adapter, replace(request(HELLO, *stored(call(adapter))), instructions="Be kind."))
    assert thoughts(server.requests(name)[-1].json) == [(1, "Hmm")]


def test_a_refusal_that_leaving_reasoning_out_does_not_cure_is_reported(server, api):
    steps = [Reply("Hi", reasoning="Hmm"), Failure(400, "reasoning.effort is unsupported")]
    adapter = model(server, api, *steps)
    assert failure(adapter, request(HELLO, *stored(call(adapter)), HELLO)).reason == "rejected"
    assert len(server.requests("m")) == 3


def test_a_server_that_takes_none_of_its_reasoning_back_is_not_sent_it_again(server):
    def picky(seen):
        if any("reasoning_content" in message for message in seen.messages):
            return Failure(400, "property 'messages.2.reasoning_content' is unsupported")
        return Reply(calls=[("add", {})], reasoning="Hmm")

    adapter, history = model(server, "openai-chat", picky), [HELLO]
    for turn in range(4):
        history += stored(call(adapter, request(*history)), turn)
    assert len(server.requests("m")) == 5


def block(**fields):
    return {"type": "thinking", **fields}


def mistral(text):
    return block(thinking=[{"type": "text", "text": text}])


@pytest.mark.parametrize(
    ("pieces", "back"),
    [
        ([{"reasoning": "One "}, {"reasoning": "two"}], {"reasoning": "One two"}),
        ([{"reasoning_content": ""}], {"reasoning_content": ""}),
        ([{"reasoning": {"odd": 1}}], {}),
        (
            [
                {
                    "reasoning": "One",
                    "reasoning_details": [{"type": "reasoning.text", "text": "One"}],
                }
            ],
            {"reasoning_details": [{"type": "reasoning.text", "text": "One"}]},
        ),
        (
            [{"thinking_blocks": [block(thinking=t, signature=s)]} for t, s in ["bs", "cz"]],
            {
                "thinking_blocks": [
                    block(thinking="b", signature="s"),
                    block(thinking="c", signature="z"),
                ]
            },
        ),
        (
            [
                {"thinking_blocks": [one]}
                for one in (block(thinking="a"), block(thinking="b", signature="s"))
            ],
            {"thinking_blocks": [block(thinking="ab", signature="s")]},
        ),
        (
            [{"content": [mistral("One ")]}, {"content": [mistral("two")]}, {"content": "Hi"}],
            {"content": [mistral("One two"), {"type": "text", "text": "Hi"}]},
        ),
    ],
)
def test_chat_reasoning_goes_back_in_the_field_that_it_came_in(server, pieces, back):
    events = sse(*(delta(**piece) for piece in pieces), delta("tool_calls", **CALL))
    adapter = model(server, "openai-chat", events)
    call(adapter, request(HELLO, *stored(call(adapter))))
    sent = server.requests("m")[-1].messages[2]
    assert (
        sent | {"tool_calls": []} == {"role": "assistant", "content": None, "tool_calls": []} | back
    )


@pytest.mark.parametrize(
    ("name", "demanded"),
    [("google/gemini-3.5-flash", "thought_signature"), ("deepseek-v4-pro", "reasoning_content")],
)
def test_behind_a_gateway_another_model_s_call_gets_what_this_one_demands(server, name, demanded):
    history = stored(call(model(server, "openai-chat", body({"choices": [{"message": CALL}]}))))
    call(model(server, "openai-chat", Reply("Hi"), id=name), request(HELLO, *history))
    assert demanded in json.dumps(server.requests(name)[0].json)
