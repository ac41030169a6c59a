"""A request that overflows the model's context is made smaller, and its size is remembered."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stepwell import Limits, Model, ModelError, Usage, usd
from stepwell_shared.records.messages import Message, Opaque, ToolCall
from stepwell_shared.values import size_of
from stepwell_workers.steps.model.window.shortening import least_with_its_input, shortened
from tests.support.agents import agent
from tests.support.conversations import fill
from tests.support.fleet import results_in
from tests.support.provider_agents import (
    EVERY_API,
    at_every_api,
    attempts,
    events_of,
    provider_table,
)
from tests.support.provider_server import APIS, Failure, Reply
from tests.support.waiting import PATIENCE
from tests.workers.providers.wire import body

SETTINGS = EVERY_API + provider_table("paid", "anthropic", "prices.m = { input = 1, output = 1 }")
WINDOW = 20_000
CHAT = "chat/openai-chat"
FITS, OVERFLOWS = ("m", "completed"), ("m", "rejected")

one, two, three = at_every_api("chat", "m", tools=[fill])
spared = agent(
    "spared", model="m", auth="via-anthropic", fallbacks=[Model("big", auth="via-anthropic")]
)
paid = agent("paid", model="m", auth="paid")


def narrow(*steps, words="prompt is too long: {} tokens > {} maximum"):
    """A model with room for WINDOW bytes, which gives `steps` as its replies and then answers."""
    replies = list(steps)

    def reply(seen):
        if len(seen.body) > WINDOW:
            return Failure(400, words.format(len(seen.body), WINDOW))
        return replies.pop(0) if replies else Reply("ok")

    return reply


def filling(size, text=""):
    return Reply(text, [("fill", {"size": size})])


def last_sent(provider, model="m"):
    return provider.requests(model)[-1].body.decode()


@pytest.mark.parametrize("api", APIS)
def test_a_session_overflows_once_and_keeps_its_newest_turns(fleet, provider, api):
    provider.script("m", narrow())
    name, texts = f"chat/{api}", [letter * 3000 for letter in "abcdefghij"]
    tried = [attempts(fleet.submit(name, text, session_id="long")) for text in texts]
    assert tried == [[FITS]] * 6 + [[OVERFLOWS, FITS]] + [[FITS]] * 3
    assert [text[0] for text in texts if text in last_sent(provider)] == list("fghij")
    stored = fleet.client.sessions.messages(name, "long")
    assert [message.content for message in stored if message.role == "user"] == texts


def test_what_fitted_outlasts_a_turn_that_fails(fleet, provider):
    provider.script("m", narrow())
    for letter in "abc":
        fleet.run(CHAT, letter * 8000, session_id="failing")
    provider.script("m", filling(1), Failure(401), narrow())
    assert fleet.run(CHAT, "d" * 8000, session_id="failing").status == "failed"
    assert attempts(fleet.submit(CHAT, "e" * 8000, session_id="failing")) == [FITS]


def test_older_turns_go_before_any_result_is_cut(fleet, provider):
    provider.script("m", narrow(Reply("ok"), filling(15_000), words="Input is too long."))
    fleet.run(CHAT, "a" * 8000, session_id="ordered")
    assert attempts(fleet.submit(CHAT, "b", session_id="ordered")) == [FITS, OVERFLOWS, FITS]
    assert "x" * 15_000 in last_sent(provider) and "aaaa" not in last_sent(provider)


def test_a_large_result_is_cut_in_the_middle_for_this_step_and_later_ones(fleet, provider):
    provider.script("m", narrow(filling(500_000), filling(300_000), filling(10)))
    run = fleet.submit(CHAT)
    assert attempts(run) == [FITS, OVERFLOWS, FITS, FITS, FITS]
    first, _, small = provider.requests("m")[-1].results
    head, mark, tail = first.split("\n")
    assert f"{500_000 - len(head + tail):,} characters are cut" in mark
    assert (len(head) > 2000, len(tail) > 2000, small) == (True, True, "x" * 10)
    assert list(map(len, results_in(run))) == [500_000, 300_000, 10]


def test_a_long_run_s_oldest_replies_go_and_their_calls_are_named(fleet, provider):
    provider.script("m", narrow(*[filling(900, "y" * 900)] * 14))
    run = fleet.submit(CHAT, "the task")
    assert run.result(PATIENCE).output == "ok"
    sent = provider.requests("m")[-1]
    assert sent.messages[1]["content"].startswith("the task\n")
    assert f"fill x{14 - len(sent.results)}." in sent.messages[1]["content"]


def test_only_a_newest_message_that_cannot_fit_alone_fails_and_says_so(fleet, provider):
    provider.script("m", narrow())
    fleet.run(CHAT, "before", session_id="huge")
    run = fleet.submit(CHAT, "x" * WINDOW, session_id="huge")
    assert attempts(run) == [OVERFLOWS, OVERFLOWS]
    assert "newest message alone doesn't fit" in run.result().error.message
    assert attempts(fleet.submit(CHAT, "after", session_id="huge")) == [FITS]
    assert "before" in last_sent(provider)


def test_a_fallback_takes_what_cannot_fit_with_a_window_of_its_own(fleet, provider):
    provider.script("m", narrow())
    provider.script("big", Reply("ok"))
    fleet.run("spared", "before", session_id="s")
    run = fleet.submit("spared", "x" * WINDOW, session_id="s")
    assert attempts(run) == [OVERFLOWS, OVERFLOWS, ("big", "completed")]
    assert "before" in last_sent(provider, "big")


def test_a_provider_that_calls_everything_too_large_ends_the_run_in_a_few_tries(fleet, provider):
    barely = Failure(400, "prompt is too long: 100001 tokens > 100000 maximum")
    provider.script("m", filling(1_000_000), barely)
    run = fleet.submit(CHAT, "x" * 500_000)
    assert run.result(PATIENCE).error.code == "MODEL_FAILED"
    sizes = [len(seen.body) for seen in provider.requests("m")[1:]]
    assert sizes == sorted(set(sizes), reverse=True) and len(sizes) < 16


def test_a_try_after_a_paid_overflow_is_reserved_like_any_other(fleet, provider):
    usage = {"input_tokens": 9000, "output_tokens": 10}
    full = body({"content": [], "stop_reason": "model_context_window_exceeded", "usage": usage})
    for cap, status, cost in [(usd(1), "succeeded", 9025), (12_000, "blocked", 9010)]:
        provider.script("m", Reply("ok"), full, Reply("ok", usage=Usage(10, 5)))
        limits = Limits(max_cost_micros=cap, max_output_tokens=100)
        fleet.run("paid", "a" * 5000, session_id=status, limits=limits)
        run = fleet.submit("paid", "b" * 5000, session_id=status, limits=limits)
        assert (run.result(PATIENCE).status, run.result().cost_micros) == (status, cost)
        assert len(events_of(run, "model.failed")) == 1


sizes = st.sampled_from([0, 150, 1100, 9000])


@settings(max_examples=60)
@given(
    sizes, st.lists(st.tuples(sizes, sizes, sizes), min_size=1, max_size=6), st.integers(0, 40_000)
)
def test_a_shortened_turn_fits_if_it_can_and_every_call_keeps_its_result(first, rounds, room):
    turn = [Message("user", "é" * first)]
    for number, (thought, argument, result) in enumerate(rounds):
        made = ToolCall("write", {"lines": ["a" * argument]}, f"c{number}")
        turn.append(Message("assistant", "", (made,), opaque=Opaque("o", "t" * thought)))
        turn.append(Message("tool", "r" * result, call_id=made.id, name="write"))
    sent = shortened(turn, room)
    assert size_of(sent) <= max(room, 1500)
    assert [m.calls[0].id for m in sent[1::2]] == [m.call_id for m in sent[2::2]]
    assert sent[-1].call_id == turn[-1].call_id
    if room >= least_with_its_input(turn):
        assert sent[0].content.startswith(turn[0].content)


def cramped(request):
    if size_of(request.messages) > WINDOW:
        # Adapters often hand on their SDK's exception in place of a message.
        return ModelError("rejected", ValueError("Full."), billed=False, overflow=True)
    return "ok" if len(request.messages) > 1 else ToolCall("fill", {"size": 2 * WINDOW})


adapted = agent("adapted", [cramped] * 2, tools=[fill])


def test_an_adapter_can_say_that_its_model_overflowed(fleet):
    assert fleet.run("adapted").output == "ok"
