"""Calls whose effect nobody can know, under an agent that asks an operator about them."""

import pytest
from pydantic import BaseModel

from stepwell import Context, Limits, Rewrite, StepwellError, define_tool
from tests.support import ledger
from tests.support.agents import agent, call, plan
from tests.support.fleet import QUICK, results_in
from tests.support.waiting import PATIENCE, wait_for


class Receipt(BaseModel):
    number: int


@define_tool(effects="write")
def pay(ctx: Context, failures: int = 1) -> Receipt:
    """Pay, and lose the bank's answer the first times."""
    ledger.record("pay", ctx, key=ctx.idempotency_key)
    if len(ledger.entries("pay", ctx.run_id)) <= failures:
        raise ConnectionError("the bank hung up")
    return Receipt(number=1)


@define_tool(effects="write", idempotent=True)
def put(ctx: Context) -> str:
    """Always fail."""
    ledger.record("put", ctx)
    raise ConnectionError("no answer")


def _pay_when_released(ctx: Context) -> str:
    """Pay slowly."""
    ledger.record("pay", ctx)
    ledger.hold(ctx.run_id)
    return "paid after all"


slow = define_tool(name="slow", effects="write")(_pay_when_released)
overdue = define_tool(name="overdue", effects="write", timeout=0.05)(_pay_when_released)


@define_tool(effects="write", needs_approval=True)
def wire(amount: int) -> str:
    """Need approval, and then fail."""
    raise ConnectionError("no answer")


def renumber(value, ctx):
    return Rewrite(Receipt(number=0) if isinstance(value, Receipt) else value)


payer = agent("payer", tools=[pay, put, slow, overdue, wire], on_doubt="ask")
guarded = agent("guarded", tools=[pay], on_doubt="ask", output_guards=[renumber])
stopper = agent("stopper", tools=[overdue])
manager = agent("manager", agents=["payer"])

PAY = plan(call("pay"))


def in_doubt(fleet, input=PAY, agent="payer", **options):
    run = fleet.submit(agent, input, **options)
    return run, fleet.approvals(run)[0]


def resolve(fleet, doubt, action, result=None):
    return fleet.client.approvals.resolve(doubt.id, actor="ops", action=action, result=result)


def test_an_operators_result_stands_in_for_the_call(fleet):
    run, doubt = in_doubt(fleet, plan([call("pay"), call("pay")]))
    assert (doubt.kind, doubt.tool, run.status()) == ("doubt", "pay", "waiting")
    assert "the bank hung up" in doubt.error
    assert len(fleet.ledger("pay", run)) == 1
    resolve(fleet, doubt, "result", {"number": 7})
    assert run.result(PATIENCE).status == "succeeded"
    assert results_in(run) == ['{"number":7}', '{"number":1}']
    assert len(fleet.ledger("pay", run)) == 2


def test_an_operator_may_confirm_a_call_without_knowing_its_result(fleet):
    run, doubt = in_doubt(fleet)
    resolve(fleet, doubt, "result")
    assert "confirmed that this call took effect" in run.result(PATIENCE).output


def test_the_model_hears_of_an_edit_also_when_an_operator_supplies_the_result(fleet):
    run = fleet.submit("payer", plan(call("wire", amount=80)))
    fleet.client.approvals.approve(fleet.approvals(run)[0].id, actor="ana", input={"amount": 5})
    (doubt,) = fleet.approvals(run)
    assert doubt.input == {"amount": 5}
    resolve(fleet, doubt, "result", "sent")
    run.result(PATIENCE)
    assert results_in(run) == ['[An approver changed the input to {"amount":5}]\nsent']


def test_an_operators_result_passes_the_guards(fleet):
    run, doubt = in_doubt(fleet, agent="guarded")
    resolve(fleet, doubt, "result", Receipt(number=7))
    run.result(PATIENCE)
    assert results_in(run) == ['{"number":0}']


def test_a_result_of_the_wrong_type_leaves_the_call_in_doubt(fleet):
    run, doubt = in_doubt(fleet)
    resolve(fleet, doubt, "result", {"number": "seven"})
    (again,) = fleet.approvals(run)
    assert again.kind == "doubt" and "That result is invalid: number" in again.error
    run.cancel()
    assert run.result(PATIENCE).status == "outcome_unknown"


def test_each_retry_is_one_more_try_with_the_same_key(fleet):
    run, doubt = in_doubt(fleet, plan(call("pay", failures=2)))
    resolve(fleet, doubt, "retry")
    (again,) = fleet.approvals(run)
    assert again.id != doubt.id and len(fleet.ledger("pay", run)) == 2
    resolve(fleet, again, "retry")
    assert run.result(PATIENCE).status == "succeeded"
    assert [entry["key"] for entry in fleet.ledger("pay", run)] == [doubt.call_id] * 3


def test_an_idempotent_call_is_asked_about_only_after_its_three_tries(fleet):
    run, _ = in_doubt(fleet, plan(call("put")))
    assert len(fleet.ledger("put", run)) == 3


def test_ending_the_run_names_the_call_and_starts_no_other(fleet):
    run, doubt = in_doubt(fleet, plan([call("pay"), call("put")]))
    resolve(fleet, doubt, "end")
    outcome = run.result(PATIENCE)
    assert (outcome.status, outcome.error.code) == ("outcome_unknown", "OUTCOME_UNKNOWN")
    assert doubt.call_id in outcome.error.message and "ops ended" in outcome.error.message
    assert fleet.ledger("put", run) == []
    with pytest.raises(StepwellError, match=r"CONFLICT.*ending the run by 'ops'"):
        resolve(fleet, doubt, "retry")


def test_a_doubt_that_nobody_resolves_ends_the_run_as_unknown(fleet):
    outcome = fleet.run("payer", PAY, limits=Limits(approval_timeout=0.05))
    assert outcome.status == "outcome_unknown" and "in time" in outcome.error.message


@pytest.mark.parametrize(
    ("method", "arguments", "words"),
    [
        ("approve", {}, "Resolve it"),
        ("reject", {}, "Resolve it"),
        ("resolve", {"action": "again"}, 'give "result", "retry" or "end"'),
        ("resolve", {"action": "end", "result": 1}, "goes with the action"),
        ("resolve", {"action": "result", "result": object()}, "result"),
    ],
)
def test_a_bad_resolution_is_refused_and_changes_nothing(fleet, method, arguments, words):
    run, doubt = in_doubt(fleet)
    with pytest.raises(StepwellError, match=f"INVALID_INPUT.*{words}"):
        getattr(fleet.client.approvals, method)(doubt.id, actor="ops", **arguments)
    assert fleet.approvals(run) == [doubt]


def test_a_late_result_is_shown_to_the_operator_who_still_decides(fleet):
    run, doubt = in_doubt(fleet, plan(call("overdue")))
    assert "timed out" in doubt.error and doubt.late_result is None
    fleet.release(run.id)
    late = wait_for(lambda: fleet.client.approvals.get(doubt.id).late_result)
    assert (late, run.status()) == ("paid after all", "waiting")
    resolve(fleet, doubt, "result", late)
    assert run.result(PATIENCE).output == '["paid after all"]'


def test_a_result_that_comes_after_the_end_is_kept_and_changes_no_outcome(fleet):
    run = fleet.submit("stopper", plan(call("overdue")))
    outcome = run.result(PATIENCE)
    fleet.release(run.id)
    assert wait_for(lambda: run.inspect().steps[-1].late_result) == "paid after all"
    assert run.inspect().outcome == outcome and outcome.status == "outcome_unknown"


@pytest.mark.parametrize(("action", "status"), [("retry", "succeeded"), ("end", "outcome_unknown")])
def test_a_childs_doubt_is_settled_from_the_root(fleet, action, status):
    run, doubt = in_doubt(fleet, plan(call("agent_payer", prompt=PAY)), "manager")
    assert doubt.root_run_id == run.id != doubt.run_id
    resolve(fleet, doubt, action)
    assert run.result(PATIENCE).status == status


def test_a_frozen_workers_write_is_asked_about_and_its_result_kept_when_it_thaws(fleet):
    run = fleet.submit("payer", plan(call("slow")))
    worker = fleet.worker(fleet.wait_for_entries("pay", run)[0]["pid"])
    worker.freeze()
    try:
        (doubt,) = fleet.approvals(run)
        fleet.release(run.id)
    finally:
        worker.thaw()
    assert "its worker died" in doubt.error
    assert wait_for(lambda: fleet.client.approvals.get(doubt.id).late_result) == "paid after all"
    assert (run.status(), len(fleet.ledger("pay", run))) == ("waiting", 1)


def test_a_write_that_outlives_every_worker_is_not_repeated_until_an_operator_says_so(new_fleet):
    fleet = new_fleet(timing=QUICK | {"lease": 1})
    worker, run = fleet.start_worker(), fleet.submit("payer", plan(call("slow")))
    fleet.wait_for_entries("pay", run)
    worker.kill()
    fleet.release(run.id)
    fleet.start_worker()
    (doubt,) = fleet.approvals(run)
    assert len(fleet.ledger("pay", run)) == 1
    resolve(fleet, doubt, "retry")
    assert run.result(PATIENCE).output == '["paid after all"]'
    assert len(fleet.ledger("pay", run)) == 2
