"""However much is due, one script does a batch of it, and the next goes on from there."""

import pytest

from stepwell_broker.dispatcher.due_jobs import due_jobs
from stepwell_broker.dispatcher.retention.purge_runs import purge_runs
from stepwell_broker.dispatcher.steps.resend_lost import resend_lost
from stepwell_broker.dispatcher.steps.wake_waiters import wake_waiters
from tests.support import bulk
from tests.support.keyspace import Scores

BATCH = 200


@pytest.mark.parametrize(("trees", "size"), [(1, 700), (7, 100), (700, 1)])
def test_a_purge_deletes_a_batch_at_a_time_and_parents_first(space, trees, size):
    families = bulk.retired_trees(space, trees, size)
    listed, more = space.key("runs:failed"), True
    while more:
        before = space.store.call("ZCARD", listed)
        more = purge_runs(space.store)
        left = {run.decode() for run in space.store.call("ZRANGE", listed, 0, -1)}
        assert before - len(left) <= BATCH
        for family in families:
            stays = [run in left for run in family]
            assert stays == sorted(stays)
    assert space.read() == {}


def test_a_live_run_at_the_far_end_of_a_large_tree_keeps_all_of_it(space):
    (family,) = bulk.retired_trees(space, 1, 700)
    space.store.call("HDEL", space.key(f"run:{family[-1]}"), "retired")
    calls = 1
    while purge_runs(space.store):
        calls += 1
    assert calls == 4
    assert space.store.call("ZCARD", space.key("runs:failed")) == 700


def test_many_lanes_share_one_batch_and_each_has_its_turn(space):
    bulk.lanes_of_lost_steps(space, 600, 1)
    moved = [0]
    for _ in range(10):
        assert "resend_lost" in due_jobs(space.store)
        resend_lost(space.store)
        moved.append(space.store.call("ZCARD", space.key("delayed")))
        assert moved[-1] - moved[-2] <= BATCH
    assert moved[-1] == 600


def test_many_waitlists_share_one_batch_and_each_has_its_turn(space):
    bulk.waitlists_with_room(space, 4, BATCH + 50)
    woken, more = [0], True
    while more:
        more = wake_waiters(space.store)
        woken.append(len(space.ready()))
    assert woken == [0, BATCH, 2 * BATCH, 3 * BATCH, 4 * BATCH]


def test_old_calls_leave_a_rate_limit_a_batch_at_a_time_and_none_of_them_counts(space):
    space.seed({"gate:openai:starts": Scores({str(number): 1 for number in range(500)})})
    assert not bulk.permit(space, requests_per_minute=1).is_rate_limited()
    assert len(space.read()["gate:openai:starts"]) == 500 - BATCH
