"""What a screen reads of a run, and the keys that make its buttons safe to press again."""

from tests.server.deployment import refusal
from tests.support.agents import call, plan


def overview(api, run, **query):
    return api.read(f"/v1/runs/{run.id}/overview", **query)


def states(api, run):
    calls = overview(api, run)["calls"]["items"]
    return [(one["branch"], one["name"], one["state"], one["is_inherited"]) for one in calls]


def test_a_workflow_s_overview_has_one_page_of_calls_and_nothing_else_that_grows(api):
    run = api.finished("sweeper", {"rows": 53, "note": "long " * 2000})
    first = overview(api, run)
    assert (first["messages"], first["steps"], first["left_out"]) == ([], [], ["input"])
    assert [one["branch"] for one in first["calls"]["items"]] == [*map(str, range(1, 51))]
    assert {state: n for state, n in first["calls"]["counts"].items() if n} == {
        "done": 52,
        "failed": 1,
    }
    assert overview(api, run, large_values=True)["input"]["rows"] == 53

    def branches(**query):
        return [one["branch"] for one in overview(api, run, **query)["calls"]["items"]]

    assert branches(offset=50) == branches(offset=5000) == ["51", "52", "53"]
    assert (branches(state="failed"), branches(branch="4")) == (["40"], ["4"])
    asked, result = overview(api, run, step="t0_4")["messages"]
    assert (len(asked["calls"]), result["content"]) == (1, '"row 3"')
    assert refusal(api.get("/v1/runs/run_00000000000000000000/overview"))[0] == 404


def test_calls_that_never_started_here_are_in_their_branches_before_and_after_a_resume(api):
    run, _ = api.waiting("settler", {"lines": ["good"]})
    assert states(api, run) == [("1", "parrot", "done", False), ("1", "pay", "waiting", False)]
    run.cancel()
    assert api.outcome(run)
    assert states(api, run)[1] == ("1", "pay", "unfinished", False)
    api.fleet.approvals(resume := run.resume())
    assert states(api, resume) == [("1", "parrot", "done", True), ("1", "pay", "waiting", False)]


def test_a_key_gives_one_fork_for_a_step_and_only_forks_are_listed_as_forks(api):
    run, _ = api.waiting("hasty", plan(call("pay", amount=1)))

    def fork(at, key):
        headers = {"Idempotency-Key": key}
        return api.post(f"/v1/runs/{run.id}/fork", json={"at": at}, headers=headers).json()["id"]

    first, again, *others = fork("m1", "a"), fork("m1", "a"), fork("m1", "b"), fork("t1_1", "a")
    assert first == again
    api.fleet.approvals(forked := api.fleet.client.run(first))
    forked.cancel()
    assert api.outcome(forked)
    forked.resume()
    assert [one["id"] for one in overview(api, run)["forks"]] == [*reversed(others), first]
