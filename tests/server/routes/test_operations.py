"""Approvals, sessions, budgets, agents and the fleet over HTTP."""

from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import pytest

from tests.server.agents import WIRE, refund_of
from tests.server.deployment import FLOWER, by, refusal
from tests.support.agents import call, plan
from tests.support.fleet import results_in

ODD_NAMES = ["plain", "plain\n", "a/b", "50% ?#&", "naïve 名前"]


def test_the_actor_of_a_decision_is_the_tokens_name_and_cannot_be_chosen(api):
    run, approval = api.waiting("clerk", refund_of(80))
    path = f"/v1/approvals/{approval}"
    assert api.read(path)["input"] == {"account": 7, "amount": 80}
    posing = api.post(f"{path}/approve", json={"actor": "root"}, headers=by("approver"))
    assert refusal(posing)[0] == 422
    decision = api.post(f"{path}/approve", headers=by("approver")).json()
    assert (decision["action"], decision["actor"]) == ("approve", "approver")
    assert api.outcome(run)["output"] == '["refunded 80"]'
    assert api.read(f"/v1/runs/{run.id}")["decisions"] == [decision | {"is_refused": False}]
    for late in (api.get(path), api.post(f"{path}/reject")):
        assert refusal(late)[0] == 409 and "approved by 'approver'" in late.text


def test_of_many_decisions_at_once_one_wins(api):
    run, approval = api.waiting("clerk", refund_of(80))
    with ThreadPoolExecutor(10) as pool:
        replies = pool.map(api.post, [f"/v1/approvals/{approval}/approve"] * 10)
    assert sorted(reply.status_code for reply in replies) == [200] + [409] * 9
    api.outcome(run)
    assert len(api.fleet.ledger("refund", run)) == 1


def test_a_bad_edit_leaves_the_approval_pending_and_a_good_one_runs(api):
    run, approval = api.waiting("clerk", refund_of(80))
    path = f"/v1/approvals/{approval}/approve"
    for edit in ({}, {"account": 7, "amount": "lots"}):
        status, _, message = refusal(api.post(path, json={"input": edit}))
        assert status == 422 and "amount" in message and "still pending" in message
    assert api.post(path, json={"input": {"account": 7, "amount": 30}}).status_code == 200
    assert api.outcome(run)["status"] == "succeeded"
    assert [made["amount"] for made in api.fleet.ledger("refund", run)] == [30]


def test_the_model_hears_why_a_call_was_rejected(api):
    run, approval = api.waiting("clerk", refund_of(80))
    wrong_verb = api.post(f"/v1/approvals/{approval}/resolve", json={"action": "retry"})
    assert "Approve or reject it" in refusal(wrong_verb)[2]
    api.post(f"/v1/approvals/{approval}/reject", json={"reason": "Too much."})
    assert "Too much." in api.outcome(run)["output"]
    assert api.fleet.ledger("refund", run) == []


@pytest.mark.parametrize(
    ("body", "status", "tries", "result"),
    [
        ({"action": "result", "result": "it went"}, "succeeded", 1, "it went"),
        ({"action": "retry"}, "succeeded", 2, "wired"),
        ({"action": "end"}, "outcome_unknown", 1, "Nobody knows"),
    ],
)
def test_a_doubt_is_resolved_each_way(api, body, status, tries, result):
    run, doubt = api.waiting("clerk", WIRE)
    assert api.read(f"/v1/approvals/{doubt}")["kind"] == "doubt"
    assert api.post(f"/v1/approvals/{doubt}/resolve", json=body).json()["action"] == body["action"]
    assert api.outcome(run)["status"] == status
    assert len(api.fleet.ledger("wire", run)) == tries
    assert result in results_in(run)[0]


def test_approvals_are_paged_and_found_under_their_root(api):
    root, deep = api.waiting("manager", plan(call("agent_clerk", prompt=refund_of(1))))
    _, other = api.waiting("clerk", refund_of(2))

    def listed(**filters):
        return [one["id"] for one in api.read("/v1/approvals", **filters)["items"]]

    assert listed() == [deep, other]
    assert listed(run_id=root.id) == listed(agent="manager") == [deep]
    assert listed(cursor=api.read("/v1/approvals", limit=1)["next"]) == [other]
    assert api.read(f"/v1/runs/{root.id}")["children"][0]["pending_approvals"] == [deep]


def test_sessions_of_any_name_are_kept_apart_and_by_user(api):
    mine = {"agent": "team/chat", "user_id": "u1"}
    for name in ODD_NAMES:
        api.finished(input=name, session_id=name, **mine)
    assert [one["id"] for one in api.read("/v1/sessions", **mine)["items"]] == ODD_NAMES[::-1]
    for name in ODD_NAMES:
        path = f"/v1/sessions/{quote(name, safe='')}"
        assert api.read(path, agent="team/chat", user_id="u2")["items"] == []
        page = api.read(path, limit=1, **mine)
        assert page["items"][0]["content"] == name and page["next"]
        assert api.delete(path, params=mine).json() == {"deleted": True}
        assert api.delete(path, params=mine).json() == {"deleted": False}
    assert refusal(api.get("/v1/sessions", params={"agent": "team/chat"}))[0] == 422


def test_a_session_with_a_live_turn_is_not_deleted(api):
    api.waiting("clerk", refund_of(80), session_id="live")
    assert refusal(api.delete("/v1/sessions/live?agent=clerk"))[:2] == (409, "CONFLICT")


@pytest.mark.parametrize("name", ODD_NAMES)
def test_a_budget_of_any_name_is_set_and_spent(api, name):
    path = f"/v1/budgets/{quote(name, safe='')}"
    assert refusal(api.get(path))[:2] == (404, "NOT_FOUND")
    budget = api.put(path, json={"limit_micros": 9000, "period": "month"}).json()
    api.finished("metered", budgets=[name])
    expected = {"name": name, "limit_micros": 9000, "reserved_micros": 0, "period": "month"}
    expected |= {"when_spent": "block", "waiting": 0}
    assert budget == expected | {"spent_micros": 0}
    assert api.read(path) == expected | {"spent_micros": 1500}
    assert api.read(path) in api.read("/v1/budgets")["items"]


@pytest.mark.parametrize("amount", [-1, 1.5, "5", True, None, 10**16])
def test_a_bad_amount_sets_no_budget(api, amount):
    status, code, message = refusal(api.put("/v1/budgets/bad", json={"limit_micros": amount}))
    assert (status, code) == (422, "INVALID_INPUT") and message.startswith("limit_micros")
    assert api.get("/v1/budgets/bad").status_code == 404


def test_agents_come_with_their_schemas(api):
    agents = {agent["name"]: agent for agent in api.read("/v1/agents")["items"]}
    assert agents["planner"]["input_schema"]["required"] == ["city", "nights"]
    assert api.read("/v1/agents/team/chat") == agents["team/chat"]
    assert "Did you mean 'planner'?" in refusal(api.get("/v1/agents/planer"))[2]


def test_the_fleet_shows_workers_and_what_waits(api):
    api.waiting("clerk", refund_of(80))
    fleet = api.read("/v1/fleet")
    assert [(one["queues"], one["concurrency"]) for one in fleet["workers"]] == [(["stepwell"], 16)]
    assert (fleet["runs"]["waiting"], fleet["pending_approvals"]) == (1, 1)
    assert fleet["flower_url"] == FLOWER
