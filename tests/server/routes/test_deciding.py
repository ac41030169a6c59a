"""What the API gives a person to decide by, and to learn what came of it."""

import pytest

from tests.server.agents import WIRE, payment, refund_of
from tests.server.deployment import by, refusal
from tests.support.agents import call, plan
from tests.support.waiting import wait_for


def decide(api, approval, verb, **body):
    reply = api.post(f"/v1/approvals/{approval}/{verb}", json=body, headers=by("finance"))
    assert reply.status_code == 200, reply.text
    return reply.json()


def settled(api, approval):
    def read():
        progress = api.read(f"/v1/approvals/{approval}/progress")
        return progress["stage"] not in ("queued", "running") and progress

    return wait_for(read, "a worker to act on the decision")


def listed(api, **filters):
    return [one["id"] for one in api.read("/v1/approvals", **filters)["items"]]


def test_a_retry_by_one_who_missed_the_late_result_is_refused(api):
    run, doubt = api.waiting("clerk", plan(call("dawdle", name="missed")))
    path = f"/v1/approvals/{doubt}"
    before = api.read(path)["fingerprint"]
    api.fleet.release("missed")
    wait_for(lambda: api.read(path)["late_result"], "the late result")
    blind = api.post(f"{path}/resolve", json={"action": "retry", "seen": before})
    assert refusal(blind)[:2] == (409, "CONFLICT") and "has changed" in blind.text
    assert run.inspect().decisions == []
    decide(api, doubt, "resolve", action="result", seen=api.read(path)["fingerprint"])
    assert api.outcome(run)["status"] == "succeeded"


@pytest.mark.parametrize("verb", ["approve", "reject"])
def test_a_decision_with_another_requests_fingerprint_is_refused(api, verb):
    (_, shown), (run, sent) = (api.waiting("clerk", refund_of(80)) for _ in range(2))
    seen = api.read(f"/v1/approvals/{shown}")["fingerprint"]
    assert api.post(f"/v1/approvals/{sent}/{verb}", json={"seen": seen}).status_code == 409
    assert run.inspect().decisions == []


def test_a_refused_edit_and_a_refused_result_each_come_back_in_place(api):
    run, first = api.waiting("cashier", payment())
    _, behind = api.waiting("cashier", payment())
    edit = decide(api, first, "approve", input={"amount": 900})
    progress = settled(api, first)
    again = progress["request"]
    assert (progress["stage"], progress["decision"]) == ("pending", None)
    assert (again["input"], again["earlier_decisions"]) == ({"amount": 80}, [edit])
    assert "the cap is 500" in again["error"] and listed(api) == [again["id"], behind]

    approval = decide(api, again["id"], "approve", input={"amount": 70, "line": "drops"})
    doubt = settled(api, first)["request"]
    assert (doubt["kind"], doubt["earlier_decisions"]) == ("doubt", [edit, approval])
    assert doubt["input"] == approval["input"]

    _, last = api.waiting("cashier", payment())
    decide(api, doubt["id"], "resolve", action="result", result="paid")
    refused = settled(api, first)["request"]
    assert "That result is invalid" in refused["error"]
    assert listed(api) == [behind, refused["id"], last]
    decide(api, refused["id"], "resolve", action="result", result={"number": 7})
    assert settled(api, first)["stage"] == "done"
    assert [made["amount"] for made in api.fleet.ledger("pay", run)] == [70]


@pytest.mark.parametrize(
    ("line", "verb", "stage", "words"),
    [
        ("good", "approve", "done", '{"number":91}'),
        ("declined", "approve", "error", "card was declined"),
        ("drops", "approve", "in_doubt", "Nobody knows"),
        ("good", "reject", "not_run", "rejected this call"),
    ],
)
def test_progress_tells_how_a_call_ended(api, line, verb, stage, words):
    _, approval = api.waiting("hasty", payment(line=line))
    assert api.read(f"/v1/approvals/{approval}/progress")["stage"] == "pending"
    decision = decide(api, approval, verb)
    progress = settled(api, approval)
    assert (progress["stage"], progress["decision"]) == (stage, decision)
    assert words in progress["result"]


def test_progress_tells_of_the_guard_that_blocked_a_supplied_result(api):
    _, approval = api.waiting("cashier", payment(line="drops"))
    decide(api, approval, "approve")
    doubt = settled(api, approval)["request"]["id"]
    decide(api, doubt, "resolve", action="result", result={"number": 13})
    progress = settled(api, doubt)
    assert (progress["stage"], progress["run_error"]["code"]) == ("error", "GUARD_BLOCKED")


def test_requests_are_searched_filtered_and_paged_both_ways(api):
    _, lamp = api.waiting("clerk", refund_of(1, note='Große "Lampe"'), user_id="ana")
    run, doubt = api.waiting("clerk", WIRE, user_id="ana")
    _, desk = api.waiting("clerk", refund_of(2, note="Große desk"), user_id="ben")
    assert listed(api, kind="doubt") == listed(api, search=run.id[:12]) == [doubt]
    assert listed(api, user_id="ana") == [lamp, doubt]
    assert listed(api, search="GROSSE") == listed(api, kind="approval") == [lamp, desk]
    assert listed(api, search='refund "lampe"', agent="clerk") == [lamp]
    assert listed(api, search="desk", user_id="ana") == []
    first = api.read("/v1/approvals", search="große", limit=1)
    second = api.read("/v1/approvals", search="große", limit=1, cursor=first["next"])
    assert (first["previous"], second["items"][0]["id"], second["next"]) == (None, desk, None)
    assert listed(api, search="große", limit=1, cursor=second["previous"]) == [lamp]
