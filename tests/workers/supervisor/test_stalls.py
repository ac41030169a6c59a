"""Who is blamed for a stall, and how long it is allowed. Each stall here begins at 100 s."""

import pytest

from stepwell_workers.supervisor.scoreboard import NO_ROW, Kind, Row
from stepwell_workers.supervisor.stalls import (
    GRACE,
    LONGEST_SPIN,
    LONGEST_STALL,
    Sample,
    find_stall,
    held_up,
)

LOOP = 9
STEP = Row(0, Kind.STEP, 1, 0, "run:m1", "token")
QUICK = Row(1, Kind.SYNC_CALL, 2, 103, "run:t1_1", "quick")
SLOW = Row(2, Kind.SYNC_CALL, 3, 160, "run:t1_2", "slow")
HUNG = Row(3, Kind.SYNC_CALL, 4, 50, "run:t1_3", "hung")
QUICK_ASYNC = Row(4, Kind.ASYNC_CALL, LOOP, 103, "run:t1_4", "quick async")
SLOW_ASYNC = Row(5, Kind.ASYNC_CALL, LOOP, 140, "run:t1_5", "slow async")
ROWS = [STEP, QUICK, SLOW, HUNG, QUICK_ASYNC, SLOW_ASYNC]


def judge(at, stalled, busy=(), on_loop=NO_ROW, rows=ROWS, span=GRACE, by=find_stall):
    def sample(moment):
        cpu = {thread: moment * (0.8 if thread in busy else 0.01) for thread in range(1, 20)}
        heartbeat = 100 if stalled == "interpreter" else moment
        return Sample(moment, heartbeat, 100 if stalled else moment, on_loop, rows, cpu)

    return by(sample(at - span), sample(at))


@pytest.mark.parametrize(
    ("stalled", "evidence", "blamed", "allowed_until"),
    [
        ("interpreter", {"busy": [QUICK.thread]}, [QUICK], 103 + GRACE),
        ("interpreter", {"busy": [SLOW.thread]}, [SLOW], 160 + GRACE),
        ("interpreter", {"busy": [QUICK.thread, SLOW.thread]}, [QUICK, SLOW], 160 + GRACE),
        ("interpreter", {"busy": [LOOP], "on_loop": 4}, [QUICK_ASYNC], 103 + GRACE),
        ("interpreter", {"busy": [STEP.thread]}, [STEP], 100 + LONGEST_STALL),
        ("interpreter", {"busy": [17]}, [], 100 + LONGEST_STALL),
        ("interpreter", {}, [QUICK, SLOW, QUICK_ASYNC, SLOW_ASYNC], 160 + GRACE),
        ("interpreter", {"rows": [STEP, HUNG]}, [], 100 + LONGEST_STALL),
        ("loop", {"on_loop": 4}, [QUICK_ASYNC], 103 + GRACE),
        ("loop", {"on_loop": 5}, [SLOW_ASYNC], 140 + GRACE),
        ("loop", {}, [QUICK_ASYNC, SLOW_ASYNC], 140 + GRACE),
        (None, {"busy": [QUICK.thread]}, [QUICK], 103 + LONGEST_SPIN),
    ],
)
def test_a_stall_is_allowed_while_any_suspect_has_time_left(
    stalled, evidence, blamed, allowed_until
):
    assert judge(allowed_until - 0.5, stalled, **evidence) is None
    stall = judge(allowed_until + 0.5, stalled, **evidence)
    assert (stall.suspects, stall.can_drain) == (blamed, stalled != "interpreter")


def test_calls_that_merely_hang_are_no_stall():
    assert judge(10_000, None, busy=[STEP.thread]) is None


def test_nothing_counts_until_it_has_been_watched_for_a_while():
    assert judge(10_000, "interpreter", span=GRACE / 2) is None


@pytest.mark.parametrize(
    ("at", "stalled", "evidence", "expected"),
    [
        (102, "interpreter", {"busy": [SLOW.thread]}, [QUICK, HUNG, QUICK_ASYNC, SLOW_ASYNC]),
        (150, "interpreter", {}, [QUICK, HUNG, QUICK_ASYNC, SLOW_ASYNC]),
        (170, "interpreter", {}, []),
        (102, "loop", {"on_loop": 5}, [QUICK_ASYNC]),
        (102, "loop", {}, []),
        (102, None, {"busy": [SLOW.thread]}, []),
    ],
)
def test_a_call_gets_back_only_the_time_that_another_may_have_taken(
    at, stalled, evidence, expected
):
    assert judge(at, stalled, by=held_up, **evidence) == expected
