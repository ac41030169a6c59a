"""Calls in doubt, in Chromium and in Firefox."""

from tests.server.agents import WIRE, payment
from tests.support.agents import call, plan
from tests.support.fleet import results_in
from tests.support.waiting import wait_for


def test_an_approved_call_that_goes_in_doubt_is_marked_and_its_refused_result_shown(api, open_tab):
    run, _ = api.waiting("cashier", payment(line="drops"))
    tab = open_tab()
    tab.press("Approve")
    tab.expect(".request .notice", "was approved and started", "line dropped", "Approved by root")
    tab.expect(".queue [aria-current]", "Approved, in doubt")
    assert tab.count(".decided") == 0

    tab.press("It happened")
    tab.fill("Result", "paid")
    tab.press("Use this result")
    tab.expect(".request .notice.bad", "The result that root gave was refused", "invalid")
    tab.press("It happened")
    assert tab.value("Result") == "paid"
    tab.fill("Result", '{"number": 13}')
    tab.press("Read it as JSON")
    tab.press("Use this result")
    tab.expect(".decided.bad", "The result was not used", "13 is unlucky")
    assert api.outcome(run)["status"] == "blocked" and len(api.fleet.ledger("pay", run)) == 1


def test_each_way_out_of_a_doubt_does_what_it_says(api, open_tab):
    blank, again, ended = (api.waiting("clerk", WIRE)[0] for _ in range(3))
    tab = open_tab()
    for choice, confirmation, tone, words in [
        ("It happened", "Use this result", "good", "confirmed that this call took effect"),
        ("Run again", "Run it again", "good", "wired"),
        ("End run", "End the run", "doubt", "OUTCOME_UNKNOWN"),
    ]:
        tab.press(choice)
        tab.press(confirmation)
        tab.expect(f".decided.{tone}", words)
        if choice != "End run":
            tab.press("Next request")
    assert results_in(blank) == ["An operator confirmed that this call took effect."]
    assert [len(api.fleet.ledger("wire", run)) for run in (blank, again, ended)] == [1, 2, 1]
    assert api.outcome(ended)["status"] == "outcome_unknown"


def test_a_late_result_stops_a_retry_and_is_filled_in_also_past_the_first_page(
    api, open_tab, network
):
    api.fleet.approvals(api.submit("clerk", plan([call("refund", account=1, amount=1)] * 50)), 50)
    name = f"late-{network.server_port}"
    run, doubt = api.waiting("clerk", plan(call("dawdle", name=name)))
    tab = open_tab(f"approvals/{doubt}")
    tab.expect(".request", "dawdle")
    tab.press("Run again")
    with network.cutting("GET .*/progress") as outage:
        outage.wait_until_met()
        api.fleet.release(name)
        wait_for(lambda: api.read(f"/v1/approvals/{doubt}")["late_result"], "the late result")
        tab.press("Run it again")
        tab.expect("dialog", "has changed since it was read")
    tab.expect("dialog", "This request has changed")
    tab.press("Close")
    tab.expect(".request", 'It returned in the end: {"receipt":91}')
    assert "dawdle" not in tab.text(".queue")
    tab.press("It happened")
    tab.press("Use this result")
    assert api.outcome(run)["status"] == "succeeded"
    assert results_in(run) == ['{"receipt":91}'] and len(api.fleet.ledger("dawdle", run)) == 1
