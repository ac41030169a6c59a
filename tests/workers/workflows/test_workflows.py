"""Agents that code drives, on real workers."""

import asyncio
import socket
from datetime import UTC, datetime, timedelta
from secrets import token_hex

import pytest
from pydantic import BaseModel

from stepwell import (
    Block,
    CallFailed,
    Flow,
    Hooks,
    Limits,
    Rewrite,
    StepwellError,
    Wait,
    define_workflow,
)
from stepwell_broker.runs.records import read_run
from tests.support.agents import agent, call, plan
from tests.support.fleet import event_types
from tests.support.waiting import PATIENCE, awaited_by, wait_for
from tests.workers.workflows.books import *  # noqa: F403
from tests.workers.workflows.books import (
    TOOLS,
    Payment,
    echo,
    paid,
    paid_to,
    pay,
    reader,
)

AGENTS = [reader, "clerk", "miser", "settle_all"]
RICH = Limits(max_cost_micros=1_000_000)


class Report(BaseModel):
    vendors: list[str]
    statement: int


@define_workflow(tools=TOOLS, agents=AGENTS, limits=RICH)
async def invoices(documents: list[str], flow: Flow) -> Report:
    """Read and pay invoices."""

    async def settle(document):
        invoice = await flow.delegate(reader, document)
        return await flow.call(pay, vendor=invoice.vendor)

    payments = await asyncio.gather(*map(settle, documents))
    statement = await flow.wait(Wait(topic=f"statement:{payments[-1].vendor}", output=int))
    return Report(vendors=[one.vendor for one in payments], statement=statement)


async def _tried(awaitable):
    try:
        result = await awaitable
    except CallFailed as failed:
        error = failed.outcome and failed.outcome.error.code
        return [failed.status, failed.took_effect, *([error] if error else [])]
    return result.vendor if isinstance(result, Payment) else result


def _make(flow, name, arguments):
    if name == "wait":
        return flow.wait(Wait(**arguments))
    if name == "sleep":
        return asyncio.sleep(arguments)
    if name in ("reader", "clerk", "miser", "settle_all"):
        return flow.delegate(name, arguments)
    return flow.call(name, **arguments)


async def _settle_all(calls: list, flow: Flow) -> list:
    """Make calls side by side, and return how each went."""
    return await asyncio.gather(*(_tried(_make(flow, *one)) for one in calls))


def censor(value, ctx):
    return (
        Rewrite("...") if value == "secret" else Block("no") if value == "bad" else Rewrite(value)
    )


def no_sevens(event, ctx):
    return Block("not seven") if getattr(event.input, "value", None) == 7 else None


settle_all = define_workflow(_settle_all, name="settle_all", tools=TOOLS, agents=AGENTS)
asking = define_workflow(_settle_all, name="asking", tools=TOOLS, on_doubt="ask")
guarded = define_workflow(
    _settle_all,
    name="guarded",
    tools=TOOLS,
    output_guards=[censor],
    hooks=Hooks(before_tool_call=no_sevens),
)
boss = agent("boss", agents=["settle_all"])


@define_workflow(tools=TOOLS, agents=AGENTS)
async def impatient(name: str, arguments: dict | str, topic: str, flow: Flow) -> list:
    """Give up on a call when told to, as a timeout would, and return what came of it."""

    async def attempt():
        async with asyncio.timeout(None) as limit:
            told = asyncio.create_task(flow.wait(Wait(topic=topic)))
            told.add_done_callback(lambda _: limit.reschedule(0))
            return await _tried(_make(flow, name, arguments))

    try:
        return ["result", await attempt()]
    except TimeoutError:
        return ["timeout"]


@define_workflow(tools=TOOLS, yield_timeout=1)
async def misbehaving(how: str, flow: Flow) -> int:
    """Do something that a workflow must not, or that ends it."""
    await flow.call(echo, 1)
    match how:
        case "raises":
            raise LookupError("no such vendor")
        case "spins":
            while True:
                pass
        case "connects":
            try:
                await asyncio.get_running_loop().sock_recv(socket.socket(), 1)
            except RuntimeError:
                return 0
        case "threads":
            await asyncio.to_thread(print)
        case "calls a tool itself":
            pay(vendor="twice")
        case "calls a stranger":
            await flow.call("pai")
        case "deadlocks":
            await asyncio.Event().wait()
        case "sleeps in a loop":
            while True:
                await asyncio.sleep(0.001)
        case "sleeps for ever":
            await asyncio.sleep(float("inf"))
        case "asks for too much":
            await asyncio.gather(*(flow.call(pay, vendor="many") for _ in range(200)))
    return "not a number"


@define_workflow(tools=TOOLS)
async def careless(vendor: str, topic: str, fails: bool, flow: Flow) -> str:
    """End with a write under way, and another that has not started."""

    async def both():
        await flow.call(pay, vendor=vendor)
        await flow.call(pay, vendor="never")

    async with asyncio.TaskGroup() as group:
        task = group.create_task(both()) if fails else asyncio.create_task(both())
        await flow.wait(Wait(topic=topic))
        if fails:
            raise ValueError(task.get_name())
    return "done"


@define_workflow(tools=TOOLS)
async def drawing(topic: str, flow: Flow) -> list:
    """Return what it drew before a wait, as a tool saw it and as it stands after."""
    drawn = f"{flow.now().isoformat()} {flow.uuid()} {flow.random.random()}"
    seen = await flow.call(echo, drawn)
    await flow.wait(Wait(topic=topic))
    before = flow.now()
    await asyncio.sleep(0.2)
    return [seen, drawn, (flow.now() - before).total_seconds()]


def output_of(run):
    outcome = run.result(PATIENCE)
    assert outcome.status == "succeeded", outcome
    return outcome.output


def making(fleet, *calls, workflow="settle_all", **options):
    return fleet.submit(workflow, {"calls": calls}, **options)


@pytest.fixture
def name():
    return token_hex(4)


def test_a_workflow_reads_pays_waits_and_reports(fleet, name):
    documents = ["a", "b", name]
    run = fleet.client.submit(invoices, {"documents": documents})
    wait_for(lambda: [one.kind for one in run.inspect().waiting_for] == ["notification"])
    wait_for(lambda: run.status() == "waiting")
    assert (run.inspect().cost_micros, run.inspect().queues) == (30, ())

    fleet.client.notify(f"statement:{name}", "12")

    assert output_of(run) == Report(vendors=documents, statement=12)
    assert paid(fleet, run) == sorted(documents) and run.result().cost_micros == 30
    report = run.inspect()
    assert report.is_workflow and len(report.children) == 3
    assert sorted((step.branch, step.kind) for step in report.steps) == [
        ("", "wait"),
        *((branch, kind) for branch in "123" for kind in ("delegate", "tool")),
    ]
    assert event_types(run)[0 :: len(event_types(run)) - 1] == ["run.started", "run.completed"]


def test_a_result_keeps_its_type_and_a_failure_says_what_happened(fleet, name):
    run = making(
        fleet,
        *(["echo", {"value": value}] for value in ("3", 3, None)),
        ["wait", {"seconds": 0}],
        ["echo", {"wrong": 1}],
        ["pay", {"vendor": "closed"}],
        ["export", {"topic": name, "timeout": 0.01}],
        ["wait", {"topic": f"{name}-2", "timeout": 0.01}],
        ["miser", "go"],
        ["clerk", plan(call("pay", vendor=name), call("pay", vendor="closed"))],
        limits=RICH,
    )

    assert output_of(run) == [
        *("3", 3, None, None),
        *[["error", False]] * 2,
        ["expired", True],
        ["expired", False],
        ["error", False, "BUDGET_EXCEEDED"],
        ["error", True, "TOOL_FAILED"],
    ]


def test_a_branch_that_waits_for_approval_holds_up_no_other(fleet):
    asked = [["pay_on_approval", {"vendor": vendor}] for vendor in ("edited", "rejected")]
    run = making(fleet, *asked, ["pay", {"vendor": "free"}])
    edited, rejected = fleet.approvals(run, 2)
    fleet.wait_for_entries("pay", run)
    wait_for(lambda: run.status() == "waiting")
    assert run.inspect().pending_approvals == [edited.id, rejected.id]

    fleet.client.approvals.approve(edited.id, actor="ana", input={"vendor": "other"})
    fleet.client.approvals.reject(rejected.id, actor="ana")

    assert output_of(run) == ["other", ["rejected", False], "free"]


def test_more_calls_than_one_commit_holds_are_each_made_once(fleet):
    run = making(fleet, *(["echo", {"value": number}] for number in range(250)))

    assert output_of(run) == list(range(250))
    assert event_types(run).count("tool.started") == 250
    fields = fleet.redis.raw.hkeys(fleet.store.keys.run(run.id))
    assert not [one for one in fields if one.startswith((b"state:", b"input:t", b"step:"))]


def test_a_doubt_is_never_an_exception(fleet):
    stopped = making(fleet, ["pay", {"vendor": "lost"}])
    run = making(fleet, ["pay", {"vendor": "lost"}], workflow="asking")
    [doubt] = fleet.approvals(run)

    fleet.client.approvals.resolve(doubt.id, actor="ana", action="result", result=None)
    again = wait_for(lambda: [one for one in fleet.approvals(run) if one.id != doubt.id])[0]
    result = {"vendor": "found", "key": ""}
    fleet.client.approvals.resolve(again.id, actor="ana", action="result", result=result)

    assert stopped.result(PATIENCE).status == "outcome_unknown"
    assert output_of(run) == ["found"] and paid(fleet, run, stopped) == ["lost"] * 2


@pytest.mark.parametrize("spender", [["pay_a_fee", {"vendor": "fee"}], ["reader", "a"]])
@pytest.mark.parametrize("cap", ["limit", "budget"])
def test_its_own_spent_money_blocks_it_and_is_no_exception(fleet, name, spender, cap):
    fleet.client.budgets.set(name, 5)
    options = {"budgets": [name]} if cap == "budget" else {}
    workflow = "settle_all" if cap == "budget" else "poor"

    outcome = making(fleet, spender, workflow=workflow, **options).result(PATIENCE)

    assert (outcome.status, outcome.error.code) == ("blocked", "BUDGET_EXCEEDED")


poor = define_workflow(
    _settle_all, name="poor", tools=TOOLS, agents=AGENTS, limits=Limits(max_cost_micros=5)
)


def test_a_branch_that_is_paused_at_a_budget_goes_on_when_it_is_raised(fleet, name):
    fleet.client.budgets.set(name, 0, when_spent="wait")
    run = making(fleet, *[["pay_a_fee", {"vendor": name}]] * 2, budgets=[name])
    wait_for(lambda: [one.kind for one in run.inspect().waiting_for] == ["budget"] * 2)

    fleet.client.budgets.set(name, 200)

    assert output_of(run) == [name] * 2 and run.result().cost_micros == 200


def test_guards_hooks_and_permissions_hold_for_its_calls(fleet):
    def code(value, **options):
        run = making(fleet, ["echo", {"value": value}], workflow="guarded", **options)
        return run.result(PATIENCE).error.code

    assert output_of(making(fleet, ["echo", {"value": "secret"}], workflow="guarded")) == ["..."]
    assert [code("bad"), code(7)] == ["GUARD_BLOCKED"] * 2
    assert code(1, permissions=["tool:pay"]) == "PERMISSION_DENIED"


def test_a_workflow_is_a_delegate_of_a_model_and_of_another(fleet):
    inner = ["settle_all", {"calls": [["reader", "a"]]}]
    run = fleet.submit("boss", plan(call("agent_settle_all", calls=[inner])), limits=RICH)

    assert output_of(run) == '["[[{\\"vendor\\":\\"a\\",\\"key\\":\\"\\"}]]"]'
    assert run.result().cost_micros == 10


@pytest.mark.parametrize(
    ("how", "code", "words"),
    [
        ("raises", "WORKFLOW_FAILED", "raised LookupError: no such vendor"),
        ("spins", "TIMEOUT", "ran for 1 s without waiting"),
        ("connects", "WORKFLOW_FAILED", "can't do I/O or use threads (loop.sock_recv)"),
        ("threads", "WORKFLOW_FAILED", "Do that in a tool"),
        ("calls a tool itself", "WORKFLOW_FAILED", "Use `await flow.call(pay, ...)`"),
        ("calls a stranger", "WORKFLOW_FAILED", "Did you mean 'pay'?"),
        ("deadlocks", "WORKFLOW_FAILED", "can never come"),
        ("sleeps in a loop", "LIMIT_EXCEEDED", "6 calls and timers"),
        ("sleeps for ever", "TIMEOUT", "Raise Limits.max_wait"),
        ("asks for too much", "LIMIT_EXCEEDED", "201 calls"),
        ("returns text", "INVALID_OUTPUT", "valid integer"),
    ],
)
def test_a_workflow_always_ends_and_says_why(fleet, how, code, words):
    limits = Limits(max_tool_calls=150 if "much" in how else 5, max_wait=0.1)
    run = fleet.submit("misbehaving", {"how": how}, limits=limits)

    error = run.result(PATIENCE).error

    assert (error.code, words in error.message, paid(fleet, run)) == (code, True, []), error
    assert how != "raises" or 'raise LookupError("no such vendor")' in run.inspect().traceback


def test_a_limit_on_descendants_ends_it(fleet):
    limits = Limits(max_descendants=1, max_cost_micros=100)
    outcome = making(fleet, ["reader", "a"], ["reader", "b"], limits=limits).result(PATIENCE)

    assert outcome.error.code == "LIMIT_EXCEEDED" and "max_descendants" in outcome.error.message


def test_it_has_no_sessions(fleet):
    with pytest.raises(StepwellError, match="is a workflow, which has no sessions"):
        making(fleet, session_id="s1")


def impatiently(fleet, name, tool, arguments):
    return fleet.submit("impatient", {"name": tool, "arguments": arguments, "topic": name})


@pytest.mark.parametrize("what", ["approval", "read", "wait", "child"])
def test_a_timeout_withdraws_a_call_that_has_written_nothing(fleet, name, what):
    tool, arguments = {
        "approval": ("pay_on_approval", {"vendor": name}),
        "read": ("look", {"name": name}),
        "wait": ("wait", {"question": "Which?"}),
        "child": ("clerk", plan(call("pay_on_approval", vendor=name))),
    }[what]
    run = impatiently(fleet, name, tool, arguments)
    fleet.wait_for_entries("look", run) if what == "read" else fleet.approvals(run)

    fleet.client.notify(name)

    assert output_of(run) == ["timeout"]
    assert not list(fleet.client.approvals.list(run.id)) and not paid_to(fleet, name)
    fleet.release(name)


@pytest.mark.parametrize("where", ["here", "in a child", "two below"])
def test_a_timeout_waits_for_a_started_write_and_gives_its_result(fleet, name, where):
    vendor = f"slow-{name}"
    paying = plan(call("pay", vendor=vendor))
    tool, arguments = {
        "here": ("pay", {"vendor": vendor}),
        "in a child": ("clerk", paying),
        "two below": ("settle_all", {"calls": [["clerk", paying]]}),
    }[where]
    run = impatiently(fleet, name, tool, arguments)
    wait_for(lambda: paid_to(fleet, vendor))

    fleet.client.notify(name)
    state = (fleet.store.keys.run(run.id), "state:t0_1")
    wait_for(lambda: b"is_withdrawn" in fleet.redis.raw.hget(*state))
    fleet.release(vendor)

    kind, result = output_of(run)
    assert kind == "result" and vendor in str(result) and len(paid_to(fleet, vendor)) == 1


def settled_status(fleet, run):
    def with_its_step_asleep():
        state = read_run(fleet.store, run.id)
        return all(step.waiting for step in state.steps.values()) and state.status

    return wait_for(with_its_step_asleep, "the workflow's step to sleep")


def test_an_ending_workflow_is_not_running_for_its_child_s_write(fleet, name):
    """It holds no seat meanwhile, so it would be over its tenant's `max_running`."""
    vendor = f"slow-{name}"
    run = making(fleet, ["clerk", plan(call("pay", vendor=vendor))])
    wait_for(lambda: paid_to(fleet, vendor), "the payment")

    run.cancel()

    assert settled_status(fleet, run) == "waiting"
    fleet.release(vendor)
    assert run.result(PATIENCE).status == "cancelled"


@pytest.mark.parametrize("how", ["returns", "raises", "is cancelled"])
def test_a_workflow_ends_only_after_its_started_writes(fleet, name, how):
    vendor = f"slow-{name}"
    run = fleet.submit("careless", {"vendor": vendor, "topic": name, "fails": how == "raises"})
    fleet.wait_for_entries("pay", run)

    run.cancel() if how == "is cancelled" else fleet.client.notify(name)
    wait_for(lambda: any(step.kind == "wait" and step.ended_at for step in run.inspect().steps))
    assert settled_status(fleet, run) == "running"
    fleet.release(vendor)

    ended = {"returns": "succeeded", "raises": "failed", "is cancelled": "cancelled"}[how]
    assert run.result(PATIENCE).status == ended and paid(fleet, run) == [vendor]
    assert run.result().output == ("done" if how == "returns" else None)


def test_a_cancel_reaches_every_branch_and_child(fleet, name):
    waiting = [["wait", {"question": f"{number}?"}] for number in range(120)]
    run = making(fleet, *waiting, ["clerk", plan(call("pay_on_approval", vendor=name))])
    fleet.approvals(run, 121)

    run.cancel()

    assert run.result(PATIENCE).status == "cancelled"
    assert not list(fleet.client.approvals.list(run.id))
    assert [child.status for child in run.inspect().children] == ["cancelled"]


def test_a_sleep_holds_no_step_and_stops_the_clock(fleet):
    run = making(fleet, ["sleep", 3 * 86_400], limits=Limits(max_duration=30))

    [awaited] = awaited_by(run)

    assert awaited.kind == "sleep" and awaited.until > datetime.now(UTC) + timedelta(days=2.9)
    assert fleet.redis.raw.zscore(fleet.store.keys.timers, f"{run.id}:deadline") is None
    assert run.cancel() and run.status() == "cancelled"


def test_a_cold_worker_replays_time_and_chance_as_they_were(new_fleet, name):
    fleet = new_fleet()
    worker = fleet.start_worker()
    run = fleet.submit("drawing", {"topic": name})
    awaited_by(run)
    worker.kill()

    fleet.client.notify(name)
    fleet.start_worker()

    seen, drawn, slept = output_of(run)
    assert seen == drawn and slept >= 0.2
    fleet.wait_until_at_rest()
