"""What may be long is read and copied in slices, and comes out whole."""

import pytest

from stepwell import StepwellError
from stepwell_broker.leases.claims import Claims
from stepwell_broker.registry.counters import read_counters
from stepwell_broker.runs.records import decode_message
from stepwell_broker.runs.reports import runs as reports
from stepwell_broker.sessions.managed import RedisSessions
from tests.support import bulk
from tests.support.keyspace import OTHER, RUN

MIB = 1024 * 1024
SHAPES = pytest.mark.parametrize(("count", "size"), [(2500, 10), (60, 100_000)])


def weigh(reply):
    """Return the number of texts in a reply, and their bytes."""
    if isinstance(reply, list):
        parts = [weigh(part) for part in reply]
        return sum(count for count, _ in parts), sum(size for _, size in parts)
    return (1, len(reply)) if isinstance(reply, bytes) else (0, 0)


@pytest.fixture
def bounded(space, monkeypatch):
    """Fail on any reply of Redis that is larger than a slice."""
    send = space.store.connections.send

    def checked(*arguments, **options):
        replies = send(*arguments, **options)
        count, size = weigh(replies)
        assert count < 3500 and size < MIB
        return replies

    monkeypatch.setattr(space.store.connections, "send", checked)
    return space


@SHAPES
def test_a_claim_gives_the_whole_of_a_long_transcript(bounded, count, size):
    messages = bulk.long_turn(bounded, 2 * count, size)
    claim = Claims(bounded.store).claim(f"{RUN}:m1", "token", "stepwell", 1)
    assert list(map(decode_message, claim.transcript)) == messages


@SHAPES
def test_half_a_copy_of_a_turn_is_not_seen_and_goes_on_where_it_stopped(
    space, monkeypatch, count, size
):
    messages, sessions = bulk.long_turn(space, count, size), RedisSessions(space.store)
    run = space.store.run

    def once_and_die(*arguments):
        run(*arguments)
        raise SystemExit

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(space.store, "run", once_and_die)
        sessions.append(bulk.SESSION, RUN)
    assert 0 < len(space.read()["session:clerk::s1:messages"]) < count / 2
    assert sessions.page(bulk.SESSION, None, 10).items == []
    for turn in (RUN, RUN, OTHER):
        sessions.append(bulk.SESSION, turn)
    assert list(map(decode_message, space.read()["session:clerk::s1:messages"])) == messages


def test_a_long_run_is_reported_whole(bounded):
    messages = bulk.long_turn(bounded, 60, 100_000)
    started = '["model.started", {"step": "m%d", "model": "big"}, 1]'
    bulk.send(
        bounded, [("XADD", f"run:{RUN}:events", "0-*", "e", started % n) for n in range(2500)]
    )
    bounded.seed({f"run:{RUN}": {f"trace:m{n}": f'"{n:<30000}"' for n in range(200)}})
    report = reports.inspect(bounded.store, RUN)
    assert (report.messages, len(report.steps)) == (messages, 2500)
    assert [int(step.traceback) for step in report.steps[:200]] == list(range(200))


def test_a_run_that_is_purged_while_it_is_read_is_not_found(space, monkeypatch):
    bulk.long_turn(space, 3, 10)
    monkeypatch.setattr(reports, "read_list", lambda *_: [])
    with pytest.raises(StepwellError, match=f"NOT_FOUND.*{RUN}"):
        reports.inspect(space.store, RUN)


def test_many_counters_are_all_read(bounded):
    bounded.seed({"tallies": {f"ms tool clerk t{number}": number for number in range(5000)}})
    counters = read_counters(bounded.store)
    assert sorted(counts["ms"] for counts in counters.values()) == list(range(5000))
