"""The scripts that watch runs, and tell an inbox of them."""

import pytest

from stepwell_broker.commit.commits import commit
from stepwell_broker.runs import events
from stepwell_broker.runs.events import PAST_ALL_EVENTS
from stepwell_broker.runs.following import inbox as inboxes
from stepwell_broker.runs.following.inbox import Inbox, InboxLost, Position
from stepwell_broker.submit.submissions import submit
from stepwell_shared.machine.facts import Halt
from stepwell_shared.machine.state import RunSpec
from tests.support.keyspace import OTHER, RUN
from tests.support.lua import SCRIPTS

LIVE = {"v": 2, "status": "running", "lease:m1": "token"}
WATCHERS = f"run:{RUN}:watchers"


@pytest.fixture(autouse=True)
def short_blocks(monkeypatch):
    monkeypatch.setattr(events, "LONGEST_BLOCK", 0.001)


def emit(space, mark):
    assert space.store.run(SCRIPTS["leases/emit"], f"{RUN}:m1", "token", mark, "e", "[]")


def test_a_run_is_watched_only_if_it_has_nothing_to_read(space):
    space.seed({f"run:{RUN}": LIVE, f"run:{OTHER}": {"v": 2, "status": "failed"}})
    emit(space, "first")
    inbox = Inbox(space.store)
    behind = [Position(RUN, 0), Position(OTHER, PAST_ALL_EVENTS), Position("run_gone", 7)]
    assert inbox.watch(behind) == ["ready"] * 3
    assert not space.store.call("EXISTS", space.key(WATCHERS))
    assert inbox.watch([Position(RUN, 1), Position(RUN, PAST_ALL_EVENTS)]) == ["watched"] * 2
    assert space.store.call("HVALS", space.key(WATCHERS)) == [b"event"]


def test_a_watch_is_told_once_and_one_for_the_outcome_of_no_event(space):
    space.seed({f"run:{RUN}": LIVE})
    follower, waiter = Inbox(space.store), Inbox(space.store)
    follower.watch([Position(RUN, 0)])
    waiter.watch([Position(RUN, PAST_ALL_EVENTS)])
    emit(space, "first")
    emit(space, "second")
    assert (follower.take(), follower.take(), waiter.take()) == ([RUN], [], [])


def test_an_outcome_is_told_and_leaves_no_watch_behind(space):
    [run_id] = submit(space.store, RunSpec("", "clerk"), ['"hi"'], {})
    inbox = Inbox(space.store)
    inbox.watch([Position(run_id, PAST_ALL_EVENTS)])
    commit(space.store, run_id, Halt("CANCELLED", "the run was cancelled."))
    assert inbox.take() == [run_id]
    assert not space.store.call("EXISTS", space.store.keys.watchers(run_id))


def test_a_dead_process_s_inbox_expires_and_its_watches_are_dropped(space):
    dead = space.key("inbox:dead")
    space.seed({f"run:{RUN}": LIVE, WATCHERS: {dead: "event", space.key("inbox:too"): "outcome"}})
    emit(space, "first")
    assert not space.store.call("EXISTS", dead)
    inbox = Inbox(space.store)
    inbox.watch([Position(RUN, 1)])
    assert space.store.call("HKEYS", space.key(WATCHERS)) == [inbox._key.encode()]
    assert 0 < space.store.call("PTTL", inbox._key) <= inboxes.LIFE_MS


def test_an_inbox_that_is_gone_or_has_overflowed_is_known_to_be_lost(space, redis_server):
    gone, full = Inbox(space.store), Inbox(space.store)
    redis_server.raw.delete(gone._key)
    gone._renewed_at = 0
    for _ in range(3):
        redis_server.raw.xadd(full._key, {"run": RUN}, "0-*", maxlen=2, approximate=False)
    for use in (gone.take, lambda: gone.watch([Position(RUN, 0)]), full.take):
        with pytest.raises(InboxLost):
            use()
