"""Calls that come while another is under way share the next round trip, and nothing else."""

import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from stepwell import StepwellError
from stepwell_broker.commit.script import COMMIT, NO_FENCE, Commit, Written, arguments_of, result_of
from stepwell_broker.commit.writes import AppendMessage, SetField
from stepwell_broker.leases import grouping
from stepwell_broker.leases.grouping import MOST_BYTES, MOST_REQUESTS, GroupedScript
from stepwell_broker.redis.formats import FORMAT
from stepwell_broker.runs.records import decode_run
from tests.support.keyspace import state
from tests.support.waiting import wait_for


def commits(space, count, *writes):
    run_ids = [f"run_{number:020x}" for number in range(count)]
    space.seed({f"run:{one}": {"v": FORMAT, "rev": 0} for one in run_ids})
    return [Commit(decode_run(state(one)), 0, 1, NO_FENCE, (), writes) for one in run_ids]


def together(space, monkeypatch, made, fails_at=None):
    """Hold up the first commit until all wait. Return their futures, and each script's size."""
    grouped, run, sizes = GroupedScript(space.store, COMMIT), space.store.run, []
    all_wait = threading.Event()

    def counted(script, *arguments, retry_for):
        sizes.append(len(arguments) // len(arguments_of(made[0])))
        all_wait.wait()
        if len(sizes) == fails_at:
            raise StepwellError("UNAVAILABLE", "away")
        return run(script, *arguments, retry_for=retry_for)

    def commit(one):
        return result_of(space.store, one, grouped.run(arguments_of(one))[0])

    monkeypatch.setattr(space.store, "run", counted)
    with ThreadPoolExecutor(len(made)) as threads:
        futures = [threads.submit(commit, made[0])]
        wait_for(lambda: sizes, "the first commit")
        futures += [threads.submit(commit, one) for one in made[1:]]
        wait_for(lambda: len(grouped._waiting) == len(made) - 1, "the others")
        all_wait.set()
    return futures, sizes


def test_those_that_wait_go_together_up_to_a_number(space, monkeypatch):
    futures, sizes = together(space, monkeypatch, commits(space, MOST_REQUESTS + 4))
    assert sizes == [1, MOST_REQUESTS, 3]
    assert {one.result() for one in futures} == {Written()}
    assert {run["rev"] for run in space.read().values()} == {"1"}


def test_large_ones_go_apart(space, monkeypatch):
    made = commits(space, 4, SetField("note", "x" * (MOST_BYTES * 2 // 5)))
    assert together(space, monkeypatch, made)[1] == [1, 2, 1]


def test_one_that_fails_in_redis_fails_alone(space, monkeypatch):
    made = commits(space, 4, AppendMessage("{}"), SetField("note", "written"))
    space.seed({f"run:{made[2].run.spec.id}:messages": "not a list"})
    futures, sizes = together(space, monkeypatch, made)
    assert sizes == [1, 3]
    with pytest.raises(StepwellError, match="WRONGTYPE"):
        futures.pop(2).result()
    assert {one.result() for one in futures} == {Written()}
    assert sum("note" in value for value in space.read().values()) == 3


def test_an_outage_fails_its_group_and_not_the_next(space, monkeypatch):
    futures, _ = together(space, monkeypatch, commits(space, MOST_REQUESTS + 2), fails_at=2)
    assert sum(one.exception() is not None for one in futures) == MOST_REQUESTS


def test_the_wait_behind_another_group_counts_towards_giving_up(space, monkeypatch):
    clock, allowed, grouped = iter([0, 10]), [], GroupedScript(space.store, COMMIT)
    monkeypatch.setattr(grouping, "time", SimpleNamespace(monotonic=lambda: next(clock)))
    monkeypatch.setattr(space.store, "run", lambda *_, retry_for: allowed.append(retry_for) or [1])
    grouped.run(["any"])
    assert allowed == [space.store.connections.retry_for - 10]
