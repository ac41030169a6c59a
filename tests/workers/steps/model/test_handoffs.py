"""An agent that hands its run, and its session's later turns, to another."""

import json
from secrets import token_hex

import pytest

from stepwell import Context, Hooks, Limits, Rewrite, StepwellError, define_agent, define_tool
from stepwell.testing import scripted_model
from stepwell_shared.settings import load_settings
from stepwell_workers.project.loading import assemble
from tests.support import ledger
from tests.support.agents import agent, call, obey, plan
from tests.support.fleet import results_in
from tests.support.waiting import PATIENCE


@define_tool(effects="write")
def note(ctx: Context) -> str:
    """Note the request."""
    return "noted"


@define_tool(effects="write", needs_approval=True, max_call_cost_micros=50)
def refund() -> str:
    """Refund."""
    return "refunded"


def telling(request):
    reply = obey(request)
    seen = [request.instructions, [tool.name for tool in request.tools], len(request.messages)]
    return json.dumps(seen) if isinstance(reply, str) else reply


def finished(who):
    return Hooks(on_finish=lambda event, ctx: ledger.record("finish", ctx, who=who))


def desk(name, **options):
    model = scripted_model([telling] * 30, id=name, cost_micros=10)
    options |= {"hooks": finished(name), "instructions": f"Be {name}."}
    return define_agent(name=name, description=f"Is {name}.", model=model, **options)


triage = desk("triage", tools=[note], handoffs=["billing-desk"], limits=Limits(max_cost_micros=500))
billing = desk(
    "billing-desk",
    tools=[refund],
    handoffs=["triage"],
    limits=Limits(max_cost_micros=100, max_iterations=99),
    input_guards=[lambda text, ctx: Rewrite(text.replace("4111", "...."))],
)
TRANSFER, BACK = call("transfer_to_billing_desk"), call("transfer_to_triage")
BILLING = ["Be billing-desk.", ["refund", "transfer_to_triage"]]


def answer(run):
    outcome = run.result(PATIENCE)
    assert outcome.status == "succeeded", outcome
    return [outcome.agent, *json.loads(outcome.output)]


def test_the_other_agent_takes_over_the_run_once_the_rest_of_the_batch_is_done(fleet):
    run = fleet.submit("triage", plan([TRANSFER, call("note"), TRANSFER], call("refund")))
    [request] = fleet.client.approvals.list(fleet.approvals(run)[0].run_id, agent="billing-desk")
    assert (request.agent, run.inspect().current_agent) == ("billing-desk", "billing-desk")

    fleet.client.approvals.approve(request.id, actor="ana")

    assert answer(run) == ["billing-desk", *BILLING, 7]
    assert results_in(run)[1::2] == ["noted", "refunded"] and "already" in results_in(run)[2]
    assert (run.result().cost_micros, run.inspect().agent) == (80, "triage")
    told = {entry["who"] for entry in fleet.wait_for_entries("finish", run, 2)}
    assert told == {"triage", "billing-desk"}


def test_it_gets_the_sessions_later_turns_until_it_hands_back(fleet):
    session = {"session_id": token_hex(4)}
    answer(fleet.submit("triage", plan(TRANSFER), **session))

    later = fleet.submit("triage", "Card 4111.", **session)

    assert answer(later) == ["billing-desk", *BILLING, 5] and later.inspect().input == "Card ....."
    assert answer(fleet.submit("triage", plan(BACK), **session))[0] == "triage"
    assert answer(fleet.submit("triage", "hi", **session))[0] == "triage"
    assert answer(fleet.submit("triage", "hi"))[0] == "triage"


@pytest.mark.parametrize(
    ("options", "code", "cost"),
    [
        ({}, "BUDGET_EXCEEDED", 100),
        ({"limits": Limits(max_iterations=3)}, "LIMIT_EXCEEDED", 30),
        ({"permissions": ["model:triage"]}, "PERMISSION_DENIED", 10),
        ({"permissions": ["model:triage", "agent:billing-desk"]}, "PERMISSION_DENIED", 10),
    ],
    ids=["its own limit", "the submit's", "no leave to hand over", "no leave for its model"],
)
def test_money_limits_and_permissions_carry_on(fleet, options, code, cost):
    outcome = fleet.run("triage", plan(*[TRANSFER, BACK] * 9), **options)

    assert (outcome.error.code, outcome.cost_micros) == (code, cost)


def test_a_resume_and_a_fork_go_to_the_agent_that_had_the_run(fleet):
    run = fleet.submit("triage", plan(TRANSFER, call("refund")))
    fleet.approvals(run)
    run.cancel()

    for restarted in (run.resume(), run.fork(at="m2"), run.fork(at="t1_1")):
        fleet.client.approvals.approve(fleet.approvals(restarted)[0].id, actor="ana")
        assert answer(restarted)[:3] == ["billing-desk", *BILLING]


@pytest.mark.parametrize(
    ("other", "words"),
    [({"name": "biling"}, "mean 'biling'"), ({"name": "billing", "output": int}, "another output")],
)
def test_a_handoff_that_cannot_work_is_refused_at_load(tmp_path, other, words):
    with pytest.raises(StepwellError, match=f"INVALID_CONFIG: agent 'front': handoffs: .*{words}"):
        assemble([agent("front", handoffs=["billing"]), agent(**other)], load_settings(tmp_path))
