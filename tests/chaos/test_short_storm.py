from dataclasses import replace

from tests.chaos.monkey import FAULTS
from tests.chaos.storm import Options, weather

FAILOVERS = Options(
    runs=40,
    workers=2,
    window=20,
    burst=1,
    calm=1,
    faults=("master kill", "master cut off"),
    replicated=True,
)


def test_the_promises_hold_under_every_kind_of_fault(tmp_path):
    found = weather(tmp_path, Options(runs=100, window=30, burst=1, lease=2, calm=0.5))

    assert found.broken == []
    assert set(found.faults) == set(FAULTS)
    assert found.provider_errors
    assert set(found.effects) == {"ship", "refund", "upsert", "export", "wire"}


def test_without_fencing_the_audit_finds_a_write_done_twice(tmp_path):
    options = Options(runs=10, window=4, burst=1, lease=2, calm=0, faults=("ambush",), fenced=False)

    found = weather(tmp_path, options)

    assert any("took effect 2 times" in promise for promise in found.broken), found


def test_the_promises_hold_through_failovers(tmp_path):
    found = weather(tmp_path, FAILOVERS)

    assert found.broken == []
    assert set(found.faults) == set(FAILOVERS.faults)


def test_without_replication_waits_the_audit_finds_what_a_failover_lost(tmp_path):
    options = replace(FAILOVERS, faults=("master cut off",), waits_for_replicas=False)

    found = weather(tmp_path, options)

    assert any("was accepted, and is lost" in promise for promise in found.broken), found
