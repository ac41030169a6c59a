"""Workflows, resumes and forks over HTTP."""

import pytest

from tests.server.agents import payment
from tests.server.deployment import by, refusal
from tests.support.agents import call, plan

PAYERS = pytest.mark.parametrize(
    ("agent", "input"), [("hasty", payment()), ("settler", {"lines": ["good"]})]
)


def restarted(api, run, verb, **body):
    reply = api.post(f"/v1/runs/{run.id}/{verb}", json=body or None, headers=by("producer"))
    assert reply.status_code == 202, reply.text
    assert reply.headers["location"] == f"/v1/runs/{reply.json()['id']}"
    return api.fleet.client.run(reply.json()["id"])


def progress(api, approval):
    return api.read(f"/v1/approvals/{approval}/progress")


def test_a_workflow_s_report_has_its_branches_and_can_leave_out_its_children(api):
    run = api.submit("settler", {"lines": ["good", "good"]})
    api.fleet.approvals(run, 2)
    whole, short = (api.read(f"/v1/runs/{run.id}", children=one) for one in (True, False))
    assert whole["is_workflow"] and len(whole["children"]) == 2
    assert sorted(step["branch"] for step in whole["steps"]) == ["1", "2"]
    assert short == whole | {"children": []}
    assert api.read("/v1/agents/settler")["is_workflow"]


@pytest.mark.parametrize(
    ("line", "verb", "stage", "code"),
    [
        ("good", "approve", "done", None),
        ("declined", "approve", "error", "WORKFLOW_FAILED"),
        ("drops", "approve", "in_doubt", "OUTCOME_UNKNOWN"),
        ("good", "reject", "not_run", "WORKFLOW_FAILED"),
    ],
)
def test_progress_follows_a_workflow_s_call(api, line, verb, stage, code):
    run, approval = api.waiting("settler", {"lines": [line]})
    assert progress(api, approval)["stage"] == "pending"
    assert api.post(f"/v1/approvals/{approval}/{verb}").status_code == 200
    assert api.outcome(run)
    found = progress(api, approval)
    assert (found["stage"], (found["run_error"] or {}).get("code")) == (stage, code)
    traceback = api.read(f"/v1/runs/{run.id}")["traceback"]
    assert ("CallFailed" in (traceback or "")) == (code == "WORKFLOW_FAILED")


@PAYERS
def test_progress_tells_a_resume_s_request_from_the_one_that_was_withdrawn(api, agent, input):
    run, withdrawn = api.waiting(agent, input)
    run.cancel()
    assert api.outcome(run)["status"] == "cancelled"
    resume = restarted(api, run, "resume")
    [asked] = api.fleet.approvals(resume)
    assert progress(api, asked.id)["stage"] == "pending"
    api.post(f"/v1/approvals/{asked.id}/approve")
    assert api.outcome(resume)["status"] == "succeeded"
    assert [progress(api, one)["stage"] for one in (withdrawn, asked.id)] == ["not_run", "done"]
    assert "91" in progress(api, asked.id)["result"]
    assert restarted(api, run, "resume").id == resume.id
    assert api.read(f"/v1/runs/{run.id}")["resumed_as"] == resume.id
    assert api.read(f"/v1/runs/{resume.id}")["resumed_from"] == run.id


def test_a_resume_takes_new_limits_and_headers(api):
    input = plan(call("echo", text="hi"))
    run = api.finished("clerk", input, limits={"max_tool_calls": 0})
    resume = restarted(api, run, "resume", limits={"max_tool_calls": 1}, headers={"a": "b"})
    assert api.outcome(resume)["status"] == "succeeded"
    assert [one["headers"] for one in api.fleet.ledger("echo", resume)] == [{"a": "b"}]


def test_a_fork_names_its_source_and_what_can_t_be_done_says_why(api):
    run = api.finished("parrot", "hi")
    fork = restarted(api, run, "fork", at="m1")
    assert api.outcome(fork)["output"] == "hi"
    assert api.read(f"/v1/runs/{fork.id}")["forked_from"] == run.id
    assert refusal(api.post(f"/v1/runs/{run.id}/fork", json={"at": "m9"}))[0] == 422
    assert refusal(api.post(f"/v1/runs/{run.id}/resume"))[:2] == (409, "CONFLICT")
