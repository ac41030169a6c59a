"""Agents that hand work to other agents."""

import json
from collections import deque
from datetime import date

import pytest
from pydantic import BaseModel

from stepwell import (
    Block,
    Context,
    Delegate,
    Limits,
    ModelError,
    Rewrite,
    StepwellError,
    define_tool,
)
from stepwell_broker.commit.commits import deliver, try_commit
from stepwell_broker.runs.records import Snapshot, read_run, read_snapshot
from stepwell_shared.machine.facts import Halt
from tests.support import ledger
from tests.support.agents import agent, call, plan
from tests.support.fleet import QUICK, event_types, results_in
from tests.support.waiting import PATIENCE, wait_for


class Trip(BaseModel):
    city: str
    day: date


@define_tool(effects="write", needs_approval=True)
def refund(amount: int, ctx: Context) -> str:
    """Refund."""
    ledger.record("refund", ctx, amount=amount)
    return f"refunded {amount}"


@define_tool(effects="read")
def whoami(ctx: Context) -> list:
    """Tell what the context holds."""
    return [ctx.user_id, dict(ctx.headers), ctx.session_id]


@define_tool(effects="read")
def meet(place: str, ctx: Context) -> str:
    """Wait until released."""
    ledger.record(place, ctx)
    ledger.hold(place)
    return "met"


@define_tool(effects="write")
def ship(place: str, ctx: Context, fails: bool = False) -> str:
    """Write, once released."""
    meet(place)
    if fails:
        raise ConnectionError("no answer")
    return "shipped"


def describe_request(request):
    specs = {spec.name: [spec.description, spec.input_schema] for spec in request.tools}
    return json.dumps({"messages": [one.content for one in request.messages], "tools": specs})


def censor(value, ctx):
    return Block("it is forbidden") if value == "forbidden" else Rewrite(value.replace("7", "#"))


def last_message(request):
    return request.messages[-1].content


TOOLS = [refund, whoami, meet, ship]
CREW = ["node", "mirror", "echo", "trip-planner", "summer", "broken"]

node = agent("node", tools=TOOLS, agents=CREW)
mirror = agent("mirror", [describe_request], agents=["echo", "trip-planner", "summer"])
echo = agent("echo", [last_message])
planner = agent("trip-planner", [last_message], input=Trip, output=Trip)
summer = agent("summer", [lambda request: str(sum(json.loads(last_message(request))))], input=list)
broken = agent("broken", [ModelError("rejected", "no such model")])
strict = agent("strict", agents=["broken"], on_tool_error="fail")
serial = agent("serial", agents=["node"], parallel_tools=False)
censored = agent("censored", agents=["echo"], output_guards=[censor])
narrow = agent("narrow", agents=[Delegate("node", limits=Limits(max_tool_calls=1))])
recursive = agent(
    "recursive", [call("agent_recursive", prompt="on"), last_message], agents=["recursive"]
)

REFUND = call("refund", amount=80)


def down(*batches):
    """A call that has a child make these calls."""
    return call("agent_node", prompt=plan(*batches))


def chain(run):
    """The reports of a run and of its largest child at each depth."""
    reports = [run.inspect()]
    while reports[-1].children:
        reports.append(max(reports[-1].children, key=size))
    return reports


def size(report):
    return 1 + sum(map(size, report.children))


def test_a_child_is_a_run_of_its_own_with_an_empty_history(fleet):
    fleet.run("node", "an earlier turn", session_id="s")
    run = fleet.submit("node", plan(call("agent_mirror", prompt="Look.")), session_id="s")
    assert run.result(PATIENCE).status == "succeeded"
    parent, child = chain(run)
    assert json.loads(child.outcome.output)["messages"] == ["Look."]
    assert results_in(run) == [child.outcome.output]
    assert (child.parent_run_id, child.root_run_id, child.session_id) == (run.id, run.id, None)
    assert [step.kind for step in parent.steps] == ["model", "delegate", "model"]
    assert event_types(run)[3:5] == ["delegate.started", "delegate.completed"]


def test_a_delegate_is_offered_with_its_description_and_its_input(fleet):
    tools = json.loads(fleet.run("mirror").output)["tools"]
    assert {name: (words, schema["required"]) for name, (words, schema) in tools.items()} == {
        "agent_echo": ("Is echo.", ["prompt"]),
        "agent_trip_planner": ("Is trip-planner.", ["city", "day"]),
        "agent_summer": ("Is summer.", ["input"]),
    }


def test_typed_input_and_output_cross_and_a_misfit_starts_no_child(fleet):
    batch = [
        call("agent_trip_planner", city="Pune", day="2030-01-02"),
        call("agent_summer", input=[1, 2]),
        call("agent_trip_planner", city="Pune", day="soon"),
        call("agent_echo"),
        call("agent_eco", prompt="hi"),
    ]
    run = fleet.submit("node", plan(batch))
    trip, total, bad_day, no_prompt, unknown = json.loads(run.result(PATIENCE).output)
    assert (json.loads(trip), total) == ({"city": "Pune", "day": "2030-01-02"}, "3")
    assert bad_day.startswith("Invalid arguments: day")
    assert no_prompt == "Invalid arguments: prompt: Field required."
    assert "Did you mean 'agent_echo'?" in unknown
    assert len(run.inspect().children) == 2


def test_the_user_and_headers_go_all_the_way_down(fleet):
    run = fleet.submit("node", plan(down(down(call("whoami")))), user_id="u", headers={"a": "b"})
    run.result(PATIENCE)
    assert json.loads(chain(run)[2].messages[2].content) == ["u", {"a": "b"}, None]


def test_children_run_side_by_side_while_their_parent_waits(fleet):
    run = fleet.submit("node", plan([down(call("meet", place="fan"))] * 20))
    # More than one worker has slots for.
    met = fleet.wait_for_entries("fan", count=20)
    assert len({entry["pid"] for entry in met}) == 2
    assert run.status() == "waiting"
    fleet.release("fan")
    assert json.loads(run.result(PATIENCE).output) == ['["met"]'] * 20


def test_without_parallel_tools_children_run_one_at_a_time(fleet):
    run = fleet.submit("serial", plan([down(), down()]))
    assert [type for type in event_types(run) if type.startswith("delegate")] == [
        *("delegate.started", "delegate.completed") * 2
    ]


def test_a_failed_child_is_a_tool_error(fleet):
    batch = plan(call("agent_broken", prompt="hi"))
    assert "Agent 'broken' ended as failed: MODEL_FAILED" in fleet.run("node", batch).output
    error = fleet.run("strict", batch).error
    assert error.code == "TOOL_FAILED" and "no such model" in error.message


def test_a_childs_answer_passes_its_parents_guards(fleet):
    run = fleet.submit("censored", plan(call("agent_echo", prompt="card 7")))
    run.result(PATIENCE)
    assert results_in(run) == ["card #"]
    blocked = fleet.submit("censored", plan(call("agent_echo", prompt="forbidden")))
    assert blocked.result(PATIENCE).error.code == "GUARD_BLOCKED"
    assert "forbidden" not in results_in(blocked)[0]


def test_a_delegates_limits_hold_for_all_below_it(fleet):
    run = fleet.submit("narrow", plan([down(down([call("whoami")] * 2)), down()]))
    assert run.result(PATIENCE).status == "succeeded"
    assert chain(run)[2].outcome.error.code == "LIMIT_EXCEEDED"


@pytest.mark.parametrize(("cap", "runs"), [(0, 1), (5, 6), (None, 7)])
def test_the_descendant_cap_holds_across_branches_that_race(fleet, cap, runs):
    run = fleet.submit(
        "node", plan([down([down(), down()])] * 2), limits=Limits(max_descendants=cap)
    )
    output = run.result(PATIENCE).output
    assert size(run.inspect()) == runs
    assert ("delegation_descendants_exceeded" in output) == (cap is not None)


def test_a_roots_higher_descendant_cap_is_not_undercut_by_the_default(fleet):
    limits = Limits(max_descendants=70, max_tool_calls=70)
    run = fleet.submit("node", plan(down([down()] * 66)), limits=limits)
    run.result(PATIENCE)
    assert size(run.inspect()) == 68


def test_a_gated_call_two_down_is_listed_under_the_root_and_runs_once(fleet):
    run = fleet.submit("serial", plan(down(down(REFUND))))
    (approval,) = fleet.approvals(run)
    _, child, grandchild = chain(run)
    assert (approval.root_run_id, approval.run_id) == (run.id, grandchild.id)
    assert fleet.approvals(child) == fleet.approvals(grandchild) == [approval]
    assert list(fleet.client.approvals.list(agent="serial")) == [approval]
    fleet.client.approvals.approve(approval.id, actor="ana")
    assert "refunded 80" in run.result(PATIENCE).output
    assert [report.status for report in chain(run)] == ["succeeded"] * 3
    assert len(fleet.ledger("refund", grandchild)) == 1
    assert event_types(run)[4:6] == ["approval.requested", "approval.resolved"]


def test_an_edit_and_a_rejection_reach_the_child(fleet):
    run = fleet.submit("node", plan(down([REFUND, REFUND])))
    first, second = fleet.approvals(run, 2)
    fleet.client.approvals.approve(first.id, actor="ana", input={"amount": 60})
    fleet.client.approvals.reject(second.id, actor="ana", reason="Once is enough.")
    run.result(PATIENCE)
    child = chain(run)[1]
    edited, rejected = json.loads(child.outcome.output)
    assert edited.endswith("refunded 60") and rejected.endswith("Once is enough.")
    assert [entry["amount"] for entry in fleet.ledger("refund", child)] == [60]


def test_a_descendants_wait_for_a_person_is_not_counted_against_the_root(fleet):
    def deadline():
        return read_run(fleet.store, run.id).deadline

    run = fleet.submit("node", plan(down(down(REFUND, call("meet", place="after")))))
    (approval,) = fleet.approvals(run)
    wait_for(lambda: deadline() is None, "the root's clock to stop")
    fleet.client.approvals.approve(approval.id, actor="ana")
    wait_for(deadline, "the root's clock to go on")
    fleet.release("after")


def test_a_cancel_goes_down_the_tree_and_withdraws_its_approvals(fleet):
    run = fleet.submit("node", plan([down(down(REFUND)), down(call("meet", place="never"))]))
    fleet.approvals(run)
    fleet.wait_for_entries("never")
    run.cancel()
    assert run.result(PATIENCE).status == "cancelled"
    assert [one.status for one in (*chain(run), *run.inspect().children)] == ["cancelled"] * 5
    assert list(fleet.client.approvals.list(run_id=run.id)) == []
    fleet.release("never")


@pytest.mark.parametrize("calls", [down(REFUND), down(down(REFUND))], ids=["child", "grandchild"])
def test_a_write_below_a_cancel_that_is_on_its_way_is_left_for_a_resume(fleet, monkeypatch, calls):
    def cancel_only_the_root():
        snapshot, _ = read_snapshot(fleet.store, run.id)
        result = try_commit(fleet.store, snapshot, [Halt("CANCELLED", "")], signals=undelivered)
        return isinstance(result, Snapshot)

    run, undelivered = fleet.submit("node", plan(calls)), deque()
    (approval,) = fleet.approvals(run)
    monkeypatch.setattr(fleet.store, "resend_grace_ms", 10**6)
    wait_for(cancel_only_the_root)

    fleet.client.approvals.approve(approval.id, actor="ana")

    assert run.result(PATIENCE).status == "cancelled"
    deliver(fleet.store, undelivered)
    assert fleet.ledger("refund", approval.run_id) == []
    assert {one.status for one in chain(run)} == {"cancelled"}
    resumed = run.resume()
    assert resumed.result(PATIENCE).status == "succeeded"
    assert len(fleet.ledger("refund", chain(resumed)[-1].id)) == 1


def test_cancelling_a_child_leaves_its_parent_going(fleet):
    run = fleet.submit("node", plan(down(REFUND)))
    fleet.client.run(fleet.approvals(run)[0].run_id).cancel()
    assert "ended as cancelled" in run.result(PATIENCE).output


@pytest.mark.parametrize(("fails", "status"), [(False, "cancelled"), (True, "outcome_unknown")])
def test_a_cancelled_tree_waits_for_a_write_that_has_started(fleet, fails, status):
    run = fleet.submit("node", plan(down(down(call("ship", place=status, fails=fails)))))
    fleet.wait_for_entries(status)
    run.cancel()
    assert [report.outcome for report in chain(run)] == [None] * 3
    fleet.release(status)
    run.result(PATIENCE)
    assert [report.status for report in chain(run)] == [status] * 3


def test_a_childs_doubt_ends_its_ancestors_and_cancels_its_siblings(fleet):
    run = fleet.submit("node", plan([down(call("ship", place="dock", fails=True)), down(REFUND)]))
    fleet.approvals(run)
    fleet.release("dock")
    assert "to 'ship' may or may not" in run.result(PATIENCE).error.message
    assert {child.status for child in run.inspect().children} == {"outcome_unknown", "cancelled"}


def test_a_chain_as_deep_as_the_cap_finishes_on_one_slot(new_fleet):
    fleet = new_fleet()
    fleet.start_worker(concurrency=1)
    for cap, depth in ((None, 3), (0, 0), (20, 20)):
        run = fleet.submit("recursive", limits=Limits(max_depth=cap))
        assert json.loads(run.result(PATIENCE).output) == {"error": "delegation_depth_exceeded"}
        *above, deepest = chain(run)
        assert len(above) == depth
        assert (deepest.steps[1].name, deepest.steps[1].status) == ("agent_recursive", "error")


def test_a_tree_outlives_every_worker(new_fleet):
    fleet = new_fleet(timing=QUICK | {"lease": 1})
    worker = fleet.start_worker()
    run = fleet.submit("node", plan([down(down(REFUND)), down(call("meet", place="hall"))]))
    (approval,) = fleet.approvals(run)
    fleet.wait_for_entries("hall")
    worker.kill()
    fleet.release("hall")
    fleet.client.approvals.approve(approval.id, actor="ana")
    fleet.start_worker()
    output = run.result(PATIENCE).output
    assert "refunded 80" in output and "met" in output
    assert (size(run.inspect()), len(fleet.ledger("refund"))) == (4, 1)
    fleet.wait_until_at_rest()


def test_an_unknown_delegate_stops_the_worker_with_the_nearest_name(new_fleet):
    fleet = new_fleet()
    source = "from tests.support.agents import agent\nboss = agent('boss', agents=['eco'])\n"
    fleet.write("agents/boss.py", source)
    worker = fleet.spawn("stepwell", "worker")
    wait_for(lambda: not worker.alive)
    assert worker.process.returncode != 0 and "Traceback" not in worker.log
    assert "no agent is 'eco'. Did you mean 'echo'?" in " ".join(worker.log.split())
    assert list(fleet.client.agents.list()) == []


@pytest.mark.parametrize("delegates", [["a-b", "a_b"], ["echo", "echo"], "echo", [echo, 7]])
def test_delegates_that_would_clash_or_are_no_names_are_refused(delegates):
    with pytest.raises(StepwellError, match=r"INVALID_CONFIG: agent 'boss'"):
        agent("boss", agents=delegates)
