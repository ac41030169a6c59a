"""The scripts that change a schedule, and the one that deletes a budget which none names."""

import pytest

from stepwell import StepwellError
from stepwell_broker.admission.money.delete_budget import delete_budget
from stepwell_broker.redis.formats import FORMAT
from stepwell_broker.schedules import changes
from stepwell_broker.schedules.records import Plan, read_stored
from stepwell_broker.schedules.timing import Timing
from stepwell_shared.machine.state import RunSpec
from stepwell_shared.values import to_json
from tests.support.keyspace import GONE, OTHER, Scores

HOUR, KEY = 3_600_000, "schedule:daily"
HOURLY = Timing(None, 3600, "UTC")
PLAN = Plan(RunSpec("", "clerk", budgets=("acme",), schedule="daily"), "skip")


@pytest.fixture
def space(space, monkeypatch):
    space.seed({"budget:acme": {"v": FORMAT}, "budgets": Scores({"acme": 0})})
    monkeypatch.setattr(changes, "_new_revision", lambda: "r")
    monkeypatch.setattr(space.store, "now", lambda: 0)
    return space


def set_it(space):
    changes.set_schedule(space.store, "daily", PLAN, '"go"', HOURLY)


def test_a_schedule_is_set_with_its_budgets_and_deleted_without_a_trace(space):
    record = {"v": str(FORMAT), "rev": "r", "plan": to_json(PLAN), "input": '"go"'}
    record |= {"timing": to_json(HOURLY), "next": str(HOUR), "budgets": space.key("budget:acme")}
    stored = {KEY: record, "schedules": {"daily": 0}, "budget:acme:schedules": {"daily": 0}}
    stored["due-schedules"] = {space.key(KEY): HOUR}
    with space.changing(stored):
        set_it(space)
    with space.changing(), pytest.raises(StepwellError, match=r"CONFLICT: .* schedule 'daily'"):
        delete_budget(space.store, "acme")
    with space.changing(dict.fromkeys(stored, GONE)):
        assert changes.delete_schedule(space.store, "daily")
    with space.changing({"budget:acme": GONE, "budgets": GONE}):
        assert delete_budget(space.store, "acme")


def test_a_paused_schedule_is_never_due_and_goes_on_from_a_later_tick(space, monkeypatch):
    set_it(space)
    with space.changing({KEY: {"paused": "1"}, "due-schedules": GONE}):
        changes.set_paused(space.store, "daily", True)
    monkeypatch.setattr(space.store, "read_clock", lambda: 5 * HOUR + 1)
    due = {"due-schedules": {space.key(KEY): 6 * HOUR}}
    with space.changing({KEY: {"paused": GONE, "next": str(6 * HOUR)}} | due):
        changes.set_paused(space.store, "daily", False)


def test_a_tick_is_not_fired_again_though_a_resent_set_brought_its_revision_back(
    space, monkeypatch
):
    set_it(space)
    space.seed({f"{KEY}:turns": [OTHER]})
    was_read = read_stored(space.store, space.key(KEY))
    monkeypatch.setattr(changes, "read_stored", lambda store, key: was_read)
    due = {"due-schedules": {space.key(KEY): 2 * HOUR}}
    with space.changing({KEY: {"next": str(2 * HOUR), "skipped": "1"}} | due):
        changes.fire_tick(space.store, space.key(KEY), HOUR)
    with space.changing():
        changes.fire_tick(space.store, space.key(KEY), HOUR)


def test_a_schedule_that_is_deleted_as_its_tick_is_fired_starts_nothing(space, monkeypatch):
    set_it(space)
    was_read = read_stored(space.store, space.key(KEY))
    changes.delete_schedule(space.store, "daily")
    monkeypatch.setattr(changes, "read_stored", lambda store, key: was_read)
    with space.changing():
        changes.fire_tick(space.store, space.key(KEY), HOUR)
