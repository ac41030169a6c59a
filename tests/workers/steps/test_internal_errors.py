"""An exception in Stepwell's own code says so, and is not blamed on a dead worker."""

import os

import pytest

from stepwell import Context, define_tool
from stepwell_broker import faults
from stepwell_broker.leases.lease import Lease
from stepwell_shared.machine.facts import CallReturned
from tests.support import ledger
from tests.support.agents import agent, call, plan
from tests.support.waiting import PATIENCE

# A lease that never runs out: whatever ends these runs, it is not the dispatcher.
FLEET = {"timing": {"lease": 3600, "retry_delay": 0.02}}


@define_tool(effects="read")
def look(ctx: Context) -> str:
    """Look something up."""
    return "found"


@define_tool(effects="write")
def pay(ctx: Context) -> str:
    """Pay somebody."""
    ledger.record("paid", ctx)
    return "paid"


@define_tool(effects="read")
def spoil() -> str:
    """Return what can't be committed."""
    return "spoilt"


clerk = agent("clerk", tools=[look, pay, spoil])


def act_as_a_bug(point, subject):
    """Raise where a run's `user_id` says: "<fault point> <kind of step> <how many times>"."""
    if isinstance(subject, Lease):
        place, _, times = subject.run.spec.user_id.rpartition(" ")
        if place == f"{point} {subject.step.kind}" and subject.step.lost_tries < int(times):
            raise KeyError("a value that no guard has passed")
        if place == f"{point} {subject.step.kind} in Lua":
            subject.store.call("EVAL", "return nil + 1", 0)
    elif point == "committing" and "spoilt" in [
        fact.content for fact in subject if type(fact) is CallReturned
    ]:
        raise KeyError


if ledger.FOLDER in os.environ:
    faults.observers.append(act_as_a_bug)


@pytest.mark.parametrize("place", ["claimed model", "called model", "claimed tool", "called tool"])
def test_a_bug_that_stays_ends_the_run_as_an_internal_error(fleet, place):
    outcome = fleet.run("clerk", plan(call("look")), user_id=f"{place} 99")

    assert (outcome.status, outcome.error.code) == ("failed", "INTERNAL_ERROR")
    assert f"Stepwell's own code raised KeyError in {__name__}, line" in outcome.error.message
    assert "died" not in outcome.error.message and "no guard" not in outcome.error.message
    assert "Stepwell's own code raised. Please report it" in fleet.logs
    assert "in act_as_a_bug" in fleet.logs


@pytest.mark.parametrize("place", ["claimed model", "called model", "claimed tool", "called tool"])
def test_an_error_that_passes_costs_only_a_try(fleet, place):
    assert fleet.run("clerk", plan(call("look")), user_id=f"{place} 2").output == '["found"]'


def test_a_bug_in_a_script_is_not_taken_for_an_outage_of_redis(fleet):
    outcome = fleet.run("clerk", user_id="claimed model in Lua 0")

    assert outcome.error.code == "INTERNAL_ERROR"
    assert "one of Stepwell's scripts failed in Redis" in fleet.logs


def test_a_bug_in_a_commit_that_was_held_back_is_its_own_step_s(fleet):
    outcome = fleet.run("clerk", plan(call("spoil")), user_id="nowhere 0")

    assert (outcome.status, outcome.error.code) == ("failed", "INTERNAL_ERROR")


def test_a_write_that_met_a_bug_is_in_doubt_and_is_not_repeated(fleet):
    run = fleet.submit("clerk", plan(call("pay")), user_id="called tool 1")

    outcome = run.result(PATIENCE)

    assert outcome.status == "outcome_unknown"
    assert "Stepwell's own code raised KeyError" in outcome.error.message
    assert len(fleet.ledger("paid", run)) == 1
