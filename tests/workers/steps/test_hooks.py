"""Five hooks that may stop a run, and two that only hear of it."""

import asyncio
import json
from functools import partial
from wsgiref.simple_server import make_server

import pytest

from stepwell import Allow, Block, Context, Hooks, Limits, Rewrite, define_tool
from stepwell.testing import scripted_model
from tests.support import ledger
from tests.support.agents import agent, call, obey, plan
from tests.support.fleet import REPOSITORY, event_types, results_in
from tests.support.provider_server import ProviderServer, Reply
from tests.support.waiting import PATIENCE, wait_for

BLOCKING = [
    "before_run",
    "before_model_call",
    "before_tool_call",
    "before_delegate",
    "before_output",
]


@define_tool(effects="write", needs_approval=lambda call: call.amount > 50)
def pay(ctx: Context, amount: int) -> int:
    """Pay."""
    ledger.record("paid", ctx, amount=amount)
    return amount


def check(event, ctx):
    """Note the event, and do what the run's header of the hook's name says."""
    about = {
        "before_run": lambda: event.input,
        "before_model_call": lambda: [event.model, len(event.messages)],
        "before_tool_call": lambda: [event.tool, event.input.amount, ctx.call_id],
        "before_delegate": lambda: [event.delegate, event.input],
        "before_output": lambda: event.output,
    }
    ledger.record("hook", ctx, type=event.type, agent=event.agent, about=about[event.type]())
    match ctx.headers.get(event.type):
        case "block":
            return asyncio.sleep(0, Block("not allowed"))
        case "raise":
            raise KeyError("lost")
        case "hang":
            ledger.hold("never")
        case "rewrite":
            return Rewrite("other")
        case "class":
            return Block
        case "meddle":
            event.input.amount = 1000
    return Allow() if event.type == "before_run" else None


def observe(event, ctx):
    """Note the event, and then behave as the run's user is named."""
    tries = len(ledger.entries(event.type, ctx.run_id))
    about = [event.approval.id, event.input] if event.approval else event.outcome.status
    ledger.record(event.type, ctx, about=about, key=ctx.idempotency_key, output=event.output)
    if ctx.user_id == "flaky" and tries < 2:
        raise ConnectionError("the webhook is down")
    if ctx.user_id == "slow" and not tries:
        ledger.hold(ctx.run_id)
    return Block("too late")


helper = agent("helper", ["helped"])
checked = agent(
    "checked",
    model=scripted_model([obey] * 9, cost_micros=1),
    tools=[pay],
    agents=["helper"],
    limits=Limits(max_cost_micros=100),
    hooks=Hooks(**dict.fromkeys(BLOCKING, check)),
)
observed = agent(
    "observed", tools=[pay], hooks=Hooks(on_approval_requested=observe, on_finish=observe)
)
parent = agent("parent", agents=["observed"])

ERRANDS = plan(call("pay", amount=5), call("agent_helper", prompt="help"))
BIG_PAYMENT = plan(call("pay", amount=80))


def test_each_hook_is_told_what_is_about_to_happen(fleet):
    run = fleet.submit("checked", ERRANDS)
    output = run.result(PATIENCE).output
    heard = fleet.ledger("hook", run)
    assert {one["agent"] for one in heard} == {"checked"}
    assert [(one["type"], one["about"]) for one in heard] == [
        ("before_run", ERRANDS),
        ("before_model_call", ["scripted", 1]),
        ("before_tool_call", ["pay", 5, run.inspect().steps[1].call_id]),
        ("before_model_call", ["scripted", 3]),
        ("before_delegate", ["helper", "help"]),
        ("before_model_call", ["scripted", 5]),
        ("before_output", output),
    ]


@pytest.mark.parametrize(
    ("does", "code"), [("block", "GUARD_BLOCKED"), ("raise", "GUARD_UNAVAILABLE")]
)
@pytest.mark.parametrize(
    ("hook", "model_calls", "payments", "children"),
    [
        ("before_run", 0, 0, 0),
        ("before_model_call", 0, 0, 0),
        ("before_tool_call", 1, 0, 0),
        ("before_delegate", 2, 1, 0),
        ("before_output", 3, 1, 1),
    ],
)
def test_what_a_hook_blocks_or_fails_on_never_happens_and_costs_nothing(
    fleet, does, code, hook, model_calls, payments, children
):
    run = fleet.submit("checked", ERRANDS, headers={hook: does})
    outcome, report = run.result(PATIENCE), run.inspect()
    assert (outcome.status, outcome.error.code, outcome.output) == ("blocked", code, None)
    assert f"hook {hook}" in outcome.error.message
    assert outcome.cost_micros == event_types(run).count("model.started") == model_calls
    assert (len(fleet.ledger("paid", run)), len(report.children)) == (payments, children)
    assert sum(len(message.calls) for message in report.messages) == len(results_in(run))


@pytest.mark.parametrize(
    ("does", "words"),
    [
        ("hang", "took over 5 s"),
        ("rewrite", "Only a guard can rewrite"),
        ("class", "Block(reason)"),
    ],
)
def test_a_hook_that_hangs_or_gives_a_wrong_verdict_fails_closed(fleet, does, words):
    run = fleet.submit("checked", ERRANDS, headers={"before_tool_call": does})
    error = run.result(PATIENCE).error
    assert (error.code, words in error.message) == ("GUARD_UNAVAILABLE", True)
    assert fleet.ledger("paid", run) == []


def test_a_hook_cannot_change_a_call_behind_its_approvals_back(fleet):
    run = fleet.submit("checked", ERRANDS, headers={"before_tool_call": "meddle"})
    run.result(PATIENCE)
    assert [one["amount"] for one in fleet.ledger("paid", run)] == [5]


def test_an_approved_call_still_meets_the_hook_with_the_approvers_edit(fleet):
    run = fleet.submit("checked", BIG_PAYMENT, headers={"before_tool_call": "block"})
    fleet.client.approvals.approve(fleet.approvals(run)[0].id, actor="ana", input={"amount": 60})
    assert run.result(PATIENCE).error.code == "GUARD_BLOCKED"
    assert fleet.ledger("hook", run)[-1]["about"][:2] == ["pay", 60]


def test_observers_hear_of_the_approval_and_the_end_and_change_neither(fleet):
    run = fleet.submit("observed", BIG_PAYMENT)
    (heard,) = fleet.wait_for_entries("on_approval_requested", run)
    approval_id, given = heard["about"]
    assert given == {"amount": 80}
    fleet.client.approvals.approve(approval_id, actor="ana")
    (ended,) = fleet.wait_for_entries("on_finish", run)
    assert (ended["about"], ended["output"]) == ("succeeded", '["80"]')
    assert run.result(PATIENCE).status == "succeeded"


def test_a_delegates_own_observers_hear_of_its_approval_and_its_cancel(fleet):
    run = fleet.submit("parent", plan(call("agent_observed", prompt=BIG_PAYMENT)))
    (approval,) = fleet.approvals(run)
    fleet.wait_for_entries("on_approval_requested", approval.run_id)
    run.cancel()
    assert fleet.wait_for_entries("on_finish", approval.run_id)[0]["about"] == "cancelled"


def test_an_observer_that_fails_is_called_again_with_the_same_key(fleet):
    run = fleet.submit("observed", BIG_PAYMENT, user_id="flaky")
    fleet.client.approvals.reject(fleet.approvals(run)[0].id, actor="ana")
    assert run.result(PATIENCE).status == "succeeded"
    fleet.wait_until_at_rest()
    asked, ended = map(partial(fleet.ledger, run=run), ("on_approval_requested", "on_finish"))
    assert [one["about"][1] for one in asked] == [{"amount": 80}] * 3
    assert len(ended) == 3
    assert len({one["key"] for one in asked}) == len({one["key"] for one in ended}) == 1
    assert asked[0]["key"] != ended[0]["key"]


def test_a_slow_observer_holds_up_neither_the_outcome_nor_the_next_turn(fleet):
    slow = fleet.submit("observed", user_id="slow", session_id="s")
    fleet.wait_for_entries("on_finish", slow)
    assert slow.result(0).status == "succeeded"
    assert fleet.submit("observed", session_id="s").result(20).status == "succeeded"
    fleet.release(slow.id)


def test_an_observer_is_called_though_no_worker_saw_the_run_or_its_worker_died(new_fleet):
    fleet = new_fleet(timing={"lease": 1, "resend_grace": 0.2})
    run = fleet.submit("observed", user_id="slow")
    run.cancel()
    fleet.start_workers(2)
    (first,) = fleet.wait_for_entries("on_finish", run)
    fleet.worker(first["pid"]).kill()
    second = wait_for(lambda: fleet.ledger("on_finish", run)[1:])[0]
    assert (second["about"], second["key"]) == ("cancelled", first["key"])


def test_the_docs_example_tells_a_chat_of_an_approval_until_the_chat_takes_it(new_fleet):
    posted = []

    def chat(request, start_response):
        posted.append(json.loads(request["wsgi.input"].read(int(request["CONTENT_LENGTH"]))))
        start_response("200 OK" if len(posted) > 1 else "503 Busy", [])
        return [b""]

    page = (REPOSITORY / "docs/guides/hooks.md").read_text()
    with ProviderServer() as provider, make_server("127.0.0.1", 0, chat) as webhook:
        provider.script(
            "gpt-6-luna", Reply(calls=[("refund", {"order": "<!channel>", "amount": 80})])
        )
        address = f"http://127.0.0.1:{webhook.server_port}/private-path"
        fleet = new_fleet(
            module=None,
            settings=f'[providers.openai]\nbase_url = "{provider.url}"\nfree = true',
            env={"CHAT_WEBHOOK_URL": address, "OPENAI_API_KEY": "none"},
        )
        fleet.write("agents/refunds.py", page.split("```python\n")[1].split("```")[0])
        fleet.start_worker()
        (approval,) = fleet.approvals(fleet.submit("refunds"))
        webhook.timeout = PATIENCE
        webhook.handle_request()
        webhook.handle_request()
    first, second = posted
    assert first == second
    assert approval.id in second["text"]
    assert '{"order": "&lt;!channel&gt;", "amount": 80}' in second["text"]
    assert "the chat answered 503" in fleet.logs
    assert "private-path" not in fleet.logs
