"""Records that earlier releases stored must resume, and those of later ones must be left alone."""

import json
from typing import get_args

import pytest

from stepwell import StepwellError
from stepwell_broker.redis.formats import FORMAT
from stepwell_shared.machine.facts import Signal
from stepwell_shared.machine.state import Session
from tests.formats.records import FOLDER, OPTIONS, SUM, dump, open_fleet, restore
from tests.support.fleet import event_types
from tests.support.redis_server import RedisServer
from tests.support.waiting import PATIENCE, wait_for


@pytest.fixture
def thaw(tmp_path):
    with RedisServer(tmp_path) as redis, open_fleet(tmp_path, redis) as fleet:

        def load(format):
            frozen = json.loads((FOLDER / f"format_{format}.json").read_text())
            restore(fleet.store, frozen["keys"])
            return fleet, {name: fleet.client.run(id) for name, id in frozen["runs"].items()}

        yield load


@pytest.mark.parametrize("format", range(1, FORMAT + 1))
def test_frozen_records_are_read_and_their_runs_resume(thaw, format):
    fleet, runs = thaw(format)
    client = fleet.client

    assert {name: run.status() for name, run in runs.items()} == {
        "finished": "succeeded",
        "waiting": "waiting",
        "next turn": "queued",
        "in a write": "running",
        "in a read": "running",
        "queued": "queued",
    }
    finished = runs["finished"]
    assert (finished.result(0).output, finished.inspect().cost_micros) == ('["3"]', 20)
    assert event_types(finished)[3:5] == ["tool.started", "tool.completed"]
    again = client.submit("clerk", SUM, session_id="s1", idempotency_key="ticket-1", **OPTIONS)
    assert again.id == finished.id
    assert list(client.sessions.messages("clerk", "s1", "u1")) == finished.inspect().messages
    assert [session.id for session in client.sessions.list("clerk", "u1")] == ["s1"]
    budget = client.budgets.get("acme")
    assert (budget.limit_micros, budget.spent_micros, budget.reserved_micros) == (10_000, 60, 100)
    [approval] = client.approvals.list(run_id=runs["waiting"].id)
    assert (approval.tool, approval.input) == ("refund", {"amount": 80})

    client.approvals.approve(approval.id, actor="ana")
    fleet.start_worker()
    outcomes = {name: run.result(PATIENCE) for name, run in runs.items()}

    assert outcomes["queued"].output == outcomes["next turn"].output == '["3"]'
    assert "refund of 80 done for acme" in outcomes["waiting"].output
    assert outcomes["in a read"].output == '["lookup done for acme"]'
    assert outcomes["in a write"].status == "outcome_unknown"
    assert fleet.ledger("ship") == []
    assert len(list(client.sessions.messages("clerk", "s1", "u1"))) == 12
    budget = client.budgets.get("acme")
    assert budget.spent_micros == sum(outcome.cost_micros for outcome in outcomes.values())
    assert budget.reserved_micros == 0


def test_a_write_raises_the_format_of_each_record_that_it_touches_and_of_no_other(thaw):
    fleet, runs = thaw(1)
    keys = fleet.store.keys
    written = [keys.run(runs["queued"].id), keys.budget("acme")]
    written.append(keys.session(Session("clerk", "s1", "u1")))
    only_read = keys.run(runs["finished"].id)

    fleet.start_worker()
    runs["queued"].result(PATIENCE)
    fleet.client.submit("clerk", SUM, session_id="s1", **OPTIONS)
    runs["finished"].inspect()

    assert [int(fleet.redis.raw.hget(key, "v")) for key in written] == [FORMAT] * 3
    assert fleet.redis.raw.hget(only_read, "v") == b"1"


def test_stored_signals_keep_their_tags_whatever_their_classes_are_called():
    tags = {signal.__struct_config__.tag for signal in get_args(Signal)}
    first = {"ApprovalDue", "ChildEnded", "ChildWaits", "DeadlineDue", "Halt", "Orphaned"}
    assert tags == first | {"BudgetWaitOver", "Notified", "StartDue", "TimerDue", "Withdrawn"}


def assert_refused(*actions):
    for action in actions:
        with pytest.raises(StepwellError, match="stored by a newer Stepwell") as refusal:
            action()
        assert refusal.value.code == "UNSUPPORTED_FORMAT"


def test_a_newer_run_is_refused_and_a_worker_leaves_it_as_it_is(thaw):
    fleet, runs = thaw(FORMAT)
    [approval] = fleet.client.approvals.list()
    queued, keys = runs["queued"], fleet.store.keys
    for run_id in (queued.id, approval.run_id):
        fleet.store.call("HSET", keys.run(run_id), "v", FORMAT + 1)
    fleet.store.call("XADD", keys.events(queued.id), "1-0", "e2", "{}")
    stored = fleet.store.call("HMGET", keys.run(queued.id), "rev", "state", "step:m1", "lease:m1")

    assert_refused(
        queued.status,
        queued.inspect,
        queued.cancel,
        lambda: queued.result(0),
        lambda: list(queued.events()),
        lambda: list(fleet.client.runs.list()),
        lambda: fleet.client.approvals.approve(approval.id, actor="ana"),
    )
    worker = fleet.start_worker()
    wait_for(lambda: worker.log.count(f"{queued.id}:m1 was stored by a newer") > 1, "a resend")

    assert fleet.run("clerk", SUM).status == "succeeded"
    assert stored == fleet.store.call(
        "HMGET", keys.run(queued.id), "rev", "state", "step:m1", "lease:m1"
    )


def test_a_newer_budget_session_or_catalogue_is_refused_and_not_written_to(thaw):
    fleet, _ = thaw(FORMAT)
    client, keys = fleet.client, fleet.store.keys
    for key in (keys.budget("acme"), keys.session(Session("clerk", "s1", "u1"))):
        fleet.store.call("HSET", key, "v", FORMAT + 1)
    fleet.store.call("HSET", keys.agents, "novel", json.dumps([FORMAT + 1, {}]))
    before = dump(fleet.store)

    assert_refused(
        lambda: client.budgets.get("acme"),
        lambda: client.budgets.set("acme", 1),
        lambda: client.submit("clerk", SUM, budgets=["acme"]),
        lambda: client.submit("clerk", SUM, session_id="s1", user_id="u1"),
        lambda: list(client.sessions.messages("clerk", "s1", "u1")),
        lambda: list(client.sessions.list("clerk", "u1")),
        lambda: client.sessions.delete("clerk", "s1", "u1"),
        lambda: client.submit("novel", SUM),
    )
    assert dump(fleet.store) == before
