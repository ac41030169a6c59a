"""A run from submit to outcome, as a producer sees it."""

import asyncio
from datetime import date

import pytest
from pydantic import BaseModel

from stepwell import (
    AsyncClient,
    Context,
    Limits,
    ModelReply,
    StepwellError,
    define_tool,
    has_tool_call,
    step_count_is,
    total_tool_calls_is,
)
from stepwell_shared.definitions.limits import MAX_BATCH
from tests.support import ledger
from tests.support.agents import agent, call, plan
from tests.support.fleet import event_types, results_in
from tests.support.waiting import PATIENCE, wait_for


class Trip(BaseModel):
    city: str
    day: date


@define_tool(effects="none")
def add(a: int, b: int) -> int:
    """Add."""
    return a + b


@define_tool(effects="read")
def wait(ctx: Context) -> str:
    """Wait until cancelled."""
    ledger.record("waiting", ctx)
    wait_for(lambda: ctx.cancelled)
    ledger.record("noticed", ctx)
    return "cancelled"


ADD = call("add", a=1, b=2)
TRIP = Trip(city="Pune", day=date(2030, 1, 2))

adder = agent("adder", tools=[add, wait])
echo = agent("echo", [lambda request: request.messages[-1].content])
planner = agent("planner", [lambda request: request.messages[-1].content], input=Trip, output=Trip)
sloppy = agent("sloppy", [{"city": "Pune"}], output=Trip)
learner = agent("learner", ["no JSON", {"city": "Pune"}, TRIP], output=Trip, output_retries=2)
cut_off = agent("cut-off", [ModelReply("half an ans", truncated=True)])
stops_at_tool = agent("stops-at-tool", tools=[add], stop_when=has_tool_call("add"))
stops_at_count = agent("stops-at-count", tools=[add], stop_when=total_tool_calls_is(3))
stops_at_step = agent("stops-at-step", tools=[add], stop_when=step_count_is(2))
boss = agent("boss", agents=["echo"])
modest = agent("modest", tools=[add], limits=Limits(max_tool_calls=2))


def test_a_run_calls_its_tool_and_tells_of_each_step(fleet):
    run = fleet.submit("adder", plan(ADD))
    assert run.result(PATIENCE).output == '["3"]'
    assert event_types(run) == [
        *("run.started", "model.started", "model.completed", "tool.started", "tool.completed"),
        *("model.started", "model.completed", "run.completed"),
    ]
    assert [event.number for event in run.events(after=6)] == [7, 8]
    report = fleet.client.run(run.id).inspect()
    assert [(step.kind, step.status) for step in report.steps] == [
        *[("model", "ok"), ("tool", "ok"), ("model", "ok")]
    ]
    assert run.status() == report.status == "succeeded"


def test_text_comes_back_as_it_went_in(fleet):
    text = 'a "quoted" \\ line\r\n\x00 😀 \u2028 %s {}'
    assert fleet.run("echo", text).output == text


def test_submitting_the_agent_itself_types_the_input_and_the_output(fleet):
    assert fleet.run(planner, TRIP).output == TRIP
    assert fleet.run("planner", TRIP).output == {"city": "Pune", "day": "2030-01-02"}
    with pytest.raises(StepwellError, match=r"INVALID_INPUT.*day"):
        fleet.submit(planner, {"city": "Pune"})


def test_input_that_does_not_fit_fails_before_any_model_call(fleet):
    run = fleet.submit("planner", {"city": "Pune", "day": "soon"})
    error = run.result(PATIENCE).error
    assert error.code == "INVALID_INPUT" and "day" in error.message
    assert "model.started" not in event_types(run)


def test_an_invalid_answer_is_never_an_output(fleet):
    outcome = fleet.run("sloppy")
    assert (outcome.status, outcome.error.code, outcome.output) == (
        "failed",
        "INVALID_OUTPUT",
        None,
    )


def test_an_invalid_answer_goes_back_to_the_model_with_what_is_wrong(fleet):
    run = fleet.submit(learner, "go")
    assert run.result(PATIENCE).output == TRIP
    assert "day: Field required" in run.inspect().messages[-2].content


def test_a_reply_that_was_cut_off_is_not_an_answer(fleet):
    assert "max_output_tokens" in fleet.run("cut-off").error.message


@pytest.mark.parametrize(
    ("name", "results"), [("stops-at-tool", 2), ("stops-at-count", 3), ("stops-at-step", 3)]
)
def test_a_stop_condition_ends_the_run_once_its_batch_is_over(fleet, name, results):
    run = fleet.submit(name, plan([ADD, ADD], ADD, ADD))
    outcome = run.result(PATIENCE)
    assert (outcome.status, outcome.output, outcome.error) == ("stopped", None, None)
    assert len(results_in(run)) == results


@pytest.mark.parametrize(
    ("limit", "value"),
    [
        ("max_iterations", 2),
        ("max_tool_calls", 2),
        ("max_output_bytes", 5),
        ("max_context_bytes", 200),
    ],
)
def test_a_limit_fails_the_run_and_is_named(fleet, limit, value):
    error = fleet.run("adder", plan(ADD, ADD, ADD), limits=Limits(**{limit: value})).error
    assert error.code == "LIMIT_EXCEEDED" and limit in error.message


def test_a_submit_cannot_raise_the_agent_s_limit(fleet):
    run = fleet.submit("modest", plan([ADD] * 3), limits=Limits(max_tool_calls=9))
    assert run.result(PATIENCE).error.code == "LIMIT_EXCEEDED"
    assert results_in(run) == []


def test_too_wide_a_batch_runs_none_of_its_calls(fleet):
    run = fleet.submit("adder", plan([ADD] * (MAX_BATCH + 1)), limits=Limits(max_tool_calls=999))
    assert run.result(PATIENCE).error.code == "LIMIT_EXCEEDED"
    assert "tool.started" not in event_types(run)


def test_a_deadline_ends_a_run_in_the_middle_of_a_read(fleet):
    error = fleet.run("adder", plan(call("wait")), limits=Limits(max_duration=0.3)).error
    assert error.code == "TIMEOUT" and "max_duration" in error.message


def test_a_timed_out_wait_leaves_the_run_going_and_a_cancel_reaches_the_tool(fleet):
    run = fleet.submit("adder", plan(call("wait")))
    fleet.wait_for_entries("waiting", run)
    with pytest.raises(TimeoutError):
        run.result(timeout=0.05)
    assert run.status() == "running"
    assert run.cancel()
    assert run.result(PATIENCE).error.code == "CANCELLED"
    assert not run.cancel()
    assert fleet.wait_for_entries("noticed", run)


def test_an_idempotency_key_gives_one_run_for_an_agent_and_user(fleet):
    first = fleet.submit("echo", "a", idempotency_key="k", user_id="u")
    assert fleet.submit("echo", "a", idempotency_key="k", user_id="u").id == first.id
    assert fleet.submit("echo", "a", idempotency_key="k", user_id="v").id != first.id
    assert fleet.submit("adder", "a", idempotency_key="k", user_id="u").id != first.id
    with pytest.raises(StepwellError, match="CONFLICT"):
        fleet.submit("echo", "b", idempotency_key="k", user_id="u")


def test_many_runs_keep_their_order_and_are_listed_page_by_page(fleet):
    texts = [str(number) for number in range(260)]
    runs = fleet.client.submit_many("echo", texts)
    assert [run.result(PATIENCE).output for run in runs] == texts
    listed = [one.id for one in fleet.client.runs.list(agent="echo", status="succeeded")]
    assert listed[:260] == [run.id for run in reversed(runs)]


@pytest.mark.parametrize("bad", [float("nan"), "x" * 2**21, object(), "\ud800"], ids=range(4))
def test_one_bad_input_keeps_all_from_being_queued(fleet, bad):
    before = len(list(fleet.client.runs.list(agent="sloppy")))
    with pytest.raises(StepwellError, match=r"inputs\[1\]"):
        fleet.client.submit_many("sloppy", ["fine", bad])
    assert len(list(fleet.client.runs.list(agent="sloppy"))) == before


def test_a_user_s_list_has_the_delegates_runs_and_nobody_else_s(fleet):
    hers, _ = [
        fleet.submit("boss", plan(call("agent_echo", prompt="hi")), user_id=user)
        for user in ("ana", "bo")
    ]
    assert hers.result(PATIENCE).status == "succeeded"
    [child] = hers.inspect().children
    assert [run.id for run in fleet.client.runs.list(user_id="ana")] == [child.id, hers.id]
    assert [run.id for run in fleet.client.runs.list("boss", user_id="ana")] == [hers.id]
    with pytest.raises(StepwellError, match="user_id: give valid text"):
        fleet.client.runs.list(user_id="")


def test_a_misspelt_option_or_an_argument_of_the_wrong_kind_names_its_cure(fleet):
    with pytest.raises(StepwellError, match=r"INVALID_INPUT.*Did you mean 'session_id'"):
        fleet.client.submit("adder", "go", sesion_id="s")
    with pytest.raises(StepwellError, match="INVALID_INPUT: cursor"):
        fleet.client.runs.list().page(cursor=2)
    with pytest.raises(StepwellError, match="INVALID_INPUT: agent: give a name"):
        fleet.client.runs.list(agent=adder)


def test_a_misspelt_agent_or_run_is_refused(fleet):
    with pytest.raises(StepwellError, match=r"NOT_FOUND.*Did you mean 'adder'"):
        fleet.submit("addr")
    with pytest.raises(StepwellError, match="NOT_FOUND"):
        fleet.client.run("run_" + "0" * 20).result(1)
    assert "adder" in [one.name for one in fleet.client.agents.list()]


def test_runs_submitted_before_any_worker_wait_for_one(new_fleet):
    fleet = new_fleet()
    good, misspelt, cancelled = (fleet.submit(name) for name in ("echo", "ecko", "echo"))
    cancelled.cancel()
    assert (good.status(), cancelled.status()) == ("queued", "cancelled")
    fleet.start_worker()
    assert good.result(PATIENCE).output == "go"
    assert "Did you mean 'echo'" in misspelt.result(PATIENCE).error.message
    fleet.wait_until_at_rest()


def test_the_async_client_does_what_the_blocking_one_does(fleet):
    async def produce():
        async with AsyncClient(fleet.redis.url, namespace=fleet.namespace) as client:
            runs = await client.submit_many("echo", map(str, range(50)))
            outcomes = await asyncio.gather(*(run.result(PATIENCE) for run in runs))
            assert [outcome.output for outcome in outcomes] == [*map(str, range(50))]
            typed = await client.submit(planner, TRIP)
            assert [event.type async for event in typed.events()][-1] == "run.completed"
            assert (await typed.result(PATIENCE)).output == TRIP
            waiting = await client.submit("adder", plan(call("wait")))
            with pytest.raises(TimeoutError):
                await waiting.result(0.05)
            assert await waiting.cancel()
            assert await waiting.status() == (await waiting.inspect()).status == "cancelled"
            assert waiting.id in [one.id async for one in client.runs.list(status="cancelled")]

    asyncio.run(produce())
