from tests.chaos.monkey import FAULTS
from tests.chaos.storm import Options, weather


def test_the_promises_hold_under_every_kind_of_fault(tmp_path):
    found = weather(tmp_path, Options(runs=100, window=30, burst=1, lease=2, calm=0.5))

    assert found.broken == []
    assert set(found.faults) == set(FAULTS)
    assert found.provider_errors
    assert set(found.effects) == {"ship", "refund", "upsert"}


def test_without_fencing_the_audit_finds_a_write_done_twice(tmp_path):
    options = Options(runs=10, window=4, burst=1, lease=2, calm=0, faults=("ambush",), fenced=False)

    found = weather(tmp_path, options)

    assert any("took effect 2 times" in promise for promise in found.broken), found
