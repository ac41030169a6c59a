"""The two ways in which a notification meets its wait."""

from types import SimpleNamespace

import pytest

from stepwell import Receipt
from stepwell_broker.commit import writes as w
from stepwell_broker.redis.formats import FORMAT
from stepwell_broker.waits import notifications
from stepwell_shared import ids
from tests.broker.commit.test_script import KEY, check_writes
from tests.support.keyspace import FAR, GONE, GRACE, OTHER, RUN, Now, Scores, state

TOPIC = f"topic:{ids.topic_id('news')}"
SIGNAL = '{"type":"Notified","step":"t1_1","wait_id":"w","data":7}'
DIGEST = "7902699be42c8a8e46fbbb4501726517"


@pytest.fixture
def space(space, monkeypatch):
    space.seed({KEY: {"v": FORMAT, "rev": 7, "state": state(), "seq": 5}})
    monkeypatch.setattr(notifications, "secrets", SimpleNamespace(token_hex=lambda _: "n1"))
    monkeypatch.setattr(notifications, "deliver", lambda store, signals: None)
    return space


def receipt(space, run=""):
    name = space.store.keys.receipt("news", "n1").removeprefix(space.key(""))
    return {name: f"{DIGEST} n1 {run}"}


def notify(space):
    return notifications.notify(space.store, "news", 7, None, 60)


def test_a_notification_goes_once_to_the_oldest_wait_that_is_not_over(space):
    waiters = {f"{OTHER} t1_1 w 1": 1, f"{RUN} t1_1 w {FAR}": 2, f"{OTHER} t1_2 w {FAR}": 3}
    space.seed({TOPIC: Scores(waiters)})
    signalled = {KEY: {"signal:w": SIGNAL}, "timers": {f"{RUN}:w": Now(GRACE)}}
    gone = {TOPIC: dict.fromkeys([*waiters][:2], GONE)}
    with space.changing(signalled | gone | receipt(space, RUN)):
        assert notify(space) == Receipt("delivered", RUN)
    with space.changing():
        assert notify(space) == Receipt("delivered", RUN)


def test_one_that_nothing_waits_for_is_kept_with_its_time(space):
    kept = {f"{TOPIC}:kept": ["n1"], "notification:n1": Now(before=":7")}
    with space.changing(kept | receipt(space)):
        assert notify(space) == Receipt("kept")
    assert all(map(space.expires, kept))


def test_a_wait_takes_the_oldest_that_is_still_kept_unless_it_came_too_late(space):
    space.seed({f"{TOPIC}:kept": ["expired", "n1"], "notification:n1": "100:7"})

    def joining(expiry):
        space.seed({KEY: {"rev": 7}})
        return [w.JoinTopic(space.key(TOPIC), f"{RUN} t1_1 w {expiry}", "1")]

    check_writes(space, joining(99), {f"{TOPIC}:kept": ["n1"]})
    taken = {f"{TOPIC}:kept": GONE, "notification:n1": GONE, KEY: {"signal:w": SIGNAL}}
    check_writes(space, joining(100), taken | {"timers": {f"{RUN}:w": Now()}})
    check_writes(space, joining(FAR), {TOPIC: {f"{RUN} t1_1 w {FAR}": 1}})
