import os
from dataclasses import replace

import pytest

from tests.chaos.monkey import FAULTS
from tests.chaos.storm import Options, weather

soak = pytest.mark.skipif(not os.environ.get("SOAK"), reason="a long trial: `make soak`")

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


def test_the_audit_finds_limits_that_are_passed_and_records_that_are_wrong(tmp_path):
    def tamper(fleet, database, jobs):
        keys, raw = fleet.store.keys, fleet.redis.raw
        raw.hset(f"{keys.tenant('acme')}:seats", "run_dead", 1)
        raw.hincrby(f"{keys.tenant('initech')}:totals", "cost", 1)
        raw.hset(keys.run("run_stray"), "v", 2)
        next(job for job in jobs[9:] if job.kind == "upsert" and not job.tenant).tenant = "acme"
        gone = next(job for job in jobs[9:] if job.tenant == "initech").run.id
        for change in (
            f"UPDATE stepwell_runs SET id = 'run_other' WHERE id = '{gone}'",
            "DELETE FROM stepwell_files",
            "UPDATE stepwell_costs SET runs = 2 * runs WHERE agent = 'greeter'",
            "UPDATE stepwell_daily_costs SET cost_micros = 2 * cost_micros",
        ):
            assert database.query(f"{change} RETURNING 1")

    options = Options(runs=50, workers=1, faults=(), limited=False)

    broken = "\n".join(weather(tmp_path, options, tamper=tamper).broken)

    for words in (
        "of acme at once",
        "of refund at once",
        "acme:seats",
        "the totals of initech",
        "the budget in its entry",
        "is labelled",
        "its tools acted for",
        "is lost or changed",
        "never left Redis",
        "is not in the history",
        "the history has costs of",
        "counted 2 times",
        "the daily costs",
    ):
        assert words in broken


def test_without_fencing_the_audit_finds_a_write_done_twice(tmp_path):
    options = Options(runs=10, window=4, burst=1, lease=2, calm=0, faults=("ambush",), fenced=False)

    found = weather(tmp_path, options)

    assert any("took effect 2 times" in promise for promise in found.broken), found


@soak
def test_the_promises_hold_through_failovers(tmp_path):
    found = weather(tmp_path, FAILOVERS)

    assert found.broken == []
    assert set(found.faults) == set(FAILOVERS.faults)


@soak
def test_without_replication_waits_the_audit_finds_what_a_failover_lost(tmp_path):
    options = replace(FAILOVERS, faults=("master cut off",), once=True, waits_for_replicas=False)

    found = weather(tmp_path, options)

    assert any("was accepted, and is lost" in promise for promise in found.broken), found
