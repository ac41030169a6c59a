"""Admission's own scripts. What it adds to a commit is tested with the commit."""

import pytest

from stepwell import Budget, StepwellError
from stepwell_broker.admission.money.accounts import Balance, read_balances
from stepwell_broker.admission.money.budgets import set_budget
from stepwell_broker.admission.providers.permits import Permit
from stepwell_broker.redis.formats import FORMAT
from stepwell_shared.records.waitlists import Breaker
from stepwell_shared.settings import Provider
from tests.support.keyspace import (
    FAR,
    GONE,
    OTHER,
    RUN,
    THIRD,
    Scores,
    enqueued,
    place_kept,
    record,
)

STEP, WAITER = f"{RUN}:m1", f"{OTHER}:m1"


def permit(space):
    provider = Provider(api="openai-chat", base_url="http://127.0.0.1", max_concurrency=1)
    return Permit(space.store, STEP, "token", Breaker("openai", "big"), provider)


def test_a_balance_holds_only_the_current_period(space):
    space.seed(
        {
            "budget:daily": {"v": 1, "limit": 9, "period": "day", "spent": 5, "spent:day0": 5},
            "budget:total": {"v": 2, "limit": 9, "period": "all", "spent": 5, "reserved": 1},
        }
    )
    with space.changing():
        found = read_balances(
            space.store, [space.key(f"budget:{n}") for n in ("daily", "total", "no")]
        )
    assert found == [
        Balance(1, 9, "day", 0, 0),
        Balance(2, 9, None, 5, 1),
        Balance(0, 0, None, 0, 0),
    ]


def test_raising_a_budget_keeps_what_was_spent_and_wakes_its_waiters(space):
    space.seed(
        {
            "budget:acme": {"v": 1, "limit": 50, "period": "all", "spent": 5, "reserved": 40},
            "budget:acme:waiting": Scores({WAITER: 30}),
            f"run:{OTHER}": {"step:m1": record()},
        }
    )
    with space.changing(
        {
            "budget:acme": {"v": str(FORMAT), "limit": "75"},
            "budgets": {"acme": 0},
            "budget:acme:waiting": GONE,
            **place_kept("budget:acme", WAITER, 30),
            **enqueued(WAITER),
        }
    ):
        assert set_budget(space.store, "acme", 75, None) == Budget("acme", 75, 5, 40, None)


def test_a_newer_budget_is_not_set(space):
    space.seed({"budget:acme": {"v": FORMAT + 1}})
    with space.changing(), pytest.raises(StepwellError, match="UNSUPPORTED_FORMAT"):
        set_budget(space.store, "acme", 75, None)


def test_a_step_is_rate_limited_while_a_live_call_has_the_last_permit(space):
    space.seed(
        {
            "gate:openai": {"at_once": 1, "a_minute": 0},
            "gate:openai:slots": Scores({f"{WAITER} holder": 1}),
            f"run:{OTHER}": {"lease:m1": "holder"},
        }
    )
    with space.changing():
        assert permit(space).is_rate_limited()
    space.seed({f"run:{OTHER}": {"lease:m1": "successor"}})
    with space.changing({"gate:openai:slots": GONE}):
        assert not permit(space).is_rate_limited()


def test_an_open_breaker_comes_before_the_rate_limit_so_that_a_fallback_is_tried(space):
    space.seed({"gate:openai:slots": Scores(busy=FAR), "breaker:openai:big": {"open_until": FAR}})
    with space.changing():
        assert not permit(space).is_rate_limited()


def test_a_released_permit_goes_to_the_oldest_waiter(space):
    space.seed(
        {
            "gate:openai": {"at_once": 1, "a_minute": 0},
            "gate:openai:slots": Scores({f"{STEP} token": FAR}),
            "gate:openai:waiting": Scores({WAITER: 1, f"{THIRD}:m1": 2}),
            f"run:{OTHER}": {"step:m1": record()},
        }
    )
    changes = {"gate:openai:slots": GONE, "gate:openai:waiting": {WAITER: GONE}, **enqueued(WAITER)}
    changes |= place_kept("gate:openai", WAITER, 1)
    with space.changing(changes), permit(space):
        pass
