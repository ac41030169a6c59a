"""Listing runs by a label, on stores that no worker serves."""

import json
import random

import pytest

from stepwell_broker.commit.commits import commit
from stepwell_broker.dispatcher.retention.purge_runs import purge_runs
from stepwell_broker.history.wanted import WantedRuns
from stepwell_broker.runs.lists import labels
from stepwell_broker.runs.lists.listing import list_runs
from stepwell_broker.submit.submissions import submit
from stepwell_shared.machine.facts import Halt
from stepwell_shared.machine.state import RunSpec
from tests.formats.records import FOLDER, NAMESPACE, restore
from tests.support.keyspace import Scores

CANCEL = Halt("CANCELLED", "the run was cancelled.")


def new_run(space, user_id, agent="clerk", ended=True):
    [run_id] = submit(space.store, RunSpec("", agent, user_id), ['"hi"'], {})
    if ended:
        commit(space.store, run_id, CANCEL)
    return run_id


def listed(space, user_id, agent=None, status=None, limit=100):
    found, cursor = [], None
    while True:
        wanted = WantedRuns(agent=agent, status=status, user_id=user_id)
        page = list_runs(space.store, wanted, cursor, limit)
        found += [run.id for run in page.items]
        if (cursor := page.next) is None:
            return found
        assert len(page.items) == limit


def as_in_format_1(space, run_id, user_id):
    keys = space.store.keys
    space.store.call("HDEL", keys.run(run_id), "labels")
    space.store.call("ZREM", keys.label("user", user_id), run_id)
    space.store.call("HSET", keys.run(run_id), "v", 1)


def commands_for(redis_server, action):
    before = redis_server.raw.info("stats")["total_commands_processed"]
    result = action()
    return result, redis_server.raw.info("stats")["total_commands_processed"] - before


@pytest.mark.parametrize("limit", [1, 3, 100])
def test_a_user_s_runs_are_paged_under_every_other_filter(space, limit):
    pick, users = random.Random(1).choice, ["ana", "ana:queued", "a b%20ü", None]
    made = [(pick(users), pick(["clerk", "desk"]), n % 10 > 0) for n in range(40)]
    runs = [(new_run(space, *one), *one) for one in made][::-1]
    for user in [*users[:3], "nobody"]:
        for agent in (None, "desk"):
            for status in (None, "queued", "cancelled", "failed"):
                assert listed(space, user, agent, status, limit) == [
                    run_id
                    for run_id, owner, name, ended in runs
                    if owner == user
                    and agent in (None, name)
                    and status in (None, "cancelled" if ended else "queued")
                ]


def test_a_run_with_no_user_stores_nothing_for_labels(space):
    new_run(space, None)
    assert "label" not in str(space.read())


def test_other_users_runs_are_skipped_and_not_read(space, redis_server):
    first = new_run(space, "ana")
    space.seed({"runs:cancelled": Scores({f"run_{n}": n for n in range(2, 50_000)})})
    space.seed({"sequence": 50_000})
    last = new_run(space, "ana")
    found, commands = commands_for(redis_server, lambda: listed(space, "ana", status="cancelled"))
    assert found == [last, first]
    assert commands < 5000


def test_a_match_is_found_behind_more_misses_than_one_script_looks_at(space):
    match = new_run(space, "ana")
    for index, first in (("label:user:ana", 2), ("runs:cancelled", 3)):
        space.seed({index: Scores({f"run_{n}": n for n in range(first, 9000, 2)})})
    assert listed(space, "ana", status="cancelled") == [match]


@pytest.mark.parametrize("with_a_new_run", [False, True])
def test_the_first_release_s_runs_are_found_and_read_only_once(space, monkeypatch, with_a_new_run):
    monkeypatch.setattr(labels, "RUNS_AT_ONCE", 2)
    frozen = (FOLDER / "format_1.json").read_text().replace(f"{NAMESPACE}:", space.key(""))
    restore(space.store, json.loads(frozen)["keys"])
    if with_a_new_run:
        new_run(space, "u1")
    everybody = list_runs(space.store, WantedRuns(), None, 100).items
    expected = [run.id for run in everybody if run.user_id == "u1"]
    assert len(expected) > 2
    assert listed(space, "u1", limit=2) == expected
    assert space.read()[f"run:{expected[-1]}"]["v"] == "1"
    monkeypatch.delattr(labels, "read_index")
    assert listed(space, "u1") == expected


def test_a_run_that_an_old_producer_stores_later_is_labelled_by_its_first_commit(space):
    first, late = new_run(space, "ana"), new_run(space, "ana", ended=False)
    as_in_format_1(space, late, "ana")
    commit(space.store, late, CANCEL)
    assert listed(space, "ana") == [late, first]


def test_a_purged_run_leaves_its_user_s_index(space):
    gone, kept = new_run(space, "a b"), new_run(space, "a b")
    space.seed({"retained": Scores({gone: 1}), f"run:{gone}": {"retired": 1}})
    purge_runs(space.store)
    assert list(space.read()["label:user:a%20b"]) == [kept]
