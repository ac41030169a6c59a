"""Calls that need several people, or certain ones, in Chromium and in Firefox."""

from tests.server.console.test_approving import DECISION, paid
from tests.server.deployment import by
from tests.support.agents import call, plan


def vote(api, run, token, **body):
    (request,) = api.fleet.approvals(run)
    reply = api.post(f"/v1/approvals/{request.id}/approve", json=body, headers=by(token))
    assert reply.status_code == 200, reply.text


def test_a_vote_that_is_not_the_last_is_never_shown_as_an_approval(api, open_tab, network):
    run, _ = api.waiting("treasurer", plan(call("transfer", amount=80, drops=True)))
    tab = open_tab(token="asha")
    tab.expect(".votes", "needs 2 people from finance")
    tab.spot("Approve", must_work=True)
    with network.holding("GET .*/progress") as slow:
        slow.wait_until_met()
        tab.press("Approve")
        tab.expect(".decided.warn", "Your vote is counted", "has not run", "1 more vote")
    tab.expect(".queue", "1 of 2 votes")
    assert "Approved" not in tab.text(".detail") and tab.count(".request .primary:disabled") == 1

    vote(api, run, "bram")
    tab.expect(".request .notice", "was approved and started", "Approved by asha and bram")
    tab.press("Run again")
    tab.press("Vote to run it again")
    tab.expect(".decided.warn", "has not run again", "1 more vote")
    assert len(api.fleet.ledger("transfer", run)) == 1


def test_a_vote_never_goes_to_an_edit_that_was_not_read(api, open_tab, network):
    run, _ = api.waiting("treasurer", plan(call("transfer", amount=80)))
    tab = open_tab(token="asha")
    with network.holding(DECISION) as slow:
        tab.press("Approve")
        slow.wait_until_met()
        vote(api, run, "bram", input={"amount": 400}, reason="They paid more.")
    tab.expect(".request", "bram edited this call", "amount 400 was 80", "They paid more.")
    tab.expect(".request .refusal", "was edited by 'bram'")
    assert tab.count(".decided") == 0 and run.status() == "waiting"

    tab.press("Approve")
    tab.expect(".decided.good", "Approved by bram and asha", "moved 400")
    tab.expect(".transcript", "Edited by bram")
    assert tab.text(".request .input") == "amount 400 was 80"
    assert paid(api, run, "transfer") == [400]


def test_an_edit_that_the_tool_refuses_after_the_last_vote_says_whose_it_was(api, chromium_tab):
    run, _ = api.waiting("treasurer", plan(call("transfer", amount=80)))
    tab = chromium_tab(token="asha")
    tab.press("Edit")
    tab.expect("dialog", "drops all earlier votes")
    tab.fill("amount", "900")
    tab.press("Approve with changes")
    tab.expect(".request", "asha edited this call", "amount 900", "Your vote is counted")
    vote(api, run, "bram")
    tab.expect(".request .notice.bad", "The edit by asha was refused", "the cap is 500")
    tab.expect(".transcript", "Refused edit, approved by asha and bram")
    assert tab.text(".request .input") == "amount 80" and tab.count(".decided") == 0


def test_an_edit_that_only_needs_more_votes_is_not_called_refused(api, chromium_tab):
    run, _ = api.waiting("treasurer", plan(call("grant", amount=80)))
    tab = chromium_tab(token="asha")
    tab.press("Edit")
    tab.fill("amount", "2000")
    tab.press("Approve with changes")
    tab.expect(".request", "asha edited this call", "amount 2000 was 80", "1 more vote")
    vote(api, run, "bram")
    tab.expect(".transcript", "Approved by asha and bram", "granted 2000")
    assert "efused" not in tab.text(".detail") and paid(api, run, "grant") == [2000]


def test_a_rejected_edit_shows_the_input_that_was_rejected(api, chromium_tab):
    run, _ = api.waiting("treasurer", plan(call("transfer", amount=80)))
    vote(api, run, "bram", input={"amount": 400})
    tab = chromium_tab(token="asha")
    tab.press("Reject")
    tab.press("Reject call")
    tab.expect(".transcript", "Rejected by asha")
    tab.expect(".request", "amount 400 was 80", "did not run")
    assert paid(api, run, "transfer") == []


def test_whoever_the_rule_keeps_out_is_told_why(api, chromium_tab):
    body = {"agent": "treasurer", "input": plan(call("grant", amount=9000)), "user_id": "asha"}
    run = api.fleet.client.run(api.post("/v1/runs", json=body, headers=by("bram")).json()["id"])
    api.fleet.approvals(run)
    outsider = chromium_tab(token="finance")
    outsider.expect(".request", "not in the group “finance”", "can't be edited", "has no vote")
    user = chromium_tab(token="asha")
    user.spot("Reject", must_work=True)
    assert user.text(".request button:enabled") == "Reject"
    user.expect(".request", "This run is yours")
    # Only the server knows which token submitted it.
    submitter = chromium_tab(token="bram")
    submitter.press("Approve")
    submitter.expect(".request .refusal", "'bram' submitted this run")
    assert submitter.count(".decided") == 0 and api.fleet.approvals(run)[0].votes == ()
