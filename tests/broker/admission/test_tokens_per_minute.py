"""A provider's tokens_per_minute, across real workers."""

import threading

import pytest

from stepwell import Hooks, Limits, Model, Usage
from tests.support import ledger
from tests.support.agents import agent
from tests.support.provider_agents import attempts, provider_table, wait_until_waitlisted
from tests.support.provider_server import Failure, Reply
from tests.support.waiting import PATIENCE

LIMIT = 10_000
SETTINGS = provider_table("metered", more=f"free = true\ntokens_per_minute = {LIMIT}")
SETTINGS += provider_table("open")

# With the default cap of 4,096 tokens on a reply, two calls fit in the limit and three don't.
noted = Hooks(before_model_call=lambda event, ctx: ledger.record("calling", ctx))
talker = agent("talker", model="m", auth="metered", hooks=noted)
spared = agent("spared", model="m", auth="metered", fallbacks=[Model("spare", auth="open")])
free = agent("free", model="spare", auth="open")


class Minute:
    def __init__(self, fleet):
        self.redis, self.key = fleet.redis.raw, fleet.store.keys.rate_limit("metered")
        self.entries = fleet.store.keys.recent_tokens(self.key)

    @property
    def tokens(self):
        counts = [int(entry.split()[0]) for entry in self.redis.zrange(self.entries, 0, -1)]
        assert int(self.redis.hget(self.key, "tokens") or 0) == sum(counts)
        return sum(counts)

    def elapse(self):
        for entry in self.redis.zrange(self.entries, 0, -1):
            self.redis.zadd(self.entries, {entry: 0}, xx=True)


@pytest.fixture
def minute(fleet):
    minute = Minute(fleet)
    # As its expiry would, which leaves the sum behind.
    minute.redis.delete(minute.entries)
    return minute


def prompts(provider):
    return [seen.messages[-1]["content"][:5] for seen in provider.requests("m")]


def test_calls_wait_on_no_worker_until_a_reservation_is_corrected(fleet, provider, minute):
    answer = threading.Event()
    provider.script("m", Reply("ok", usage=Usage(10, 5, 20, 15), wait=answer))
    more_than_the_fleets_slots = 40
    runs = fleet.client.submit_many("talker", ["go"] * more_than_the_fleets_slots)
    wait_until_waitlisted(fleet, minute.key, len(runs) - 2)
    provider.wait_for("m", 2)
    assert 2 * 4096 < minute.tokens <= LIMIT
    provider.script("spare", Reply("through"))
    assert fleet.run("free").output == "through"
    answer.set()
    assert {run.result(PATIENCE).output for run in runs} == {"ok"}
    assert (provider.peak["m"], minute.tokens) == (2, 50 * len(runs))


def test_used_tokens_count_for_a_minute_and_small_calls_do_not_pass_a_large_one(
    fleet, provider, minute
):
    provider.script("m", Reply("ok", usage=Usage(6000, 1)))
    fleet.run("talker", "first")
    large = fleet.submit("talker", "large")
    wait_until_waitlisted(fleet, minute.key)
    small = fleet.submit("talker", "small", limits=Limits(max_output_tokens=10))
    wait_until_waitlisted(fleet, minute.key, 2)
    assert (prompts(provider), large.status()) == (["first"], "queued")
    provider.script("m", Reply("ok"))
    minute.elapse()
    assert [run.result(PATIENCE).output for run in (large, small)] == ["ok", "ok"]
    assert minute.tokens == 30


def test_a_call_turned_away_holds_nothing_and_one_of_unknown_size_its_reservation(
    fleet, provider, minute
):
    provider.script("m", Failure(400), Reply("ok", usage=None))
    fleet.run("talker")
    assert minute.tokens == 0
    fleet.run("talker")
    assert minute.tokens > 4096


def test_a_call_that_might_pass_the_limit_has_a_minute_to_itself(fleet, provider, minute):
    answer = threading.Event()
    provider.script("m", Reply("ok"), Reply("ok", wait=answer))
    fleet.run("talker")
    run = fleet.submit("talker", "x" * LIMIT)
    wait_until_waitlisted(fleet, minute.key)
    minute.elapse()
    provider.wait_for("m", 2)
    assert minute.tokens == LIMIT
    answer.set()
    assert run.result(PATIENCE).output == "ok"


@pytest.mark.parametrize(("size", "cap"), [(4 * LIMIT, 100), (1, LIMIT)])
def test_a_call_larger_than_the_limit_falls_back_or_fails_and_never_waits(
    fleet, provider, minute, size, cap
):
    provider.script("m", Reply("ok"))
    provider.script("spare", Reply("ok"))
    fleet.run("talker")
    text, limits = "x" * size, Limits(max_output_tokens=cap)
    error = fleet.run("talker", text, limits=limits).error
    assert error.code == "LIMIT_EXCEEDED" and "providers.metered.tokens_per_minute" in error.message
    assert attempts(fleet.submit("spared", text, limits=limits)) == [("spare", "completed")]
    assert len(provider.requests("m")) == 1


def test_a_session_s_older_turns_give_way_to_the_limit(fleet, provider, minute):
    provider.script("m", Reply("ok"))
    for letter in "abc":
        minute.elapse()
        assert fleet.run("talker", letter * LIMIT, session_id="s").output == "ok"
    sent = provider.requests("m")[-1].messages
    assert [message["content"][0] for message in sent if message["role"] == "user"] == ["b", "c"]


def test_a_killed_worker_s_tokens_come_back_with_the_minute(fleet, provider, minute):
    provider.script("m", Reply("never", wait=threading.Event()), Reply("ok"))
    run = fleet.submit("talker", limits=Limits(max_output_tokens=6000))
    provider.wait_for("m")
    # This comes last, since it leaves the module's fleet with one worker.
    fleet.worker(fleet.ledger("calling", run)[-1]["pid"]).kill()
    wait_until_waitlisted(fleet, minute.key)
    minute.elapse()
    assert run.result(PATIENCE).output == "ok"
    assert minute.tokens == 15
    fields = fleet.redis.raw.hkeys(fleet.store.keys.run(run.id))
    assert not [field for field in fields if field.startswith(b"tokens:")]
