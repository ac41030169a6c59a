"""Workers of different code on one queue. A worker's RELEASE says which code it has."""

import os
import time

from stepwell import Context, define_tool
from tests.support.agents import agent, call, plan
from tests.support.fleet import QUICK, results_in
from tests.support.ledger import hold, record, worker_pid
from tests.support.waiting import PATIENCE, wait_for

RELEASE = os.environ.get("RELEASE", "1")
OLD, NEW = {"RELEASE": "1"}, {"RELEASE": "2"}
BRIEF = QUICK | {"deploy_grace": 1}


@define_tool(effects="write", version=RELEASE, timeout=120)
def post(ctx: Context) -> str:
    """Write, which a deploy must never leave in doubt."""
    record("post", ctx, call_id=ctx.call_id)
    if ctx.user_id == "held" and RELEASE == "1":
        hold(worker_pid())
    time.sleep(0.05)
    return RELEASE


@define_tool(effects="write", needs_approval=True, version=RELEASE)
def refund(ctx: Context) -> str:
    """Write, after approval."""
    record("refund", ctx, release=RELEASE)
    return RELEASE


@define_tool(effects="none", needs_approval=True)
def pause() -> str:
    """The same in every release."""
    return RELEASE


clerk = agent("clerk", version=RELEASE, tools=[post, refund, pause])
if RELEASE == "1":
    retired = agent("retired", tools=[pause])
else:
    novel = agent("novel", tools=[post])


def replace(fleet, old):
    assert old.stop() == 0
    return fleet.start_worker(env=NEW)


def test_a_rolling_deploy_under_load_fails_no_run(new_fleet):
    fleet, work = new_fleet(timing=QUICK | {"lease": 10}), plan(*[call("post")] * 3)
    old_workers = fleet.start_workers(2, env=OLD, concurrency=8)
    # This one is in the middle of a write when its worker is told to stop.
    runs = [fleet.submit("clerk", work, user_id="held")]
    fleet.wait_for_entries("post", runs[0])
    for old in old_workers:
        runs += fleet.client.submit_many("clerk", [work] * 20)
        fleet.start_worker(env=NEW, concurrency=8)
        # The old workers take these too, and hand them back.
        runs += fleet.client.submit_many("novel", [work] * 10)
        runs += fleet.client.submit_many("clerk", [work] * 20)
        old.process.terminate()
        wait_for(lambda old=old: not fleet.is_listed(old), "the worker to take no more")
        fleet.release(old.pid)
        assert old.process.wait() == 0

    assert {run.result(PATIENCE).status for run in runs} == {"succeeded"}
    calls = [entry["call_id"] for entry in fleet.ledger("post")]
    assert len(calls) == len(set(calls)) == 3 * len(runs)
    assert set(results_in(runs[0])) == {"1", "2"}


def test_a_run_goes_on_under_new_code_and_keeps_the_version_that_began_it(new_fleet):
    fleet = new_fleet()
    old = fleet.start_worker(env=OLD)
    run = fleet.submit("clerk", plan(call("post"), call("pause"), call("post")))
    [approval] = fleet.approvals(run)

    replace(fleet, old)
    fleet.client.approvals.approve(approval.id, actor="ana")

    assert run.result(PATIENCE).output == '["1", "2", "2"]'
    assert run.inspect().version == "1"


def test_what_no_worker_serves_any_more_ends_as_definition_changed(new_fleet):
    fleet = new_fleet(timing=BRIEF)
    old = fleet.start_worker(env=OLD)
    of_agent = fleet.submit("retired", plan(call("pause")))
    of_version = fleet.submit("clerk", plan(call("refund")))
    approvals = fleet.approvals(of_agent) + fleet.approvals(of_version)

    replace(fleet, old)
    for approval in approvals:
        fleet.client.approvals.approve(approval.id, actor="ana")

    errors = [run.result(PATIENCE).error for run in (of_agent, of_version)]
    assert [error.code for error in errors] == ["DEFINITION_CHANGED"] * 2
    assert "has had agent 'retired'" in errors[0].message
    assert "has had version '1' of tool 'refund' of agent 'clerk'" in errors[1].message
    assert fleet.ledger("refund") == []
    fleet.wait_until_at_rest()


def test_an_approved_call_waits_for_a_worker_of_its_version(new_fleet):
    fleet = new_fleet(timing=QUICK | {"deploy_grace": PATIENCE})
    old = fleet.start_worker(env=OLD)
    run = fleet.submit("clerk", plan(call("refund")))
    [approval] = fleet.approvals(run)
    replace(fleet, old)
    fleet.client.approvals.approve(approval.id, actor="ana")
    wait_for(lambda: run.status() == "waiting", "the step to be handed back")

    fleet.start_worker(env=OLD)

    assert run.result(PATIENCE).status == "succeeded"
    assert [entry["release"] for entry in fleet.ledger("refund")] == ["1"]


def test_time_with_no_workers_does_not_count_against_a_run(new_fleet):
    fleet = new_fleet(timing=QUICK | {"deploy_grace": 4})
    old = fleet.start_worker(env=OLD)
    assert old.stop() == 0
    new = fleet.start_worker(env=NEW)
    run = fleet.submit("retired")
    key = fleet.store.keys.run(run.id)
    wait_for(lambda: b"unserved_since" in fleet.redis.raw.hget(key, "state"), "a hand-back")
    assert new.stop() == 0
    time.sleep(4)

    revision = fleet.redis.raw.hget(key, "rev")
    fleet.start_worker(env=NEW)
    wait_for(lambda: fleet.redis.raw.hget(key, "rev") != revision, "another hand-back")

    assert run.status() == "queued"
