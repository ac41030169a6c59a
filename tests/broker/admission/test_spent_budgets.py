"""Runs that pause at a spent budget, and budgets that are deleted."""

from secrets import token_hex

import pytest

from stepwell import Context, Limits, StepwellError, define_tool, usd
from stepwell.testing import scripted_model
from stepwell_broker.admission.money import delete_budget
from tests.support import ledger
from tests.support.agents import agent, call, obey, plan
from tests.support.fleet import event_types
from tests.support.spending import balance, new_budget
from tests.support.waiting import PATIENCE, awaited_by, wait_for

DOLLAR, DAY = usd(1), 86_400_000


@define_tool(effects="write", max_call_cost_micros=DOLLAR)
def post(ctx: Context) -> str:
    """Post a letter."""
    ledger.record("post", ctx)
    return "posted"


paid = scripted_model([obey] * 9, cost_micros=DOLLAR, max_call_cost_micros=DOLLAR)
writer = agent("writer", model=paid, tools=[post])
manager = agent("manager", agents=["writer"])


def patient_budget(fleet, limit, period=None):
    return fleet.client.budgets.set(f"a:b {token_hex(4)}", limit, period, when_spent="wait").name


def wait_until_paused(fleet, budget, count):
    def is_paused():
        now = fleet.client.budgets.get(budget)
        return now.waiting == count and now.spent_micros == now.limit_micros

    wait_for(is_paused, f"{count} paused calls")


def test_a_run_keeps_its_work_through_each_pause(fleet):
    budget = patient_budget(fleet, 0)
    run = fleet.submit("writer", plan(call("post")), budgets=[budget])

    for dollars, step in enumerate(["m1", "t1_1", "m2"], 1):
        wait_for(lambda step=step: awaited_by(run, "budget")[0].step == step)
        assert (run.status(), awaited_by(run)[0].subject) == ("waiting", budget)
        assert fleet.client.budgets.set(budget, usd(dollars)).when_spent == "wait"

    outcome = run.result(PATIENCE)
    assert (outcome.output, outcome.cost_micros) == ('["posted"]', usd(3))
    assert len(fleet.ledger("post", run)) == 1
    assert event_types(run).count("run.paused") == event_types(run).count("run.unpaused") == 3


def test_a_higher_limit_lets_through_only_what_it_pays_for(fleet):
    budget = patient_budget(fleet, usd(3))
    runs = fleet.client.submit_many("writer", ["go"] * 12, budgets=[budget])
    wait_until_paused(fleet, budget, 9)

    fleet.client.budgets.set(budget, usd(8))
    wait_until_paused(fleet, budget, 4)
    fleet.client.budgets.set(budget, usd(8), when_spent="block")

    statuses = sorted(run.result(PATIENCE).status for run in runs)
    assert statuses == ["blocked"] * 4 + ["succeeded"] * 8
    assert balance(fleet, budget) == (usd(8), 0) and fleet.client.budgets.get(budget).waiting == 0


def test_nothing_looks_at_paused_runs_until_the_period_turns(fleet):
    budget, keys, raw = patient_budget(fleet, DOLLAR, "day"), fleet.store.keys, fleet.redis.raw
    key = keys.budget(budget)
    assert fleet.run("writer", budgets=[budget]).status == "succeeded"
    run = fleet.submit("writer", budgets=[budget])
    today = fleet.store.read_clock() // DAY

    wait_for(lambda: raw.zscore(keys.waitlists, keys.spent(key)) == (today + 1) * DAY)

    # As midnight would: the day's spending no longer counts, and the look falls due.
    raw.hdel(key, f"spent:day{today}")
    raw.zadd(keys.waitlists, {keys.spent(key): 0})
    assert run.result(PATIENCE).status == "succeeded"
    wait_for(lambda: raw.zscore(keys.waitlists, keys.spent(key)) is None)


def test_a_run_is_blocked_after_max_wait(fleet):
    budget = patient_budget(fleet, 0)

    outcome = fleet.run("writer", budgets=[budget], limits=Limits(max_wait=0.1))

    assert (outcome.status, outcome.error.code) == ("blocked", "BUDGET_EXCEEDED")
    assert "has waited 0.1 s" in outcome.error.message
    assert fleet.client.budgets.get(budget).waiting == 0


def test_a_limit_that_does_not_wait_still_blocks_at_once(fleet):
    budgets = [patient_budget(fleet, 0), new_budget(fleet, 0)]

    assert fleet.client.budgets.get(budgets[1]).when_spent == "block"
    assert fleet.run("writer", budgets=budgets).status == "blocked"
    capped = fleet.run("writer", budgets=budgets[:1], limits=Limits(max_cost_micros=1))
    assert "Raise Limits.max_cost_micros" in capped.error.message


def test_a_paused_delegate_stops_its_parents_clock_and_can_be_cancelled(fleet):
    budget = patient_budget(fleet, 0)
    run = fleet.submit("manager", plan(call("agent_writer", prompt="go")), budgets=[budget])
    wait_until_paused(fleet, budget, 1)
    wait_for(lambda: fleet.redis.raw.zscore(fleet.store.keys.timers, f"{run.id}:deadline") is None)

    run.cancel()

    assert run.result(PATIENCE).status == "cancelled"
    assert fleet.client.budgets.get(budget).waiting == 0


def test_a_budget_is_deleted_only_once_no_live_run_or_schedule_names_it(fleet):
    budgets, name = fleet.client.budgets, patient_budget(fleet, 0)
    run = fleet.submit("writer", budgets=[name])
    fleet.client.schedules.set(name, "writer", "go", every=3600, budgets=[name])

    with pytest.raises(StepwellError, match=f"CONFLICT: .* run {run.id}"):
        budgets.delete(name)
    run.cancel()
    with pytest.raises(StepwellError, match=r"CONFLICT: .* schedule"):
        budgets.delete(name)
    fleet.client.schedules.set(name, "writer", "go", every=3600)

    assert budgets.delete(name) and not budgets.delete(name)
    assert name not in [one.name for one in budgets.list()]
    with pytest.raises(StepwellError, match="NOT_FOUND"):
        fleet.submit("writer", budgets=[name])
    assert budgets.set(name, 1).when_spent == "block"


def test_a_run_that_is_submitted_during_a_delete_keeps_its_budget(fleet, monkeypatch):
    name = patient_budget(fleet, 0)
    monkeypatch.setattr(
        delete_budget, "_live_run_of", lambda *_: fleet.submit("writer", budgets=[name]) and None
    )

    with pytest.raises(StepwellError, match=r"CONFLICT: .* submitted just now"):
        fleet.client.budgets.delete(name)

    wait_until_paused(fleet, name, 1)
