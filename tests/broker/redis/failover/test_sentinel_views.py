"""Whom a write waits for, given what the master and the Sentinels say."""

from types import SimpleNamespace

import pytest
import redis

from stepwell_broker.redis.failover.reports import Link, MasterReport, sentinel_report, view_of
from stepwell_broker.redis.failover.rules import Promotable

MASTER, A, B, C = (("127.0.0.1", port) for port in (1, 2, 3, 4))
DOWN = {"flags": "s_down,slave"}


def says(a=(), b=(), flags="master", epoch=1, names=MASTER, known=2):
    state = {"ip": MASTER[0], "port": MASTER[1], "flags": flags, "config-epoch": epoch}
    state |= {"num-slaves": known, "num-other-sentinels": 2, "quorum": 2}
    sound = {"flags": "slave", "slave-priority": 100, "down-after-milliseconds": 1000}
    sound |= {"last-ok-ping-reply": 0, "master-link-down-time": 0}
    listed = [sound | {"ip": at[0], "port": at[1], **dict(odd)} for at, odd in ((A, a), (B, b))]
    return sentinel_report(names, state, listed)


def obstacle(before, after, acknowledged, behind=()):
    """The Sentinels said `before` a moment before the write, and say `after` when asked again."""
    sentinels = SimpleNamespace(view=lambda: view_of(before, 3), ask=lambda: view_of(after, 3))
    links = [Link(one, 10, 0) for one in acknowledged] + [Link(one, 9, 0) for one in behind]
    return Promotable(sentinels).obstacle(None, MASTER, MasterReport(True, b"", 10, links), 10)


@pytest.mark.parametrize(
    "b",
    [DOWN, {"flags": "slave,disconnected"}, {"slave-priority": 0}, {"master-link-down-time": 1e5}],
)
def test_a_replica_that_can_t_be_promoted_is_not_waited_for_but_one_must_acknowledge(b):
    views = [says(b=b)] * 2
    assert obstacle(views, views, [A]) is None
    assert obstacle(*[[says(b, b)] * 2] * 2, []) == "no replica has acknowledged"


@pytest.mark.parametrize(
    ("after", "why"),
    [
        ([says(b=DOWN), says()], "127.0.0.1:3 has not"),
        ([says(b=DOWN), says(b=DOWN, flags="master,failover_in_progress")], "under way"),
        ([says(b=DOWN)], "too few Sentinels"),
    ],
)
def test_that_a_replica_was_down_a_moment_ago_excuses_nothing(after, why):
    assert why in obstacle([says(b=DOWN)] * 3, after, [A])


def test_one_sentinel_that_knows_of_a_promotion_outweighs_those_that_do_not():
    with pytest.raises(redis.ConnectionError, match=r"master is now 127\.0\.0\.1:3"):
        obstacle([says(b=DOWN)] * 3, [says(b=DOWN), says(b=DOWN), says(epoch=2, names=B)], [A])


def test_replicas_are_told_apart_by_address_and_not_counted():
    views = [says()] * 3
    assert "127.0.0.1:3" in obstacle(views, views, [A, C])
    assert "127.0.0.1:4" in obstacle(views, views, [A, B], behind=[C])
    assert obstacle(views, [], [A, ("localhost", 3)]) is None
