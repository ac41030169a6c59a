"""Each of the dispatcher's jobs, alone."""

import json

import pytest

from stepwell_broker.dispatcher.due_jobs import due_jobs
from stepwell_broker.dispatcher.fire_timers import fire_timers
from stepwell_broker.dispatcher.loop import Dispatcher
from stepwell_broker.dispatcher.retention.forget_sessions import forget_sessions
from stepwell_broker.dispatcher.retention.purge_runs import purge_runs
from stepwell_broker.dispatcher.steps.enqueue_delayed import enqueue_delayed
from stepwell_broker.dispatcher.steps.reclaim_leases import reclaim_leases
from stepwell_broker.dispatcher.steps.resend_lost import resend_lost
from stepwell_broker.dispatcher.steps.wake_waiters import wake_waiters
from stepwell_broker.redis.formats import FORMAT
from stepwell_broker.runs.records import read_run
from tests.support.keyspace import (
    FAR,
    GONE,
    GRACE,
    LEASE,
    OTHER,
    RUN,
    THIRD,
    Now,
    Scores,
    enqueued,
    place_kept,
    record,
    state,
)

STEP, LATER_STEP = f"{RUN}:m1", f"{OTHER}:m1"
INDEXES = {
    "leases": "reclaim_leases",
    "delayed": "enqueue_delayed",
    "waitlists": "wake_waiters",
    "timers": "fire_timers",
    "retained": "purge_runs",
    "idle-sessions": "forget_sessions",
}


@pytest.fixture
def swept(space):
    """As if another dispatcher had just reported in."""
    space.seed({"dispatcher": {"swept": FAR, "resume": 0}})
    return space


@pytest.mark.parametrize(("index", "job"), INDEXES.items())
def test_a_job_is_due_only_when_the_time_of_its_work_has_come(swept, index, job):
    swept.seed({other: Scores(later=FAR) for other in INDEXES})
    assert due_jobs(swept.store) == []
    swept.seed({index: Scores(past=1)})
    with swept.changing():
        assert due_jobs(swept.store) == [job]


def test_an_old_heartbeat_and_an_unchecked_lane_are_due(space):
    space.seed({"lanes": Scores(stepwell=0), "lane:stepwell": Scores({STEP: 1})})
    assert due_jobs(space.store) == ["reclaim_leases", "resend_lost"]
    space.seed({"resend-marks": {"stepwell": f"0:{FAR}"}, "dispatcher": {"swept": FAR}})
    assert due_jobs(space.store) == []


def test_only_an_expired_lease_is_reclaimed_and_its_run_is_told(swept):
    swept.seed(
        {"leases": Scores({STEP: 1, LATER_STEP: FAR}), f"run:{RUN}": {"v": 1, "lease:m1": "t"}}
    )

    class Orphaned:
        def __eq__(self, stored):
            return json.loads(stored) == {"type": "Orphaned", "step": "m1"}

    with swept.changing(
        {
            "leases": {STEP: GONE},
            f"run:{RUN}": {"v": str(FORMAT), "lease:m1": GONE, "signal:orphan-m1": Orphaned()},
            "timers": {f"{RUN}:orphan-m1": Now()},
        }
    ):
        assert reclaim_leases(swept.store)


def test_after_an_outage_the_holders_get_one_lease_to_come_back(space):
    space.seed({"leases": Scores({STEP: 1}), "dispatcher": {"swept": space.now() - LEASE}})
    with space.changing({"dispatcher": {"swept": Now(), "resume": Now(LEASE)}}):
        assert not reclaim_leases(space.store, is_first_round=False)


def test_a_step_that_was_passed_over_is_resent_later_at_each_loss(space):
    space.seed(
        {
            "lanes": Scores(stepwell=500),
            "lane:stepwell": Scores({STEP: 100, LATER_STEP: 900}),
            "celery:stepwell": ['{"headers": {"id": "later"}}'],
            "resend-marks": {"stepwell": "500:0"},
            f"run:{RUN}": {"resent:m1": 1},
        }
    )
    with space.changing(
        {
            "lane:stepwell": {STEP: GONE},
            "delayed": {STEP: Now(GRACE)},
            "resend-marks": {"stepwell": Now(after="500:")},
            f"run:{RUN}": {"resent:m1": "2"},
        }
    ):
        assert resend_lost(space.store)


@pytest.mark.parametrize("lane", ["stepwell", "resume", "swept"])
def test_a_backlog_is_not_resent_and_its_lane_s_name_touches_nothing_else(swept, lane):
    swept.seed(
        {
            "lanes": Scores({lane: 50}),
            f"lane:{lane}": Scores({STEP: 100}),
            f"celery:{lane}": ['{"headers": {"id": "waiting"}}'],
        }
    )
    with swept.changing({"resend-marks": {lane: Now(after="50:")}}):
        assert not resend_lost(swept.store)


def test_a_delayed_step_is_published_when_its_time_has_come(space):
    space.seed({"delayed": Scores({STEP: 1, LATER_STEP: FAR}), f"run:{RUN}": {"step:m1": record()}})
    with space.changing({"delayed": {STEP: GONE}, **enqueued(STEP)}):
        assert not enqueue_delayed(space.store)


def test_a_job_takes_one_batch_and_says_that_there_is_more(space):
    space.seed({"delayed": Scores({f"{RUN}:t1_{number}": 1 for number in range(201)})})
    assert enqueue_delayed(space.store)
    assert len(space.read()["delayed"]) == 1


def test_a_cooled_breaker_wakes_one_waiter_and_an_empty_waitlist_is_forgotten(space):
    breaker, empty = space.key("breaker:openai:big"), space.key("gate:openai")
    space.seed(
        {
            "waitlists": Scores({breaker: 1, empty: 1}),
            "breaker:openai:big": {"failures": 3, "open_until": 1},
            "breaker:openai:big:waiting": Scores({STEP: 1, LATER_STEP: 2}),
            f"run:{RUN}": {"step:m1": record()},
        }
    )
    with space.changing(
        {
            "waitlists": {breaker: Now(500), empty: GONE},
            "breaker:openai:big:waiting": {STEP: GONE},
            **place_kept("breaker:openai:big", STEP, 1),
            **enqueued(STEP),
        }
    ):
        assert not wake_waiters(space.store)


def test_a_newer_run_s_signal_is_put_off_and_a_timer_with_no_signal_is_dropped(space):
    space.seed(
        {
            "timers": Scores(
                {f"{RUN}:deadline": 1, f"{OTHER}:deadline": 1, f"{THIRD}:deadline": FAR}
            ),
            f"run:{RUN}": {"v": FORMAT + 1, "rev": 0, "signal:deadline": "{}"},
        }
    )
    with space.changing({"timers": {f"{RUN}:deadline": Now(GRACE), f"{OTHER}:deadline": GONE}}):
        assert not fire_timers(space.store)


def test_a_damaged_run_does_not_keep_another_s_signal_from_it(space, caplog):
    halt = '{"type": "Halt", "code": "CANCELLED", "message": "stop"}'
    run = {"v": 1, "rev": 0, "seq": 1, "signal:cancel": halt}
    space.seed(
        {
            "timers": Scores({f"{OTHER}:cancel": 1, f"{RUN}:cancel": 2}),
            f"run:{OTHER}": run | {"state": "{}"},
            f"run:{RUN}": run | {"state": state()},
        }
    )
    fire_timers(space.store)
    assert read_run(space.store, RUN).status == "cancelled"
    assert f"Stepwell's own code failed to deliver cancel to run {OTHER}" in caplog.text


def seed_tree(space, **child):
    ended = {"v": 1, "agent": "clerk", "status": "failed", "retired": 1}
    space.seed(
        {
            "retained": Scores({RUN: 1, THIRD: FAR}),
            f"run:{RUN}": ended | {"once": space.key("once:abc")},
            f"run:{RUN}:tree": [OTHER],
            f"run:{OTHER}": {name: one for name, one in (ended | child).items() if one},
            f"run:{OTHER}:messages": ["{}"],
            "once:abc": f"{RUN}:digest",
            "runs:failed": Scores({RUN: 1, OTHER: 2, THIRD: 3}),
            "runs:failed:clerk": Scores({RUN: 1, OTHER: 2}),
        }
    )


def test_a_tree_past_its_retention_goes_whole(space):
    seed_tree(space)
    runs = [f"run:{RUN}", f"run:{RUN}:tree", f"run:{OTHER}", f"run:{OTHER}:messages"]
    with space.changing(
        {
            **dict.fromkeys([*runs, "once:abc", "runs:failed:clerk"], GONE),
            "runs:failed": {RUN: GONE, OTHER: GONE},
            "retained": {RUN: GONE},
        }
    ):
        assert not purge_runs(space.store)


@pytest.mark.parametrize("child", [{"retired": None}, {"v": FORMAT + 1}])
def test_a_tree_with_a_live_or_newer_child_is_kept(space, child):
    seed_tree(space, **child)
    with space.changing({"retained": {RUN: Now(LEASE)}}):
        purge_runs(space.store)


def test_only_a_session_that_has_expired_leaves_its_list(space):
    index, gone, kept = map(space.key, ["sessions:clerk:", "session:clerk::a", "session:clerk::b"])
    space.seed(
        {
            "idle-sessions": Scores({f"{index} {gone}": 1, f"{index} {kept}": 1}),
            "sessions:clerk:": Scores({gone: 1, kept: 2}),
            "session:clerk::b": {"v": 1},
        }
    )
    with space.changing({"idle-sessions": GONE, "sessions:clerk:": {gone: GONE}}):
        assert not forget_sessions(space.store)


def test_one_round_does_every_job_that_is_due(space):
    space.seed({index: Scores({"a:b c": 1}) for index in INDEXES})
    space.seed({"lanes": Scores(stepwell=0), "lane:stepwell": Scores({STEP: 1})})
    assert len(due_jobs(space.store)) == 7
    Dispatcher(space.store).sweep()
    assert space.read().keys().isdisjoint(INDEXES)
    assert "stepwell" in space.read()["resend-marks"]
