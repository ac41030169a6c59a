"""Retries, fallbacks and the breaker, on real workers that call a provider on loopback."""

import itertools
import threading

import pytest

from stepwell import Limits, Model, define_tool, usd
from tests.support.agents import agent
from tests.support.fleet import QUICK
from tests.support.provider_agents import (
    EVERY_API,
    at_every_api,
    attempts,
    close_breakers,
    events_of,
    provider_table,
    wait_until_waitlisted,
)
from tests.support.provider_server import APIS, Failure, Raw, Reply
from tests.support.waiting import PATIENCE, wait_for

KEY = "sk-test-4f9a7c21e8b3"
PRICED = 'api_key_env = "PAID_KEY"\nprices.first = { input = 1, output = 2 }'
SETTINGS = EVERY_API + provider_table("paid", more=PRICED)
FLEET = {"env": {"PAID_KEY": KEY}, "timing": QUICK | {"breaker_cooldown": 600}}


@define_tool(effects="none")
def ping() -> str:
    """Answer a ping."""
    return "pong"


SECOND = Model("second", auth="via-anthropic")
alone = agent("alone", model="first", auth="via-openai-chat")
backed = agent(
    "backed",
    model="first",
    auth="via-openai-chat",
    fallbacks=[SECOND, Model("third", auth="via-openai-responses")],
    tools=[ping],
)
hasty = agent("hasty", model=Model("first", auth="via-openai-chat", timeout=0.3))
paid = agent("paid", model="first", auth="paid", limits=Limits(max_cost_micros=usd(1)))
chat, responses, anthropic = at_every_api("streamer", stream=True)


@pytest.fixture(autouse=True)
def closed_breakers(fleet):
    close_breakers(fleet)


@pytest.fixture
def breaker(fleet):
    return fleet.store.keys.breaker("via-openai-chat", "first")


@pytest.fixture
def open_breaker(fleet, provider, breaker):
    provider.script("first", Failure(503))
    assert fleet.run("alone").error.code == "MODEL_FAILED"
    return breaker


def end_cooldown(fleet, breaker):
    fleet.redis.raw.hset(breaker, "open_until", 0)


def test_a_passing_failure_is_retried_after_a_growing_delay(fleet, provider):
    provider.script("first", Failure(500), Failure(429), Reply("ok"))
    run = fleet.submit("alone")
    assert run.result(PATIENCE).output == "ok"
    assert [why for _, why in attempts(run)] == ["unavailable", "rate limit", "completed"]
    one, two, three = (request.at for request in provider.requests("first"))
    assert two - one >= QUICK["retry_delay"]
    assert three - two >= 2 * QUICK["retry_delay"]


def test_a_retry_three_leases_away_holds_no_worker_and_runs_once(new_fleet, provider):
    settings, lease = SETTINGS.replace("$provider", provider.url), 1
    fleet = new_fleet(settings=settings, timing=QUICK | {"lease": lease}, env=FLEET["env"])
    fleet.start_worker(concurrency=1)
    later = Failure(429, headers={"retry-after": str(3 * lease)})
    provider.script("first", later, Reply("meanwhile"), Reply("at last"))
    run = fleet.submit("alone")
    wait_for(lambda: run.status() == "waiting")
    assert fleet.run("alone").output == "meanwhile"
    assert run.result(PATIENCE).output == "at last"
    fleet.wait_until_at_rest()
    refused, _, retried = provider.requests("first")
    assert retried.at - refused.at >= 3 * lease


def test_a_retry_after_the_deadline_gives_way_to_the_fallback(fleet, provider):
    provider.script("first", Failure(429, headers={"retry-after": "1e300"}))
    provider.script("second", Reply("ok"))
    assert attempts(fleet.submit("backed")) == [("first", "rate limit"), ("second", "completed")]


def test_a_cancel_ends_the_wait_for_a_retry_and_asks_no_fallback(fleet, provider):
    provider.script("first", Failure(429, headers={"retry-after": "600"}))
    provider.script("second", Reply("too late"))
    run = fleet.submit("backed")
    wait_for(lambda: run.status() == "waiting")
    run.cancel()
    assert run.result(PATIENCE).status == "cancelled"
    fleet.wait_until_at_rest()
    assert (len(provider.requests("first")), provider.requests("second")) == (1, [])


def test_a_cancel_in_a_call_asks_no_fallback_and_is_not_held_against_the_model(
    fleet, provider, breaker
):
    provider.script("first", Reply(wait=threading.Event()))
    provider.script("second", Reply("too late"))
    run = fleet.submit("backed")
    (request,) = provider.wait_for("first")
    run.cancel()
    assert request.closed.wait(PATIENCE)
    fleet.wait_until_at_rest()
    assert attempts(run) == [("first", "cancelled")]
    assert not provider.requests("second")
    assert not fleet.redis.raw.exists(breaker)


def test_fallbacks_go_in_order_each_with_retries_of_its_own(fleet, provider):
    provider.script("first", Failure(500))
    provider.script("second", Failure(529), Reply("no", stop="refusal"))
    provider.script("third", Failure(408), Failure(408), Reply("ok"))
    assert attempts(fleet.submit("backed")) == [
        *[("first", "unavailable")] * 3,
        ("second", "unavailable"),
        ("second", "refused"),
        *[("third", "timeout")] * 2,
        ("third", "completed"),
    ]


def test_the_next_turn_starts_again_from_the_first_model(fleet, provider):
    provider.script("first", Failure(400), Reply("ok"))
    provider.script("second", Reply(calls=[("ping", {})]))
    run = fleet.submit("backed")
    assert [model for model, _ in attempts(run)] == ["first", "second", "first"]
    assert provider.requests("first")[-1].results == ["pong"]


@pytest.mark.parametrize(
    ("step", "tries", "words"),
    [
        (Failure(401, "Bad key"), 1, "(authentication): HTTP 401: Bad key. Check the key in PAID_"),
        (Failure(429, "Slow"), 3, "(rate limit): HTTP 429: Slow. Set requests_per_minute in [pro"),
        (Failure(503, "Down."), 3, "(unavailable): HTTP 503: Down. Check the server and base_url"),
        (Failure(404, "No model"), 1, "(rejected): HTTP 404: No model. Check the model's id"),
        (Reply(stop="refusal"), 1, "(refused): the provider's content filter stopped it. Change"),
    ],
    ids=["authentication", "rate limit", "unavailable", "rejected", "refused"],
)
def test_the_error_says_which_model_why_and_what_to_do(fleet, provider, step, tries, words):
    provider.script("first", step)
    outcome = fleet.run("paid")
    assert (outcome.status, outcome.error.code) == ("failed", "MODEL_FAILED")
    assert outcome.error.message.startswith(f"model 'first' failed {words}")
    assert len(provider.requests("first")) == tries


def test_a_key_that_the_provider_echoes_is_in_no_event_or_log(fleet, provider):
    provider.script("first", Failure(401, f"Incorrect key: {KEY}"))
    run = fleet.submit("paid")
    assert "Incorrect key: [key]" in run.result(PATIENCE).error.message
    assert provider.requests("first")[0].headers["authorization"] == f"Bearer {KEY}"
    assert KEY not in f"{list(run.events())} {run.inspect()} {fleet.logs}"


def test_a_refused_call_is_free_and_a_broken_one_costs_its_ceiling(fleet, provider):
    provider.script("first", Failure(429), Raw(b'{"choices": [{"mess'), Reply("ok"))
    run = fleet.submit("paid")
    refused, broken = events_of(run, "model.failed")
    assert (refused["cost_micros"], refused["unconfirmed"]) == (0, False)
    assert broken["unconfirmed"]
    assert broken["cost_micros"] > 4096 * 2
    outcome = run.result()
    assert outcome.unconfirmed_micros == broken["cost_micros"]
    assert outcome.cost_micros == broken["cost_micros"] + 10 * 1 + 5 * 2


BAD_REPLIES = {
    "cut off": lambda _: Raw([b"HTTP/1.1 200 OK\r\ncontent-length: 99\r\n\r\n{"], status=None),
    "not JSON": lambda _: Raw(b"upstream connect error"),
    "a web page": lambda _: Raw(b"<html><h1>Sign in</h1></html>", content_type="text/html"),
    "other JSON": lambda _: Raw(b'{"choices": 7}'),
    "endless": lambda _: Raw(itertools.repeat(b" " * 2**20, 1024)),
}


@pytest.mark.parametrize("kind", BAD_REPLIES)
def test_a_bad_reply_is_a_model_failure_to_retry(fleet, provider, kind):
    provider.script("first", BAD_REPLIES[kind], Reply("ok"))
    reason = "unavailable" if kind == "cut off" else "invalid reply"
    assert attempts(fleet.submit("alone")) == [("first", reason), ("first", "completed")]


def test_a_reply_that_drips_is_hung_up_on_at_the_models_timeout(fleet, provider):
    provider.script("first", Raw([b" ", 0.05] * 2000))
    error = fleet.run("hasty").error
    assert "(timeout): no complete reply within 0.3 s. Raise the Model's timeout" in error.message
    requests = provider.wait_for("first", 3)
    assert [request.closed.wait(PATIENCE) for request in requests] == [True] * 3


@pytest.mark.parametrize("api", APIS)
def test_a_stream_that_just_stops_is_retried(fleet, provider, api):
    provider.script("first", Reply("The answer is", breaks="cut"), Reply("The answer is 42."))
    run = fleet.submit(f"streamer/{api}")
    assert run.result(PATIENCE).output == "The answer is 42."
    assert attempts(run) == [("first", "invalid reply"), ("first", "completed")]


def test_done_with_no_finish_reason_ends_a_stream_well(fleet, provider):
    body = b'data: {"choices": [{"delta": {"content": "ok"}}]}\n\ndata: [DONE]\n\n'
    provider.script("first", Raw(body, content_type="text/event-stream"))
    assert fleet.run("streamer/openai-chat").output == "ok"
    assert len(provider.requests("first")) == 1


def test_an_open_breaker_sends_runs_straight_to_their_fallback(fleet, provider, open_breaker):
    provider.script("second", Reply("ok"))
    runs = [fleet.submit("backed") for _ in range(8)]
    assert [attempts(run) for run in runs] == [[("second", "completed")]] * 8
    assert len(provider.requests("first")) == 3


def test_a_breaker_is_one_models_at_one_provider(fleet, provider, open_breaker):
    provider.script("first", Reply("ok"))
    assert fleet.run("paid").output == "ok"


def test_an_answer_between_failures_keeps_the_breaker_closed(fleet, provider):
    provider.script("first", *[Failure(500), Failure(500), Reply("ok")] * 2)
    assert [fleet.run("alone").output for _ in range(2)] == ["ok", "ok"]


def test_one_users_bad_requests_do_not_open_the_breaker_for_all(fleet, provider):
    provider.script("first", *[Failure(400)] * 4, Reply("ok"))
    assert [fleet.run("alone").status for _ in range(5)] == ["failed"] * 4 + ["succeeded"]


def test_runs_with_no_fallback_wait_for_one_trial_to_succeed(fleet, provider, open_breaker):
    answer = threading.Event()
    provider.script("first", Reply("ok", wait=answer))
    runs = [fleet.submit("alone") for _ in range(6)]
    wait_until_waitlisted(fleet, open_breaker, 6)
    assert {run.status() for run in runs} == {"waiting"}
    assert not provider.requests("first")

    end_cooldown(fleet, open_breaker)
    provider.wait_for("first")
    runs.append(fleet.submit("alone"))
    wait_until_waitlisted(fleet, open_breaker, 6)
    assert len(provider.requests("first")) == 1

    answer.set()
    assert [run.result(PATIENCE).output for run in runs] == ["ok"] * 7


def test_a_failed_trial_opens_the_breaker_again(fleet, provider, open_breaker):
    provider.script("first", Failure(503))
    provider.script("second", Reply("ok"))
    end_cooldown(fleet, open_breaker)
    assert attempts(fleet.submit("backed")) == [("first", "unavailable"), ("second", "completed")]
    assert attempts(fleet.submit("backed")) == [("second", "completed")]


def test_a_cancelled_trial_passes_to_the_next_run(fleet, provider, open_breaker):
    provider.script("first", Reply(wait=threading.Event()), Reply("ok"))
    end_cooldown(fleet, open_breaker)
    trial = fleet.submit("alone")
    provider.wait_for("first")
    waiter = fleet.submit("alone")
    wait_until_waitlisted(fleet, open_breaker)
    trial.cancel()
    assert waiter.result(PATIENCE).output == "ok"


def test_the_wait_for_a_breaker_ends_at_the_deadline_and_says_why(fleet, open_breaker):
    error = fleet.run("alone", limits=Limits(max_duration=0.3)).error
    assert error.code == "TIMEOUT"
    assert "waiting for model 'first', whose breaker is open" in error.message
    wait_until_waitlisted(fleet, open_breaker, 0)
