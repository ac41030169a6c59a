"""Who may approve a call, and how many must."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from stepwell import Approvers, Context, StepwellError, define_tool
from tests.support import ledger
from tests.support.agents import agent, call, plan
from tests.support.fleet import results_in
from tests.support.waiting import PATIENCE, wait_for

FINANCE = ["finance"]
TWO = Approvers(count=2, group="finance", allow_submitter=False)


def _pay(ctx: Context, dollars: int) -> str:
    """Pay. At 13 dollars the bank hangs up, once."""
    ledger.record("pay", ctx, dollars=dollars)
    if dollars == 13 and len(ledger.entries("pay", ctx.run_id)) == 1:
        raise ConnectionError("the bank hung up")
    return "paid"


def by_amount(call):
    if call.dollars < 0:
        return 1 / 0 if call.dollars == -1 else None
    return TWO if call.dollars > 100 else Approvers()


def paying(name, approvers, **options):
    return define_tool(name=name, effects="write", approvers=approvers, **options)(_pay)


TOOLS = [
    paying("two", TWO),
    paying("fixed", Approvers(editable=False)),
    paying("tiered", by_amount),
    paying("large", TWO, needs_approval=lambda call: call.dollars > 50),
]
clerk = agent("clerk", tools=TOOLS, on_doubt="ask")
manager = agent("manager", agents=["clerk"])


def asked(fleet, tool, dollars=80, **options):
    run = fleet.submit("clerk", plan(call(tool, dollars=dollars)), **options)
    return run, fleet.approvals(run)[0]


def listed_again(fleet, run, earlier):
    return wait_for(lambda: [one for one in fleet.approvals(run) if one.id != earlier.id])[0]


def paid(fleet, run):
    assert run.result(PATIENCE).status == "succeeded"
    return [entry["dollars"] for entry in fleet.ledger("pay", run)]


def test_a_call_waits_for_two_different_people_of_its_group(fleet):
    run, request = asked(fleet, "two", user_id="sam")
    approve = fleet.client.approvals.approve
    assert (request.approvers.count, request.approvers.group) == (2, "finance")

    vote = approve(request.id, actor="ana", groups=FINANCE, reason="Checked.")

    assert vote.votes_missing == 1
    pending = fleet.client.approvals.get(request.id)
    assert [(one.actor, one.reason) for one in pending.votes] == [("ana", "Checked.")]
    for actor, groups, refusal in [
        ("ana", FINANCE, "CONFLICT: 'ana' has already voted"),
        ("tom", ["sales"], "PERMISSION_DENIED: .* only the group 'finance'"),
        ("sam", FINANCE, "PERMISSION_DENIED: .* 'sam' submitted this run"),
        ("ben", "finance", "INVALID_INPUT: groups: give a list"),
    ]:
        with pytest.raises(StepwellError, match=refusal):
            approve(request.id, actor=actor, groups=groups)
    assert run.status() == "waiting"

    decision = approve(request.id, actor="ben", groups=["sales", *FINANCE])

    assert (decision.tool, decision.approved_input) == ("two", {"dollars": 80})
    assert (decision.input, decision.votes_missing) == (None, 0)
    assert [one.actor for one in decision.votes] == ["ana", "ben"]
    assert paid(fleet, run) == [80] and run.inspect().decisions == [decision]


def test_votes_that_race_are_each_counted_once(fleet):
    run, request = asked(fleet, "two")

    def vote(actor):
        try:
            return fleet.client.approvals.approve(request.id, actor=actor, groups=FINANCE)
        except StepwellError as error:
            assert error.code == "CONFLICT"

    with ThreadPoolExecutor(8) as threads:
        counted = [one for one in threads.map(vote, ["ana", "ben"] * 4) if one]

    assert sorted(one.votes_missing for one in counted) == [0, 1]
    assert {one.actor for one in counted} == {"ana", "ben"} and paid(fleet, run) == [80]


def test_the_submitter_is_barred_in_a_delegate_too(fleet):
    below = plan(call("two", dollars=80))
    run = fleet.submit("manager", plan(call("agent_clerk", prompt=below)), user_id="sam")

    with pytest.raises(StepwellError, match="'sam' submitted this run"):
        fleet.client.approvals.approve(fleet.approvals(run)[0].id, actor="sam", groups=FINANCE)


def test_one_rejection_from_the_group_ends_it(fleet):
    run, request = asked(fleet, "two")
    fleet.client.approvals.approve(request.id, actor="ana", groups=FINANCE)
    with pytest.raises(StepwellError, match="PERMISSION_DENIED"):
        fleet.client.approvals.reject(request.id, actor="tom")

    decision = fleet.client.approvals.reject(request.id, actor="ben", groups=FINANCE)

    assert decision.approved_input is None
    assert paid(fleet, run) == [] and results_in(run) == ["An approver rejected this call."]


def test_an_edit_drops_the_earlier_votes_and_is_what_the_next_person_sees(fleet):
    run, request = asked(fleet, "two")
    approve = fleet.client.approvals.approve
    approve(request.id, actor="ana", groups=FINANCE)

    assert approve(request.id, actor="ben", groups=FINANCE, input={"dollars": 60}).votes_missing
    second = listed_again(fleet, run, request)
    assert approve(second.id, actor="eva", groups=FINANCE, input={"dollars": 40}).votes_missing

    edited = listed_again(fleet, run, second)
    assert (edited.input, [one.actor for one in edited.votes]) == ({"dollars": 40}, ["eva"])
    with pytest.raises(StepwellError, match=f"edited by 'ben', and is listed again as {second.id}"):
        approve(request.id, actor="ana", groups=FINANCE)
    decision = approve(edited.id, actor="ana", groups=FINANCE, input=edited.input)
    assert decision.approved_input == {"dollars": 40} and paid(fleet, run) == [40]


def test_a_call_that_is_not_editable_is_approved_as_it_is(fleet):
    run, request = asked(fleet, "fixed")

    with pytest.raises(StepwellError, match=r"PERMISSION_DENIED: .* can't be edited"):
        fleet.client.approvals.approve(request.id, actor="ana", input={"dollars": 8000})

    fleet.client.approvals.approve(request.id, actor="ana")
    assert paid(fleet, run) == [80]


@pytest.mark.parametrize(("dollars", "words"), [(5000, "only the group"), (-1, "rule for who")])
def test_an_edit_that_its_own_rule_refuses_is_undone(fleet, dollars, words):
    run, request = asked(fleet, "tiered")

    fleet.client.approvals.approve(request.id, actor="tom", input={"dollars": dollars})

    again = listed_again(fleet, run, request)
    assert words in again.error
    assert (again.input, again.approvers, again.votes) == (request.input, request.approvers, ())
    fleet.client.approvals.approve(again.id, actor="tom")
    assert paid(fleet, run) == [80]


def test_an_edit_into_a_higher_tier_needs_that_tiers_votes(fleet):
    run, request = asked(fleet, "tiered")

    fleet.client.approvals.approve(request.id, actor="ana", groups=FINANCE, input={"dollars": 500})

    again = listed_again(fleet, run, request)
    assert (again.input, again.approvers.count) == ({"dollars": 500}, 2)
    assert [one.actor for one in again.votes] == ["ana"] and not fleet.ledger("pay", run)
    fleet.client.approvals.approve(again.id, actor="ben", groups=FINANCE)
    assert paid(fleet, run) == [500]


def test_an_edit_into_a_lower_tier_needs_no_more(fleet):
    run, request = asked(fleet, "tiered", 500)

    fleet.client.approvals.approve(request.id, actor="ana", groups=FINANCE, input={"dollars": 50})

    assert paid(fleet, run) == [50]


@pytest.mark.parametrize("dollars", [-1, -2])
def test_a_call_whose_rule_fails_does_not_run(fleet, dollars):
    run = fleet.submit("clerk", plan(call("tiered", dollars=dollars)))

    assert paid(fleet, run) == [] and "did not run" in results_in(run)[0]


def test_the_rule_binds_a_retry_even_of_a_call_that_needed_no_approval(fleet):
    run, doubt = asked(fleet, "large", 13)
    resolve = fleet.client.approvals.resolve
    with pytest.raises(StepwellError, match="PERMISSION_DENIED"):
        resolve(doubt.id, actor="tom", action="retry")

    assert resolve(doubt.id, actor="ana", action="retry", groups=FINANCE).votes_missing == 1
    assert run.status() == "waiting"
    resolve(doubt.id, actor="ben", action="retry", groups=FINANCE)

    assert paid(fleet, run) == [13, 13]


def test_the_votes_for_a_call_do_not_count_for_its_retry(fleet):
    run, request = asked(fleet, "two", 13)
    for actor in ("ana", "ben"):
        fleet.client.approvals.approve(request.id, actor=actor, groups=FINANCE)

    doubt = listed_again(fleet, run, request)

    assert (doubt.kind, doubt.votes) == ("doubt", ())
    fleet.client.approvals.resolve(doubt.id, actor="tom", action="result", result="paid")
    assert paid(fleet, run) == [13]


DEPLOYED = """
from stepwell import Approvers
from tests.broker.waits.test_approvers import agent, paying

clerk = agent("clerk", tools=[paying("two", Approvers(count={count}))], on_doubt="ask")
"""


def test_a_deploy_that_asks_for_more_votes_keeps_those_that_were_cast(new_fleet):
    fleet = new_fleet(module=None)
    fleet.write("agents/clerk.py", DEPLOYED.format(count=1))
    worker = fleet.start_worker()
    run, request = asked(fleet, "two")
    worker.kill()
    fleet.client.approvals.approve(request.id, actor="ana")

    fleet.write("agents/clerk.py", DEPLOYED.format(count="1 + 1"))
    fleet.start_worker()

    again = listed_again(fleet, run, request)
    assert [one.actor for one in again.votes] == ["ana"] and not fleet.ledger("pay", run)
    fleet.client.approvals.approve(again.id, actor="ben")
    assert paid(fleet, run) == [80]


def test_a_deploy_that_asks_for_more_votes_binds_a_doubts_retry_too(new_fleet):
    fleet = new_fleet(module=None)
    fleet.write("agents/clerk.py", DEPLOYED.format(count=1))
    worker = fleet.start_worker()
    run, request = asked(fleet, "two", 13)
    fleet.client.approvals.approve(request.id, actor="ana")
    doubt = listed_again(fleet, run, request)
    worker.kill()
    fleet.write("agents/clerk.py", DEPLOYED.format(count="1 + 1"))
    fleet.start_worker()

    fleet.client.approvals.resolve(doubt.id, actor="ana", action="retry")

    again = listed_again(fleet, run, doubt)
    assert (again.kind, [one.actor for one in again.votes]) == ("doubt", ["ana"])
    assert len(fleet.ledger("pay", run)) == 1
    fleet.client.approvals.resolve(again.id, actor="ben", action="retry")
    assert paid(fleet, run) == [13, 13]
