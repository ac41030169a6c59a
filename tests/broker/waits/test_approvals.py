"""Calls that wait for a person's word."""

import asyncio
import multiprocessing
from collections import Counter
from datetime import timedelta

import pytest
from pydantic import BaseModel, field_validator

from stepwell import AsyncClient, Client, Context, Limits, StepwellError, define_tool
from tests.support import ledger
from tests.support.agents import agent, call, plan
from tests.support.fleet import event_types, results_in
from tests.support.waiting import PATIENCE, wait_for


class Refund(BaseModel):
    amount: int

    @field_validator("amount")
    @classmethod
    def _is_lucky(cls, amount):
        if amount == 13:
            raise ValueError("13 is unlucky")
        return amount


async def over_fifty(request):
    return request.amount > 50


@define_tool(effects="write", needs_approval=over_fifty)
def refund(request: Refund, ctx: Context) -> str:
    """Refund."""
    ledger.record("refund", ctx, amount=request.amount)
    return f"refunded {request.amount}"


@define_tool(effects="read", needs_approval=True)
def peek(name: str) -> str:
    """Peek."""
    return name


@define_tool(effects="read")
def look(ctx: Context) -> str:
    """Look."""
    ledger.record("look", ctx)
    return "seen"


@define_tool(needs_approval=lambda call: 1 / 0)
def shaky() -> str:
    """Have a predicate that raises."""
    return "ran"


clerk = agent("clerk", tools=[refund, peek, look, shaky])
teller = agent("teller", tools=[refund])


def refunds(*amounts):
    return plan([call("refund", amount=amount) for amount in amounts])


def refunded(fleet, run):
    return [entry["amount"] for entry in fleet.ledger("refund", run)]


def waiting(fleet, input=None, agent="clerk", **options):
    run = fleet.submit(agent, input or refunds(80), **options)
    return run, fleet.approvals(run)[0]


def test_a_gated_call_waits_and_runs_once_approved(fleet):
    run, approval = waiting(fleet)
    assert (approval.kind, approval.tool, approval.input) == ("approval", "refund", {"amount": 80})
    assert approval.run_id == approval.root_run_id == run.id
    assert approval.expires_at - approval.requested_at == timedelta(days=7)
    assert (run.status(), refunded(fleet, run)) == ("waiting", [])
    assert run.inspect().pending_approvals == [approval.id]

    decision = fleet.client.approvals.approve(approval.id, actor="ana")
    assert run.result(PATIENCE).output == '["refunded 80"]'
    assert run.inspect().decisions == [decision]
    assert (decision.action, decision.actor) == ("approve", "ana")
    assert event_types(run)[3:6] == ["approval.requested", "approval.resolved", "tool.started"]
    assert list(fleet.client.approvals.list(run_id=run.id)) == []


def test_a_call_that_its_predicate_lets_by_asks_nobody(fleet):
    assert fleet.run("clerk", refunds(50)).output == '["refunded 50"]'


def test_a_predicate_that_raises_asks(fleet):
    assert waiting(fleet, plan(call("shaky")))[1].tool == "shaky"


def test_nobody_is_asked_to_approve_a_call_that_is_not_granted(fleet):
    run = fleet.submit("clerk", refunds(80), permissions=["model:scripted"])
    assert run.result(PATIENCE).error.code == "PERMISSION_DENIED"
    assert "model.completed" in event_types(run) and "approval.requested" not in event_types(run)


def test_calls_decided_out_of_order_run_in_the_models_order(fleet):
    approvals, run = fleet.client.approvals, fleet.submit("clerk", refunds(61, 62, 63))
    first, second, third = fleet.approvals(run, 3)
    assert len({first.id, second.id, third.id}) == 3
    approvals.approve(third.id, actor="ana")
    approvals.reject(first.id, actor="ana", reason="Too much.")
    assert (run.status(), refunded(fleet, run)) == ("waiting", [])
    approvals.approve(second.id, actor="ana")
    assert run.result(PATIENCE).status == "succeeded"
    assert refunded(fleet, run) == [62, 63]
    rejection = "An approver rejected this call. Reason: Too much."
    assert results_in(run) == [rejection, "refunded 62", "refunded 63"]


def test_a_gated_read_does_not_hold_up_its_neighbour(fleet):
    run, approval = waiting(fleet, plan([call("peek", name="x"), call("look")]))
    fleet.wait_for_entries("look", run)
    fleet.client.approvals.approve(approval.id, actor="ana")
    assert run.result(PATIENCE).output == '["x", "seen"]'


def _race(url, namespace, approval_id, actor, start, answers):
    with Client(url, namespace=namespace) as client:
        client.approvals.get(approval_id)
        start.wait(PATIENCE)
        try:
            answers.put(f"won {client.approvals.approve(approval_id, actor=actor).actor}")
        except StepwellError as error:
            answers.put(str(error))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_of_twenty_processes_that_decide_at_once_one_wins(fleet):
    run, approval = waiting(fleet)
    fork = multiprocessing.get_context("fork")
    start, answers = fork.Barrier(20), fork.Queue()
    place = (fleet.redis.url, fleet.namespace, approval.id)
    racers = [
        fork.Process(target=_race, args=(*place, f"actor-{n}", start, answers), daemon=True)
        for n in range(20)
    ]
    for racer in racers:
        racer.start()
    told = Counter(answers.get(timeout=PATIENCE) for _ in racers)
    for racer in racers:
        racer.join()

    assert run.result(PATIENCE).output == '["refunded 80"]'
    (decision,) = run.inspect().decisions
    (conflict, losers), winner = told.most_common()
    assert (losers, winner) == (19, (f"won {decision.actor}", 1))
    assert conflict.startswith("CONFLICT") and f"approved by {decision.actor!r}" in conflict
    assert refunded(fleet, run) == [80]


def test_a_decision_that_is_resent_gets_its_first_answer(fleet, monkeypatch):
    run, approval = waiting(fleet)
    store = fleet.client.approvals._store
    once = store.run

    def twice(script, *args):
        once(script, *args)
        return once(script, *args)

    with monkeypatch.context() as patch:
        patch.setattr(store, "run", twice)
        assert fleet.client.approvals.approve(approval.id, actor="ana").actor == "ana"
    assert run.result(PATIENCE).status == "succeeded"
    assert refunded(fleet, run) == [80]


def test_an_edit_is_what_runs_and_the_model_is_told(fleet):
    run, approval = waiting(fleet)
    fleet.client.approvals.approve(approval.id, actor="ana", input=Refund(amount=70))
    assert run.result(PATIENCE).status == "succeeded"
    assert refunded(fleet, run) == [70]
    assert results_in(run) == ['[An approver changed the input to {"amount":70}]\nrefunded 70']
    assert run.inspect().decisions[0].input == {"amount": 70}


def test_an_edit_that_only_the_worker_can_fault_is_listed_again_as_and_where_it_was(fleet):
    (run, first), (_, behind) = waiting(fleet), waiting(fleet)
    edit = fleet.client.approvals.approve(first.id, actor="ana", input={"amount": 13})
    (again,) = fleet.approvals(run)
    assert again.id != first.id and "13 is unlucky" in again.error
    assert (again.input, again.requested_at) == (first.input, first.requested_at)
    assert again.earlier_decisions == (edit,)
    assert list(fleet.client.approvals.list())[-2:] == [again, behind]
    fleet.client.approvals.approve(again.id, actor="ben", input={"amount": 14})
    assert run.result(PATIENCE).status == "succeeded"
    assert refunded(fleet, run) == [14]
    assert [decision.actor for decision in run.inspect().decisions] == ["ana", "ben"]


def test_after_a_refused_edit_a_plain_approval_runs_what_the_request_shows(fleet):
    run, first = waiting(fleet)
    fleet.client.approvals.approve(first.id, actor="ana", input={"amount": 13})
    (again,) = fleet.approvals(run)
    fleet.client.approvals.approve(again.id, actor="ben", seen=again.fingerprint)
    assert run.result(PATIENCE).status == "succeeded"
    assert results_in(run) == [f"refunded {again.input['amount']}"]


@pytest.mark.parametrize(
    ("method", "arguments", "code", "words"),
    [
        ("approve", {"input": {"amount": "lots"}}, "INVALID_INPUT", "amount.*still pending"),
        ("approve", {"input": {}}, "INVALID_INPUT", "amount"),
        ("approve", {"input": [80]}, "INVALID_INPUT", "give an object"),
        ("approve", {"input": {"amount": float("nan")}}, "INVALID_INPUT", "tool 'refund'"),
        ("approve", {"input": {"amount": 1, "note": "x" * 2**21}}, "LIMIT_EXCEEDED", "bytes"),
        ("approve", {"seen": "another's"}, "CONFLICT", "has changed"),
        ("reject", {"seen": ""}, "CONFLICT", "has changed"),
        ("approve", {"actor": ""}, "INVALID_INPUT", "actor"),
        ("approve", {"actor": None}, "INVALID_INPUT", "actor"),
        ("reject", {"reason": "x" * 5000}, "INVALID_INPUT", "reason"),
        ("reject", {"reason": None}, "INVALID_INPUT", "reason"),
        ("resolve", {"action": "retry"}, "INVALID_INPUT", "Approve or reject it"),
    ],
)
def test_a_bad_decision_is_refused_and_changes_nothing(fleet, method, arguments, code, words):
    run, approval = waiting(fleet)
    with pytest.raises(StepwellError, match=f"{code}.*{words}"):
        getattr(fleet.client.approvals, method)(approval.id, **{"actor": "ana"} | arguments)
    assert fleet.approvals(run) == [approval]
    assert run.inspect().decisions == []


@pytest.mark.parametrize("id", ["", "apr_1", f"apr_{'0' * 20}_1_1_1", "*", None, 7, []])
def test_an_unknown_approval_is_not_found(fleet, id):
    with pytest.raises(StepwellError, match=r"NOT_FOUND.*stepwell approvals list"):
        fleet.client.approvals.approve(id, actor="ana")


def test_an_expiry_goes_to_the_model_and_a_later_approval_is_refused(fleet):
    run = fleet.submit("clerk", refunds(80), limits=Limits(approval_timeout=0.05))
    assert "expired, so this call did not run" in run.result(PATIENCE).output
    (decision,) = run.inspect().decisions
    with pytest.raises(StepwellError, match=r"CONFLICT.*expire"):
        fleet.client.approvals.approve(decision.approval_id, actor="ana")
    assert refunded(fleet, run) == []


def test_a_cancel_takes_the_approval_off_the_queue(fleet):
    run, approval = waiting(fleet)
    run.cancel()
    assert run.result(PATIENCE).status == "cancelled"
    assert approval.id not in [one.id for one in fleet.client.approvals.list()]
    with pytest.raises(StepwellError, match=r"CONFLICT.*withdrawn"):
        fleet.client.approvals.approve(approval.id, actor="ana")
    assert results_in(run) == ["The run ended, so this call was not carried out."]


def test_the_queue_is_filtered_by_run_and_by_agent(fleet):
    (clerks_run, clerks), (_, tellers) = waiting(fleet), waiting(fleet, agent="teller")
    listed = fleet.client.approvals.list
    assert list(listed())[-2:] == [clerks, tellers]
    assert list(listed(agent="teller")) == [tellers]
    assert list(listed(run_id=clerks_run.id, agent="clerk")) == [clerks]
    assert list(listed(run_id=clerks_run.id, agent="teller")) == []


def test_the_async_client_lists_and_decides(fleet):
    run, _ = waiting(fleet)

    async def reject():
        async with AsyncClient(fleet.redis.url, namespace=fleet.namespace) as client:
            async for approval in client.approvals.list(run_id=run.id):
                await client.approvals.reject(approval.id, actor="ana")

    asyncio.run(reject())
    assert run.result(PATIENCE).output == '["An approver rejected this call."]'


def test_a_thousand_waiting_runs_hold_no_slot_and_outlive_their_worker(new_fleet):
    fleet = new_fleet()
    worker, approvals = fleet.start_worker(concurrency=1), fleet.client.approvals
    runs = fleet.client.submit_many("clerk", [refunds(80)] * 1000)
    fleet.approvals(runs[-1])
    wait_for(lambda: len(list(approvals.list())) == 1000)
    assert fleet.run("clerk", refunds(5)).output == '["refunded 5"]'

    worker.kill()
    # Deciding while paging must not make the list skip any.
    decided = []
    for approval in approvals.list():
        decided.append(approval.run_id)
        if len(decided) % 100 == 0:
            approvals.approve(approval.id, actor="ana")
    assert sorted(decided) == sorted(run.id for run in runs)
    fleet.start_worker(concurrency=1)
    for run in map(fleet.client.run, decided[99::100]):
        assert run.result(PATIENCE).output == '["refunded 80"]'
    assert len(fleet.ledger("refund")) == 11
