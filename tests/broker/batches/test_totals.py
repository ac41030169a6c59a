"""Batches and their idempotency keys, on stores that no worker serves."""

from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest

from stepwell import StepwellError
from stepwell_broker.batches import changes
from stepwell_broker.batches.changes import BatchChange, cancel_batch, resume_batch
from stepwell_broker.batches.totals import find_batch, get_batch, list_batches
from stepwell_broker.commit.commits import commit, try_commit
from stepwell_broker.commit.writes import AddBatchCost
from stepwell_broker.dispatcher.retention.purge_runs import purge_runs
from stepwell_broker.history.wanted import WantedRuns
from stepwell_broker.redis.formats import FORMAT
from stepwell_broker.runs.lists.listing import list_runs
from stepwell_broker.runs.records import read_snapshot
from stepwell_broker.submit import submissions
from stepwell_broker.submit.restarts import resume_run
from stepwell_shared.machine.facts import Halt
from stepwell_shared.machine.state import RunSpec
from tests.broker.runs.lists.test_labels import commands_for
from tests.broker.submit.test_submissions import created
from tests.support.keyspace import RUN, Now, Scores, enqueued

CANCEL = Halt("CANCELLED", "the run was cancelled.")
TOTALS = "label:batch:may:totals"


@pytest.fixture
def roomy(space, monkeypatch):
    """Room for many runs, which are written and changed two at a time."""
    space.store.settings = space.store.settings.model_copy(update={"max_queued_runs": 1000})
    monkeypatch.setattr(submissions, "RUNS_IN_A_SCRIPT", 2)
    monkeypatch.setattr(changes, "RUNS_AT_ONCE", 2)
    return space


def submit(space, keys, inputs=None, batch="may"):
    inputs = [f'"{one}"' for one in inputs or keys]
    return submissions.submit(space.store, RunSpec("", "clerk", batch=batch), inputs, {}, keys)


def standing(space):
    batch = get_batch(space.store, "may")
    listed = list_runs(space.store, WantedRuns(batch="may"), None, 1000).items
    assert batch.total == len(listed) == sum(batch.counts.values())
    return {status: count for status, count in batch.counts.items() if count}, batch.cost_micros


def spend(space, run_id, micros):
    snapshot = read_snapshot(space.store, run_id)[0]
    try_commit(space.store, snapshot, [], writes=[AddBatchCost(run_id, str(micros))])


def purge(space, run_id):
    space.seed({f"run:{run_id}": {"retired": 1}, "retained": Scores({run_id: 1})})
    purge_runs(space.store)


def test_a_run_is_counted_once_though_its_script_is_sent_twice(space, monkeypatch):
    monkeypatch.setattr(submissions, "new_run_id", lambda: RUN)
    expected = created(batch="may") | enqueued(f"{RUN}:m1")
    expected[f"run:{RUN}"] |= {"batch": space.key(TOTALS), "labels": space.key("label:batch:may")}
    # Its group in the line is a digest of the batch's name.
    expected[f"run:{RUN}"]["step:m1"] += "\t:1:ee4d988c65de"
    expected |= {
        TOTALS: {"v": str(FORMAT), "name": "may", "created": Now(), "runs": "1", "queued": "1"},
        "batches": {space.key(TOTALS): 1},
        "label:batch:may": {RUN: 1},
        "labelling": {"since": "1"},
    }
    with space.changing(expected):
        submit(space, [], ["hi"])
    with space.changing():
        assert submit(space, [], ["hi"]) == [RUN]


def test_a_run_in_no_batch_stores_nothing_for_one(space):
    commit(space.store, *submit(space, "a", batch=None), CANCEL)
    assert "batch" not in str(space.read())


def test_submitting_again_adds_only_what_is_missing_and_keeps_the_order(roomy):
    b, d = submit(roomy, "bd")
    again = submit(roomy, "abcde")
    assert (again[1], again[3], len(set(again))) == (b, d, 5)
    with roomy.changing():
        assert submit(roomy, "edcba") == again[::-1]
    assert standing(roomy) == ({"queued": 5}, 0)


def test_runs_that_exist_need_no_room_in_the_queue(space):
    earlier = submit(space, "abcd")
    assert submit(space, "abcde")[:4] == earlier


def test_a_conflict_in_the_last_script_refuses_the_first_too(roomy):
    [earlier] = submit(roomy, "e")
    with roomy.changing(), pytest.raises(StepwellError, match=f"CONFLICT.*'e' gave run {earlier}"):
        submit(roomy, "abcde", "abcdX")


def test_submits_that_both_found_the_keys_missing_add_each_run_once(roomy, monkeypatch):
    both, look = Barrier(2, timeout=30), submissions.earlier_runs
    monkeypatch.setattr(submissions, "earlier_runs", lambda *a: (look(*a), both.wait())[0])
    keys = [str(number) for number in range(41)]
    with ThreadPoolExecutor() as pool:
        forth, back = pool.map(lambda order: submit(roomy, order), (keys, keys[::-1]))
    assert forth == back[::-1]
    assert standing(roomy) == ({"queued": 41}, 0)


def test_a_resume_takes_its_predecessor_s_place_and_cost_until_it_is_purged(space):
    first, other = submit(space, "ab")
    for run_id, micros in ((first, 10**15), (other, 7)):
        spend(space, run_id, micros)
        commit(space.store, run_id, CANCEL)
    second = resume_run(space.store, first, {})
    assert resume_run(space.store, first, {}) == second
    spend(space, second, 30)
    assert standing(space) == ({"queued": 1, "cancelled": 1}, 10**15 + 37)
    commit(space.store, second, CANCEL)
    for run_id in (second, first):
        purge(space, run_id)
        assert standing(space) == ({"cancelled": 1}, 7)
    purge(space, other)
    assert find_batch(space.store, "may") is None
    assert "batch" not in str(space.read())


def test_cancel_and_resume_reach_every_slice_and_are_safe_to_repeat(roomy):
    first, *_ = submit(roomy, "abcde")
    [stranger] = submit(roomy, "f", batch="may:totals")
    commit(roomy.store, first, CANCEL)
    assert cancel_batch(roomy.store, "may") == BatchChange(4, 1, 0, {})
    with roomy.changing():
        assert cancel_batch(roomy.store, "may") == BatchChange(0, 5, 0, {})
    assert resume_batch(roomy.store, "may", {}) == BatchChange(5, 0, 0, {})
    with roomy.changing():
        assert resume_batch(roomy.store, "may", {}) == BatchChange(0, 5, 0, {})
    assert standing(roomy) == ({"queued": 5}, 0)
    assert read_snapshot(roomy.store, stranger)[0].run.status == "queued"
    assert [one.name for one in list_batches(roomy.store, None, 9).items] == ["may:totals", "may"]


def test_a_resume_that_ends_at_once_is_not_resumed_again_by_the_same_call(roomy, monkeypatch):
    submit(roomy, "abc")
    cancel_batch(roomy.store, "may")
    monkeypatch.setattr(changes, "resume_run", lambda *a: commit(a[0], resume_run(*a), CANCEL))
    assert resume_batch(roomy.store, "may", {}).changed == 3


@pytest.mark.parametrize("change", [cancel_batch, lambda *names: resume_batch(*names, {})])
def test_one_run_that_is_refused_stops_no_other(roomy, change):
    newer, *_ = submit(roomy, "abc")
    if change is not cancel_batch:
        cancel_batch(roomy.store, "may")
    roomy.seed({f"run:{newer}": {"v": FORMAT + 1}})
    made = change(roomy.store, "may")
    assert (made.changed, made.refused, [*made.reasons]) == (2, 1, [newer])


def test_a_batch_of_a_newer_format_is_neither_read_nor_added_to(space):
    submit(space, "a")
    space.seed({TOTALS: {"v": FORMAT + 1}})
    for act in (lambda: submit(space, "b"), lambda: get_batch(space.store, "may")):
        with space.changing(), pytest.raises(StepwellError, match="UNSUPPORTED_FORMAT: batch"):
            act()


def test_reading_a_batch_is_one_command(roomy, redis_server):
    submit(roomy, [str(number) for number in range(100)])
    # The other is the count's own. Workers of other tests may add to any one try.
    tries = [commands_for(redis_server, lambda: get_batch(roomy.store, "may")) for _ in range(20)]
    assert min(commands for _, commands in tries) == 2
