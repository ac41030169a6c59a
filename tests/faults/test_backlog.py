"""Runs that queue up faster than workers take them. `make soak` queues 100,000."""

import os
import time

import pytest

from stepwell import StepwellError, define_tool
from stepwell_broker.dispatcher.loop import Dispatcher
from stepwell_broker.queue.celery_app import make_app
from stepwell_broker.registry.fleet import count_runs
from stepwell_shared.settings import DEFAULT_QUEUE
from tests.support.agents import agent, call, plan
from tests.support.ledger import hold, record
from tests.support.waiting import PATIENCE, wait_for

QUEUED = 100_000 if os.environ.get("SOAK") else 500


@define_tool(effects="none", needs_approval=True)
def ask() -> str:
    """Wait for a person."""
    return "asked"


@define_tool(effects="none")
def skip() -> str:
    """Do nothing."""
    return "skipped"


@define_tool(effects="none", timeout=120)
def linger() -> str:
    """Return when the test says so."""
    record("linger")
    hold("linger")
    return "done"


clerk = agent("clerk", tools=[ask, skip, linger])


def messages(fleet):
    """Those in Celery's list, which is kept short, and the steps that will become one."""
    keys, raw = fleet.store.keys, fleet.redis.raw
    listed = raw.llen(keys.celery_list(DEFAULT_QUEUE))
    assert listed <= 1
    return listed + raw.zcard(keys.backlog(DEFAULT_QUEUE))


def sweep_for(fleet, graces):
    dispatcher = Dispatcher(fleet.store)
    until = time.monotonic() + graces * fleet.store.settings.timing.resend_grace
    while time.monotonic() < until:
        dispatcher.sweep()
        time.sleep(0.02)


def test_a_backlog_gains_no_duplicates_and_started_runs_go_first(new_fleet):
    fleet = new_fleet(timing={"resend_grace": 0.2})
    worker = fleet.start_worker()
    started = fleet.submit("clerk", plan(call("ask"), *[call("skip")] * 3))
    [approval] = fleet.approvals(started)
    assert worker.stop() == 0

    began = time.monotonic()
    backlog = fleet.client.submit_many("clerk", ["go"] * QUEUED)
    print(f"Queued {QUEUED:,} in {time.monotonic() - began:.0f} s")
    print("Redis holds", fleet.redis.raw.info("memory")["used_memory_human"])
    fleet.client.approvals.approve(approval.id, actor="ana")
    sweep_for(fleet, graces=6)
    assert messages(fleet) == QUEUED + 1

    began = time.monotonic()
    fleet.start_workers(2, concurrency=2)
    assert started.result(PATIENCE).status == "succeeded"
    wait_for(
        lambda: count_runs(fleet.store)["succeeded"] > QUEUED, "the drain", PATIENCE + QUEUED / 20
    )
    print(f"Drained in {time.monotonic() - began:.0f} s")

    # Its eight steps went ahead of all but the few new runs that filled idle slots meanwhile.
    assert list(started.events())[-1].at < next(backlog[QUEUED // 2].events()).at
    resent = sum(int(line.split()[-3]) for line in fleet.logs.splitlines() if "Resending" in line)
    print(f"Resent {resent}")
    # A message that a slow worker has taken and not yet claimed looks lost.
    assert resent < QUEUED / 50


def test_a_worker_takes_no_more_messages_than_it_has_free_slots(new_fleet):
    fleet = new_fleet()
    runs = fleet.client.submit_many("clerk", [plan(call("linger"))] * 20)

    fleet.start_worker(concurrency=3)
    fleet.wait_for_entries("linger", count=3)

    assert messages(fleet) == 17
    fleet.release("linger")
    assert {run.result(PATIENCE).status for run in runs} == {"succeeded"}


def test_a_message_that_celery_puts_back_is_still_done(new_fleet):
    # So late that the dispatcher can't be what delivers it.
    fleet = new_fleet(timing={"resend_grace": 3600})
    run = fleet.submit("clerk")
    app = make_app(fleet.store.url, fleet.store.settings)
    with app.connection_for_read() as connection:
        connection.channel().basic_get(DEFAULT_QUEUE).requeue()

    fleet.start_worker()

    assert run.result(PATIENCE).status == "succeeded"


def test_past_max_queued_runs_a_submit_is_refused_whole(new_fleet, monkeypatch):
    monkeypatch.setenv("STEPWELL_MAX_QUEUED_RUNS", "600")
    fleet = new_fleet()
    first = fleet.client.submit_many("clerk", ["go"] * 100)
    before = fleet.keys()

    with pytest.raises(StepwellError, match="100 runs are queued, and max_queued_runs is 600"):
        fleet.client.submit_many("clerk", ["go"] * 501)
    assert (fleet.keys(), messages(fleet)) == (before, 100)

    fleet.client.submit_many("clerk", ["go"] * 499)
    last = fleet.submit("clerk", idempotency_key="last")
    with pytest.raises(StepwellError, match="Add workers") as refusal:
        fleet.submit("clerk", idempotency_key="one more")
    assert refusal.value.code == "LIMIT_EXCEEDED"
    assert fleet.submit("clerk", idempotency_key="last").id == last.id

    first[0].cancel()
    assert fleet.submit("clerk", idempotency_key="one more").status() == "queued"
