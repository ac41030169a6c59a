"""A tenant's `max_running`, step by step. The chaos trial holds it to this under faults."""

from stepwell_broker.commit.commits import commit
from stepwell_broker.dispatcher.steps.enqueue_delayed import enqueue_delayed
from stepwell_broker.runs.branches import read_flow_news
from stepwell_shared.machine import facts as f
from stepwell_shared.machine.state import Activity
from tests.support.desk import answer, go_on, opening
from tests.support.keyspace import RUN, Scores


def run_ids(leases):
    return [lease.run.spec.id for lease in leases]


def test_a_run_keeps_its_seat_from_step_to_step_and_gives_it_on_when_it_ends(desk):
    desk.set_entry("acme", max_running=2)
    runs = [run.id for run in desk.submit(3, tenant="acme")]
    first, second = desk.claims()
    [other] = desk.submit(tenant="other")
    assert run_ids(desk.claims()) == [other.id]

    go_on(first)
    [first] = desk.claims()
    assert run_ids([first]) == runs[:1]
    answer(first)
    [third] = desk.claims()
    assert run_ids([third]) == runs[2:]
    answer(second)
    answer(third)
    assert desk.leftovers() == []


def test_a_waiting_run_has_no_seat_and_goes_on_before_new_runs_once_there_is_one(desk):
    desk.set_entry("acme", max_running=1)
    paused, *_ = desk.submit(3, tenant="acme")
    lease = desk.claim()
    lease.finish(*opening(lease), f.Deferred("m1", delay=3600))
    [second] = desk.claims()

    desk.space.seed({"delayed": Scores({lease.id: 1})})
    enqueue_delayed(desk.store)
    assert (paused.status(), desk.claim()) == ("waiting", None)
    answer(second)
    assert run_ids(desk.claims()) == [paused.id]


def test_a_run_whose_worker_died_is_tried_again_in_its_own_seat(desk):
    desk.set_entry("acme", max_running=1)
    first, second = desk.submit(2, tenant="acme")
    desk.claim()
    commit(desk.store, first.id, f.Orphaned("m1"))
    [again] = desk.claims()
    assert run_ids([again]) == [first.id]
    answer(again)
    assert run_ids(desk.claims()) == [second.id]


def test_a_cancel_frees_a_seat_or_a_place_in_line_and_its_hook_needs_neither(desk):
    desk.set_entry("acme", max_running=1)
    seated, waiting, last = desk.submit(3, tenant="acme")
    desk.claim()
    waiting.cancel()
    assert [lease.id for lease in desk.claims()] == [f"{waiting.id}:finish"]
    seated.cancel()
    assert {lease.id for lease in desk.claims()} == {f"{seated.id}:finish", f"{last.id}:m1"}


def test_a_limit_holds_for_runs_that_were_queued_before_it_and_can_be_raised(desk):
    desk.submit(450, tenant="acme")
    desk.set_entry("acme", max_running=2)
    assert sum(len(desk.claims()) for _ in range(4)) == 2
    desk.set_entry("acme", max_running=440)
    assert len(desk.claims()) == 438


def test_seats_go_by_priority(desk):
    desk.set_entry("acme", max_running=1)
    desk.submit(3, tenant="acme", priority="low")
    [urgent] = desk.submit(tenant="acme", priority="high")
    answer(desk.claim())
    assert run_ids(desk.claims()) == [urgent.id]


def test_a_workflow_that_only_waits_for_its_calls_to_end_is_not_running(desk):
    desk.space.seed({f"run:{RUN}:branches": Scores({"t0_1": Activity.ENDING.value})})
    assert read_flow_news(desk.store, RUN, 0).branches == f.Branches(open=1, busy=0)
