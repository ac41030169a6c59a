"""A provider's max_concurrency and requests_per_minute, across real workers."""

import threading

import pytest

from stepwell import Allow, Hooks, Limits, Model, usd
from tests.support import ledger
from tests.support.agents import agent
from tests.support.provider_agents import attempts, provider_table, wait_until_waitlisted
from tests.support.provider_server import Failure, Reply
from tests.support.waiting import PATIENCE, wait_for

ONE_PAID = "max_concurrency = 1\nprices.paid = { input = 1, output = 1 }"
SETTINGS = (
    provider_table("three", more="free = true\nmax_concurrency = 3")
    + provider_table("one", more="free = true\nmax_concurrency = 1")
    + provider_table("slow", more="free = true\nrequests_per_minute = 4")
    + provider_table("paid", more=ONE_PAID)
    + provider_table("open")
)

crowd = agent("crowd", model="crowd", auth="three")
single = agent("single", model="single", auth="one")
sibling = agent("sibling", model="sibling", auth="one")
watched = agent(
    "watched",
    model="watched",
    auth="one",
    hooks=Hooks(before_model_call=lambda event, ctx: ledger.record("calling", ctx)),
)
boss = agent("boss", model="boss", auth="one", agents=["single"])
metered = agent("metered", model="metered", auth="slow")
paid = agent("paid", model="paid", auth="paid")
free = agent("free", model="free", auth="open")
spare = agent("spare", model="spare", auth="open", fallbacks=[Model("single", auth="one")])


def held_up(value, ctx):
    ledger.record("guarded", ctx)
    ledger.hold(ctx.run_id)
    return Allow()


guarded = agent("guarded", model="single", auth="one", input_guards=[held_up])


@pytest.fixture
def rate_limit(fleet):
    return fleet.store.keys.rate_limit("one")


def hold_the_slot(fleet, provider, agent="single", **options):
    """Start a run whose call lasts until the event is set."""
    answer = threading.Event()
    provider.script(agent, Reply("ok", wait=answer), Reply("ok"))
    run = fleet.submit(agent, "holder", **options)
    provider.wait_for(agent)
    return run, answer


def prompts(provider, model):
    return [request.messages[1]["content"] for request in provider.requests(model)]


def test_no_more_calls_than_the_limit_are_ever_in_flight(fleet, provider):
    crowded = threading.Event()
    provider.script("crowd", lambda _: Reply(["ok", 0.01], wait=crowded))
    runs = fleet.client.submit_many("crowd", ["go"] * 60)
    wait_until_waitlisted(fleet, fleet.store.keys.rate_limit("three"), 57)
    provider.wait_for("crowd", 3)
    crowded.set()
    assert {run.result(PATIENCE).output for run in runs} == {"ok"}
    assert (provider.peak["crowd"], len(provider.requests("crowd"))) == (3, 60)


def test_waiting_calls_hold_no_worker(fleet, provider, rate_limit):
    _, answer = hold_the_slot(fleet, provider)
    more_than_the_fleets_slots = 40
    runs = fleet.client.submit_many("single", ["go"] * more_than_the_fleets_slots)
    wait_until_waitlisted(fleet, rate_limit, len(runs))
    provider.script("free", Reply("through"))
    assert fleet.run("free").output == "through"
    answer.set()
    assert {run.result(PATIENCE).status for run in runs} == {"succeeded"}


def test_the_limit_is_the_providers_whichever_model_is_called(fleet, provider, rate_limit):
    _, answer = hold_the_slot(fleet, provider)
    provider.script("sibling", Reply("ok"))
    run = fleet.submit("sibling")
    wait_until_waitlisted(fleet, rate_limit)
    assert not provider.requests("sibling")
    answer.set()
    assert run.result(PATIENCE).output == "ok"


def test_a_backlog_stays_queued_and_its_clocks_do_not_run(fleet, provider, rate_limit):
    brief = Limits(max_duration=2)
    _, answer = hold_the_slot(fleet, provider)
    run = fleet.submit("single", limits=brief)
    wait_until_waitlisted(fleet, rate_limit)
    provider.script("free", Reply(wait=answer))
    assert fleet.run("free", limits=brief).error.code == "TIMEOUT"
    assert run.status() == "queued"
    answer.set()
    assert run.result(PATIENCE).status == "succeeded"


def test_no_clock_runs_for_a_first_permit_that_a_guard_missed_or_a_fallback_needs(
    fleet, provider, rate_limit
):
    brief = Limits(max_duration=2)
    outrun = fleet.submit("guarded", limits=brief)
    fleet.wait_for_entries("guarded", outrun)
    _, answer = hold_the_slot(fleet, provider)
    fleet.release(outrun.id)
    provider.script("spare", Failure(400))
    fallen_back = fleet.submit("spare", limits=brief)
    wait_until_waitlisted(fleet, rate_limit, 2)
    provider.script("free", Reply(wait=answer))
    assert fleet.run("free", limits=brief).error.code == "TIMEOUT"
    answer.set()
    assert [run.result(PATIENCE).output for run in (outrun, fallen_back)] == ["ok", "ok"]
    assert len(fleet.ledger("guarded", outrun)) == 1


def test_a_started_run_and_its_delegate_wait_ahead_of_later_runs(fleet, provider, rate_limit):
    asked = threading.Event()
    delegation = Reply(calls=[("agent_single", {"prompt": "child"})], wait=asked)
    provider.script("boss", delegation, Reply("done"))
    first, answer = threading.Event(), threading.Event()
    provider.script("single", Reply("ok", wait=first), Reply("ok", wait=answer))
    runs = [fleet.submit("boss")]
    provider.wait_for("boss")
    runs += fleet.client.submit_many("single", ["later"] * 5)
    wait_until_waitlisted(fleet, rate_limit, 5)
    asked.set()
    # One later run may take the slot while the child is being made.
    provider.wait_for("single")
    wait_until_waitlisted(fleet, rate_limit, 5)
    first.set()
    provider.wait_for("single", 2)
    assert "child" in prompts(provider, "single")
    answer.set()
    assert {run.result(PATIENCE).status for run in runs} == {"succeeded"}


def test_a_failed_call_gives_back_its_permit(fleet, provider, rate_limit):
    provider.script("single", Failure(400))
    assert fleet.run("single").status == "failed"
    assert not fleet.redis.raw.exists(f"{rate_limit}:slots")


def test_a_cancel_frees_a_permit_and_leaves_the_line(fleet, provider, rate_limit):
    holder, _ = hold_the_slot(fleet, provider)
    leaver, stayer = fleet.submit("single", "leaver"), fleet.submit("single", "stayer")
    wait_until_waitlisted(fleet, rate_limit, 2)
    leaver.cancel()
    holder.cancel()
    assert stayer.result(PATIENCE).output == "ok"
    assert prompts(provider, "single") == ["holder", "stayer"]


def test_a_call_that_waits_for_a_permit_reserves_no_money(fleet, provider):
    fleet.client.budgets.set("shared", usd(1))
    _, answer = hold_the_slot(fleet, provider, "paid", budgets=["shared"])
    for_one_call = fleet.client.budgets.get("shared").reserved_micros
    run = fleet.submit("paid", budgets=["shared"])
    wait_until_waitlisted(fleet, fleet.store.keys.rate_limit("paid"))
    assert fleet.client.budgets.get("shared").reserved_micros == for_one_call > 0
    answer.set()
    assert run.result(PATIENCE).output == "ok"


def test_the_minute_slides_and_counts_retries(fleet, provider):
    rate_limit, redis = fleet.store.keys.rate_limit("slow"), fleet.redis.raw

    def let_a_minute_pass_since(calls):
        for call in redis.zrange(f"{rate_limit}:starts", 0, calls - 1):
            redis.zincrby(f"{rate_limit}:starts", -60_000, call)

    provider.script("metered", Failure(500), Reply("ok"))
    assert len(attempts(fleet.submit("metered"))) == 2
    runs = fleet.client.submit_many("metered", [str(number) for number in range(7)], batch="b")
    wait_until_waitlisted(fleet, rate_limit, 5)
    provider.wait_for("metered", 4)
    let_a_minute_pass_since(1)
    # It comes when there is room, but it is the last in its batch's line.
    runs.append(fleet.submit("metered", "latecomer", batch="b"))
    provider.wait_for("metered", 5)
    wait_until_waitlisted(fleet, rate_limit, 5)
    assert len(provider.requests("metered")) == 5
    assert "latecomer" not in prompts(provider, "metered")
    for calls in (9, 10):
        let_a_minute_pass_since(4)
        provider.wait_for("metered", calls)
    assert {run.result(PATIENCE).output for run in runs} == {"ok"}


def test_a_permit_that_could_not_be_renewed_lasts_as_long_as_its_lease(fleet, provider, rate_limit):
    _, answer = hold_the_slot(fleet, provider)
    redis, slots = fleet.redis.raw, f"{rate_limit}:slots"
    ((slot, expiry),) = redis.zrange(slots, 0, -1, withscores=True)
    wait_for(lambda: redis.zscore(slots, slot) > expiry, "the slot to be renewed")
    # As an outage of Redis would leave it.
    redis.zadd(slots, {slot: 0})
    run = fleet.submit("single")
    wait_until_waitlisted(fleet, rate_limit)
    answer.set()
    assert run.result(PATIENCE).output == "ok"
    assert provider.peak["single"] == 1


def test_a_killed_worker_leaks_no_permit(fleet, provider, rate_limit):
    holder, _ = hold_the_slot(fleet, provider, "watched")
    provider.script("single", Reply("ok"))
    waiter = fleet.submit("single")
    wait_until_waitlisted(fleet, rate_limit)
    # This comes last, since it leaves the module's fleet with one worker.
    fleet.worker(fleet.ledger("calling", holder)[-1]["pid"]).kill()
    assert [run.result(PATIENCE).output for run in (holder, waiter)] == ["ok", "ok"]
    assert not fleet.redis.raw.exists(f"{rate_limit}:slots")
