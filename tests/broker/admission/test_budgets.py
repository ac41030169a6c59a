"""Money is reserved before it is spent, on two workers that know nothing of each other."""

from collections import Counter
from datetime import UTC, date, datetime, timedelta

import pytest

from stepwell import Delegate, Limits, ModelError, StepwellError, usd
from stepwell.testing import scripted_model
from tests.support import ledger
from tests.support.agents import agent, call, obey, plan
from tests.support.fleet import event_types, results_in
from tests.support.lua import after_including
from tests.support.spending import balance, new_budget
from tests.support.waiting import PATIENCE, wait_for

DOLLAR = usd(1)
DAY = 86_400_000


def answer_when_released(request):
    name = request.messages[0].content
    ledger.record(name)
    ledger.hold(name)
    return "done"


def priced(script, cost, ceiling=DOLLAR):
    return scripted_model(script, cost_micros=cost, max_call_cost_micros=ceiling)


dear = agent("dear", model=priced([answer_when_released], DOLLAR))
thrifty = agent("thrifty", model=priced([answer_when_released], usd("0.10")))
quick = agent("quick", model=priced(["done"], DOLLAR))
overspender = agent("overspender", model=priced(["done"], usd("1.50")))
flaky = agent("flaky", model=priced([ModelError("unavailable", "dropped")], DOLLAR))
manager = agent("manager", agents=["dear", "quick", "overspender", "manager"])
narrowing = agent("narrowing", agents=[Delegate("manager", limits=Limits(max_cost_micros=DOLLAR))])
paid_manager = agent("paid-manager", model=priced([obey] * 9, DOLLAR), agents=["quick"])
QUICK = call("agent_quick", prompt="go")


def outcomes(runs):
    return [run.result(PATIENCE) for run in runs]


def wait_until_waiting(*runs):
    wait_for(lambda: all(run.status() == "waiting" for run in runs), "runs to wait for money")


def test_twenty_runs_at_once_spend_five_dollars_of_five(fleet):
    budget = new_budget(fleet, usd(5))
    runs = fleet.client.submit_many("dear", ["rush"] * 20, budgets=[budget])
    fleet.wait_for_entries("rush", count=5)
    wait_for(lambda: Counter(run.status() for run in runs) == {"running": 5, "waiting": 15})
    assert balance(fleet, budget) == (0, usd(5))
    fleet.release("rush")

    ended = outcomes(runs)
    assert Counter((one.status, one.cost_micros) for one in ended) == {
        ("succeeded", DOLLAR): 5,
        ("blocked", 0): 15,
    }
    assert len(fleet.ledger("rush")) == 5
    assert balance(fleet, budget) == (usd(5), 0)
    error = next(one.error for one in ended if one.error)
    assert error.code == "BUDGET_EXCEEDED"
    assert f"up to $1.00, and budget {budget!r} has $0.00 left of $5.00" in error.message


def test_eight_parallel_children_share_their_parents_three_dollars(fleet):
    children = plan([call("agent_dear", prompt="siblings")] * 8)
    run = fleet.submit("manager", children, limits=Limits(max_cost_micros=usd(3)))
    fleet.wait_for_entries("siblings", count=3)
    fleet.release("siblings")
    assert run.result(PATIENCE).cost_micros == usd(3)
    assert len(fleet.ledger("siblings")) == 3
    assert sum(f"its ancestor {run.id} has $0.00 left" in one for one in results_in(run)) == 5


def test_a_grandchild_spends_from_every_ancestor_and_the_roots_budget(fleet):
    budget = new_budget(fleet, usd(10))
    below = call("agent_manager", prompt=plan(QUICK, QUICK))
    run = fleet.submit("manager", plan(below, below), budgets=[budget])
    assert run.result(PATIENCE).cost_micros == usd(4)
    assert [child.cost_micros for child in run.inspect().children] == [usd(2), usd(2)]
    assert balance(fleet, budget) == (usd(4), 0)


def test_a_delegates_limit_caps_each_child_with_all_below_it(fleet):
    below = call("agent_manager", prompt=plan([QUICK] * 3))
    assert fleet.run("narrowing", plan([below, below])).cost_micros == usd(2)


def test_what_children_spent_is_gone_for_their_parent(fleet):
    outcome = fleet.run("paid-manager", plan([QUICK] * 2), limits=Limits(max_cost_micros=usd(3)))
    assert (outcome.status, outcome.cost_micros) == ("blocked", usd(3))
    assert "this run has $0.00 left of $3.00. Raise Limits.max_cost" in outcome.error.message


def test_a_call_waits_for_others_to_settle_and_holds_nothing_meanwhile(fleet):
    budget = new_budget(fleet, usd("1.50"))
    first = fleet.submit("thrifty", "ahead", budgets=[budget])
    fleet.wait_for_entries("ahead")
    behind = fleet.client.submit_many("thrifty", ["behind"] * 5, budgets=[budget])
    wait_until_waiting(*behind)
    assert balance(fleet, budget) == (0, DOLLAR)
    assert fleet.redis.raw.zcard(fleet.store.keys.leases) == 1
    fleet.release("behind")
    fleet.release("ahead")
    assert {one.status for one in outcomes([first, *behind])} == {"succeeded"}
    assert balance(fleet, budget) == (usd("0.60"), 0)
    assert event_types(behind[0]).count("run.started") == 1


@pytest.mark.parametrize(("limit", "status"), [(usd(2), "succeeded"), (DOLLAR - 1, "blocked")])
def test_a_new_limit_reaches_the_calls_that_wait(fleet, limit, status):
    budget = new_budget(fleet, DOLLAR)
    holder = fleet.submit("dear", budget, budgets=[budget])
    fleet.wait_for_entries(budget)
    waiter = fleet.submit("quick", budgets=[budget])
    wait_until_waiting(waiter)
    fleet.client.budgets.set(budget, limit)
    assert waiter.result(PATIENCE).status == status
    fleet.release(budget)
    assert holder.result(PATIENCE).status == "succeeded"


def test_a_waiter_can_be_cancelled_or_time_out_and_leaves_no_trace(fleet):
    budget = new_budget(fleet, DOLLAR)
    holder = fleet.submit("thrifty", budget, budgets=[budget])
    fleet.wait_for_entries(budget)
    cancelled = fleet.submit("quick", budgets=[budget])
    wait_until_waiting(cancelled)
    cancelled.cancel()
    late = fleet.run("quick", budgets=[budget], limits=Limits(max_duration=1))
    assert (late.error.code, cancelled.result(PATIENCE).cost_micros) == ("TIMEOUT", 0)
    assert f"waiting for other calls to free $1.00 of what budget {budget!r}" in late.error.message
    assert not fleet.redis.raw.exists(f"{fleet.store.keys.budget(budget)}:waiting")
    fleet.release(budget)
    holder.result(PATIENCE)
    assert balance(fleet, budget) == (usd("0.10"), 0)


def test_a_call_that_one_budget_refuses_takes_nothing_from_the_others(fleet):
    rich, poor = new_budget(fleet, usd(9)), new_budget(fleet, DOLLAR)
    assert fleet.run("quick", budgets=[rich, poor, rich]).status == "succeeded"
    assert poor in fleet.run("quick", budgets=[rich, poor]).error.message
    assert balance(fleet, rich) == balance(fleet, poor) == (DOLLAR, 0)


def test_a_paid_call_that_nothing_caps_is_blocked_and_the_setting_named(fleet):
    run = fleet.submit("quick")
    error = run.result(PATIENCE).error
    assert error.code == "BUDGET_EXCEEDED"
    assert "Limits.max_cost_micros" in error.message
    assert "model.started" not in event_types(run)


def test_a_limit_of_zero_is_a_limit_and_lets_free_calls_through(fleet):
    nothing = Limits(max_cost_micros=0)
    assert "$0.00 left of $0.00" in fleet.run("quick", limits=nothing).error.message
    assert fleet.run("manager", limits=nothing).status == "succeeded"


def test_each_try_of_unknown_cost_is_charged_so_retries_cannot_pass_the_limit(fleet):
    run = fleet.submit("flaky", limits=Limits(max_cost_micros=usd("2.50")))
    outcome = run.result(PATIENCE)
    assert outcome.error.code == "BUDGET_EXCEEDED"
    assert outcome.cost_micros == outcome.unconfirmed_micros == usd(2)
    assert [(one.cost_micros, one.unconfirmed) for one in run.inspect().steps] == [
        (DOLLAR, True)
    ] * 2


def test_a_call_cancelled_under_way_is_charged_its_ceiling_up_the_tree(fleet):
    budget = new_budget(fleet, usd(5))
    run = fleet.submit("manager", plan(call("agent_dear", prompt=budget)), budgets=[budget])
    fleet.wait_for_entries(budget)
    run.cancel()
    outcome = run.result(PATIENCE)
    fleet.release(budget)
    assert outcome.status == "cancelled"
    assert outcome.cost_micros == outcome.unconfirmed_micros == DOLLAR
    assert balance(fleet, budget) == (DOLLAR, 0)


def test_an_overrun_is_recorded_in_full_and_its_answer_withheld(fleet):
    budget = new_budget(fleet, DOLLAR)
    outcome = fleet.run("overspender", budgets=[budget])
    assert (outcome.status, outcome.output, outcome.cost_micros) == ("blocked", None, usd("1.50"))
    assert "cost $1.50, above its ceiling of $1.00" in outcome.error.message
    assert balance(fleet, budget) == (usd("1.50"), 0)
    assert "$0.00 left" in fleet.run("quick", budgets=[budget]).error.message


def test_an_overrun_two_levels_down_stops_the_whole_tree_but_no_other(fleet):
    budget = new_budget(fleet, usd(50))
    slowly = call("agent_dear", prompt="before-overrun")
    branch = call("agent_manager", prompt=plan(slowly, call("agent_overspender", prompt="go")))
    cousin = call("agent_dear", prompt="cousin")
    run = fleet.submit("manager", plan([branch, cousin], QUICK), budgets=[budget])
    fleet.wait_for_entries("cousin")
    fleet.release("before-overrun")
    outcome = run.result(PATIENCE)
    fleet.release("cousin")
    assert (outcome.error.code, outcome.cost_micros) == ("BUDGET_EXCEEDED", usd("3.50"))
    assert sorted(child.agent for child in run.inspect().children) == ["dear", "manager"]
    assert fleet.run("quick", budgets=[budget]).status == "succeeded"


def move_back(fleet, budget, days, run=None):
    """Make it as if all that a budget counts, and a run's hold on it, began `days` ago."""
    raw, key = fleet.redis.raw, fleet.store.keys.budget(budget)
    then = datetime.now(UTC).date() - timedelta(days)
    earlier = {"day": (then - date(1970, 1, 1)).days, "month": then.year * 12 + then.month - 1}
    with raw.pipeline() as together:
        for field, amount in raw.hgetall(key).items():
            measure, _, period = field.decode().partition(":")
            if kind := period.rstrip("0123456789"):
                together.hdel(key, field).hset(key, f"{measure}:{kind}{earlier[kind]}", amount)
        if run:
            amount, at = raw.hget(fleet.store.keys.run(run.id), "hold:m1").decode().split(":")
            together.hset(
                fleet.store.keys.run(run.id), "hold:m1", f"{amount}:{int(at) - days * DAY}"
            )
        together.execute()


@pytest.mark.parametrize(
    ("period", "days", "status"),
    [("day", 1, "succeeded"), ("month", 31, "succeeded"), (None, 400, "blocked")],
)
def test_a_budget_with_a_period_starts_again_and_one_without_never(fleet, period, days, status):
    budget = new_budget(fleet, DOLLAR, period)
    assert fleet.run("quick", budgets=[budget]).status == "succeeded"
    assert fleet.run("quick", budgets=[budget]).status == "blocked"
    fields = fleet.redis.raw.hlen(fleet.store.keys.budget(budget))
    move_back(fleet, budget, days)
    assert fleet.run("quick", budgets=[budget]).status == status
    assert balance(fleet, budget) == (DOLLAR, 0)
    assert fleet.redis.raw.hlen(fleet.store.keys.budget(budget)) == fields


def test_a_call_over_midnight_is_charged_to_the_day_that_reserved_it(fleet):
    budget = new_budget(fleet, DOLLAR, "day")
    overnight = fleet.submit("dear", budget, budgets=[budget])
    fleet.wait_for_entries(budget)
    waiter = fleet.submit("quick", budgets=[budget])
    wait_until_waiting(waiter)
    move_back(fleet, budget, 1, overnight)
    assert waiter.result(PATIENCE).status == "succeeded"
    fleet.release(budget)
    assert overnight.result(PATIENCE).cost_micros == DOLLAR
    assert balance(fleet, budget) == (DOLLAR, 0)
    for_ever = fleet.client.budgets.set(budget, usd(9))
    assert (for_ever.spent_micros, for_ever.reserved_micros) == (usd(2), 0)


def test_changing_the_period_forgets_nothing_that_was_spent_in_it(fleet):
    budget = new_budget(fleet, DOLLAR)
    fleet.run("quick", budgets=[budget])
    for period in ("day", "month", None):
        changed = fleet.client.budgets.set(budget, usd(2), period)
        assert (changed.period, changed.limit_micros, changed.spent_micros) == (
            period,
            usd(2),
            DOLLAR,
        )


def test_months_turn_with_the_calendar_through_leap_years_and_centuries(redis_server):
    days = [date(2020, 1, 1) + timedelta(count) for count in range(90 * 365)]
    first = (days[0] - date(1970, 1, 1)).days
    ask = "local months = {} for day = ARGV[2], ARGV[3] do "
    ask += "months[#months + 1] = month_of(day) end return months"
    source = after_including("admission/money/accounts", ask)
    months = redis_server.raw.eval(source, 0, "calendar:", first, first + len(days) - 1)
    assert months == [day.year * 12 + day.month - 1 for day in days]


def test_a_budget_that_was_never_set_is_refused_at_submit_with_the_nearest(fleet):
    fleet.client.budgets.set("tenant:acme", DOLLAR)
    before = len(list(fleet.client.runs.list()))
    for ask in (fleet.client.budgets.get, lambda name: fleet.submit("quick", budgets=[name])):
        with pytest.raises(StepwellError, match=r"NOT_FOUND.*'tenant:acne'.*'tenant:acme'"):
            ask("tenant:acne")
    with pytest.raises(StepwellError, match="budgets: give a list"):
        fleet.submit("quick", budgets="tenant:acme")
    assert len(list(fleet.client.runs.list())) == before


@pytest.mark.parametrize(
    ("limit", "period", "setting"),
    [(bad, None, "limit_micros") for bad in (-1, 0.5, "5", None, True)] + [(1, "week", "period")],
)
def test_a_bad_limit_or_period_is_named_and_changes_nothing(fleet, limit, period, setting):
    budget = new_budget(fleet, DOLLAR, "day")
    before = fleet.client.budgets.get(budget)
    with pytest.raises(StepwellError, match=f"{budget}': {setting}"):
        fleet.client.budgets.set(budget, limit, period)
    assert fleet.client.budgets.get(budget) == before


def test_budgets_of_any_name_stay_apart_and_are_listed_in_order(new_fleet):
    budgets = new_fleet().client.budgets
    names = ["a", "a:waiting", "a%3Awaiting", "(b", "ü ü", *(f"n{n:03}" for n in range(250))]
    for limit, name in enumerate(names):
        budgets.set(name, limit)
    listed = [(one.name, one.limit_micros) for one in budgets.list()]
    assert listed == sorted((name, limit) for limit, name in enumerate(names))


def test_the_largest_amounts_are_counted_to_the_micro(fleet):
    budget = new_budget(fleet, 10**15)
    fleet.redis.raw.hset(fleet.store.keys.budget(budget), "spent", 10**15 - 2 * DOLLAR + 1)
    assert fleet.run("quick", budgets=[budget], limits=Limits(max_cost_micros=10**15)).output
    assert "has $0.999999 left" in fleet.run("quick", budgets=[budget]).error.message
