"""A session's window at a paid provider, where size is money."""

from stepwell import Limits, usd
from tests.support.agents import agent
from tests.support.provider_agents import attempts, provider_table
from tests.support.provider_server import Failure, Reply

SETTINGS = provider_table("paid", more="prices.m = { input = 10, output = 1 }")

chat = agent("chat", model="m", auth="paid", limits=Limits(max_cost_micros=usd("0.20")))


def last_sent(provider):
    messages = provider.requests("m")[-1].messages
    return [message["content"][0] for message in messages if message["role"] == "user"]


def test_earlier_turns_give_way_to_the_cost_limit_and_a_turn_over_it_is_forgotten(fleet, provider):
    provider.script("m", Reply("ok"))
    texts = ["a" * 7000, "X" * 200_000, "b" * 7000, "c" * 7000]
    statuses = [fleet.run("chat", text, session_id="costly").status for text in texts]
    assert statuses == ["succeeded", "blocked", "succeeded", "succeeded"]
    assert last_sent(provider) == ["b", "c"]


def test_only_a_rejection_for_size_is_tried_again_with_fewer_turns(fleet, provider):
    provider.script("m", Reply("ok"))
    for text in ("a" * 3000, "b"):
        fleet.run("chat", text, session_id="long")
    provider.script("m", Failure(400, "unknown parameter"), Failure(413), Reply("ok"))
    assert attempts(fleet.submit("chat", "c", session_id="long")) == [("m", "rejected")]
    retried = attempts(fleet.submit("chat", "d", session_id="long"))
    assert retried == [("m", "rejected"), ("m", "completed")]
    assert last_sent(provider) == ["b", "d"]
