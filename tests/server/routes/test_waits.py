"""Notifications, questions, votes, schedules and paused budgets over HTTP."""

import hashlib
from datetime import UTC, datetime, timedelta

import pytest

from stepwell import Approvers, Wait, ask_user, define_tool
from tests.server.deployment import TOKENS, Api, by, secret_of
from tests.support.agents import agent, call, plan
from tests.support.fleet import Fleet
from tests.support.waiting import awaited_by

MORE_TOKENS = "".join(
    f"[server.tokens.{name}]\n{rights}\n"
    f'sha256 = "{hashlib.sha256(secret_of(name).encode()).hexdigest()}"\n'
    for name, rights in {
        "carrier": 'roles = ["notify"]',
        "ana": 'roles = ["submit", "approve"]\ngroups = ["finance"]',
        "ben": 'roles = ["approve"]\ngroups = ["finance"]',
        "eva": 'roles = ["approve"]\ngroups = ["finance"]',
    }.items()
)


@define_tool(effects="write")
def ship(order: str) -> Wait:
    """Ship an order."""
    return Wait(topic=f"delivered:{order}")


@define_tool(effects="write", approvers=Approvers(count=2, group="finance", allow_submitter=False))
def pay(dollars: int) -> str:
    """Pay."""
    return f"paid {dollars}"


@define_tool(effects="read", max_call_cost_micros=10)
def search() -> str:
    """Search, at a price."""
    return "found"


clerk = agent("clerk", tools=[ship, pay, search, ask_user])


@pytest.fixture(scope="module")
def api(redis_server, tmp_path_factory):
    folder, module = tmp_path_factory.mktemp("waits"), "tests.server.routes.test_waits"
    with Fleet(folder, redis_server, module, TOKENS + MORE_TOKENS) as fleet, Api(fleet) as api:
        fleet.start_worker()
        yield api
        assert "Traceback" not in api.process.log


def test_only_the_role_notify_settles_a_wait_and_a_resent_webhook_does_so_once(api):
    run = api.submit("clerk", plan(call("ship", order="A-17")))
    awaited_by(run)
    [awaited] = api.read(f"/v1/runs/{run.id}")["waiting_for"]
    assert (awaited["kind"], awaited["subject"]) == ("notification", "delivered:A-17")
    body, headers = {"topic": "delivered:A-17", "data": "at noon"}, {"Idempotency-Key": "e1"}
    assert api.post("/v1/notifications", json=body, headers=by("not-admin")).status_code == 403

    replies = [
        api.post("/v1/notifications", json=body, headers=by("carrier") | headers) for _ in "ab"
    ]

    receipt = {"status": "delivered", "run_id": run.id}
    assert [one.json() for one in replies] == [receipt | {"duplicate": d} for d in (False, True)]
    assert api.outcome(run)["output"] == '["at noon"]'
    assert (
        'stepwell_waits_total{agent="clerk",event="ok",tool="ship"} 1.0' in api.get("/metrics").text
    )


def test_a_question_takes_only_an_answer_that_fits(api):
    run = api.submit("clerk", plan(call("ask_user", question="Which?", options=["a", "b"])))
    path = f"/v1/approvals/{api.fleet.approvals(run)[0].id}"
    assert api.read(path)["answer_schema"] == {"type": "string", "enum": ["a", "b"]}

    statuses = [api.post(f"{path}/answer", json={"answer": one}).status_code for one in "cba"]

    assert statuses == [422, 200, 409] and api.outcome(run)["output"] == '["b"]'


def test_a_vote_has_its_tokens_groups_and_the_submitting_token_has_none(api):
    body = {"agent": "clerk", "input": plan(call("pay", dollars=80))}
    run = api.fleet.client.run(api.post("/v1/runs", json=body, headers=by("ana")).json()["id"])
    path = f"/v1/approvals/{api.fleet.approvals(run)[0].id}"

    def vote(token, **body):
        return api.post(f"{path}/approve", json=body, headers=by(token))

    assert [vote(token).status_code for token in ("ana", "root")] == [403, 403]
    assert vote("approver", groups=["finance"]).status_code == 422
    assert vote("ben", reason="Fine.").json()["votes_missing"] == 1
    assert vote("ben").status_code == 409
    assert [one["reason"] for one in api.read(path)["votes"]] == ["Fine."]
    assert vote("eva").json()["approved_input"] == {"dollars": 80}
    assert api.outcome(run)["output"] == '["paid 80"]'


def test_a_budget_pauses_its_runs_and_is_deleted_once_they_have_ended(api):
    path = "/v1/budgets/team"
    api.put(path, json={"limit_micros": 0, "when_spent": "wait"})
    run = api.submit("clerk", plan(call("search")), budgets=["team"])
    awaited_by(run, "budget")
    assert api.read(path)["waiting"] == 1 and api.delete(path).status_code == 409

    assert api.put(path, json={"limit_micros": 10}).json()["when_spent"] == "wait"

    assert api.outcome(run)["status"] == "succeeded"
    assert api.delete(path).json() == {"deleted": True}


def test_a_schedule_is_set_paused_and_deleted_whatever_its_name(api):
    path, body = "/v1/schedules/daily/pause", {"agent": "clerk", "input": "go", "cron": "0 9 * * *"}
    assert api.put(path, json=body, headers=by("not-admin")).status_code == 403
    for wrong in (
        {"headers": {"a": "b"}},
        {"cron": "0 25 * * *"},
        {"every": 5},
        {"timezone": "Mars"},
    ):
        assert api.put(path, json=body | wrong).status_code == 422

    assert len(api.put(path, json=body).json()["next_times"]) == 5

    assert api.post(f"{path}/pause").json()["paused"] and api.read(path)["name"] == "daily/pause"
    assert not api.post(f"{path}/resume").json()["paused"]
    assert api.delete(path).json() == {"deleted": True}
    assert api.read("/v1/schedules")["items"] == []


def test_a_start_is_a_time_with_a_zone(api):
    for wrong in (3600, "3600", "2030-01-01T09:00:00", "tomorrow"):
        body = {"agent": "clerk", "input": "go", "start_at": wrong}
        assert api.post("/v1/runs", json=body).status_code == 422
    start_at = datetime.now(UTC).replace(microsecond=0) + timedelta(days=1)

    run = api.submit("clerk", start_at=start_at.isoformat())

    assert [(one.kind, one.until) for one in run.inspect().waiting_for] == [("start", start_at)]


def test_a_live_turn_is_steered_or_refuses_another_and_an_idle_session_takes_history(api):
    path, turn = "/v1/sessions/s1?agent=clerk", {"agent": "clerk", "session_id": "s1"}
    history = {"messages": [{"role": role, "content": "Hi."} for role in ("user", "assistant")]}
    assert api.post(path, json=history).json() == {"added": 2}
    run = api.submit("clerk", plan(call("ask_user", question="Which?")), session_id="s1")
    api.fleet.approvals(run)
    steer = f"/v1/runs/{run.id}/steer"

    replies = [
        api.post(path, json=history),
        api.post("/v1/runs", json=turn | {"input": "x", "if_busy": "reject"}),
        api.post(steer, json={"text": "Be quick."}),
        api.post("/v1/runs", json=turn | {"input": "This.", "if_busy": "steer"}),
    ]

    assert [one.status_code for one in replies] == [409, 409, 202, 202]
    assert (api.outcome(run)["output"], api.outcome(run)["agent"]) == ('["This."]', "clerk")
    assert api.post(steer, json={"text": "Late."}).status_code == 409
    stored = api.get(path).json()["items"]
    assert [one["content"] for one in stored if one["is_steering"]] == ["Be quick."]
    assert api.post("/v1/sessions/s2?agent=clerk", json={"messages": stored}).status_code == 200
