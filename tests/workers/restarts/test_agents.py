"""Resuming and forking a run that a model drives."""

import json
from secrets import token_hex
from types import SimpleNamespace

import pytest

from stepwell import Allow, Block, Context, Limits, Memory, StepwellError, define_tool
from stepwell.testing import scripted_model
from stepwell_broker.runs.records import decode_message, read_run, stored_transcript
from stepwell_broker.sessions.managed import RedisSessions
from stepwell_workers.steps.restarts import agents
from tests.support import ledger
from tests.support.agents import agent, call, obey, plan
from tests.support.fleet import results_in
from tests.support.waiting import PATIENCE, awaited_by, wait_for
from tests.workers.workflows.books import *  # noqa: F403
from tests.workers.workflows.books import TOOLS, paid, paid_to


def noting(request):
    ledger.record("request", messages=[one.content for one in request.messages])
    return obey(request)


@define_tool(effects="read")
def token(ctx: Context) -> int:
    """Say how long the token is."""
    return len(ctx.headers["token"])


@define_tool(effects="read")
def bulky() -> str:
    """Return so much that its turn is copied to the session in slices."""
    return "x" * 600_000


def picky(value, ctx):
    return Block("no") if value == "rude" else Allow()


payer = agent(
    "payer",
    model=scripted_model([noting] * 30, cost_micros=10),
    tools=[*TOOLS, token, bulky],
    agents=["payer"],
    input_guards=[picky],
    limits=Limits(max_cost_micros=10_000),
)


@pytest.fixture
def name():
    return token_hex(4)


def ended(run, status="succeeded"):
    assert run.result(PATIENCE).status == status, run.result()
    return run


def requests_with(fleet, name):
    return [one["messages"] for one in fleet.ledger("request") if name in "".join(one["messages"])]


def cancelled_at_an_approval(fleet, input, **options):
    run = fleet.submit("payer", input, **options)
    fleet.approvals(run)
    run.cancel()
    return ended(run, "cancelled")


def approved(fleet, run):
    fleet.client.approvals.approve(fleet.approvals(run)[0].id, actor="ana")
    return ended(run)


def test_the_unfinished_calls_of_a_batch_go_on_and_the_model_never_hears_of_the_end(fleet, name):
    batch = [call("pay", vendor=name), call("pay_on_approval", vendor="b"), call("pay", vendor="c")]
    old = fleet.submit("payer", plan(batch))
    [request] = fleet.approvals(old)
    wait_for(lambda: results_in(old))
    old.cancel()

    new = approved(fleet, ended(old, "cancelled").resume())

    assert paid(fleet, old, new) == sorted([name, "b", "c"])
    assert json.loads(results_in(new)[1])["key"] == request.call_id
    assert [len(one) for one in requests_with(fleet, name)] == [1, 5]
    assert new.result().cost_micros == 20


def test_the_error_that_failed_a_run_is_tried_again_with_its_approval_and_edit(fleet, name):
    old = fleet.submit("clerk", plan(call("pay_on_approval", vendor="a")))
    edit = {"vendor": f"refused-{name}"}
    fleet.client.approvals.approve(fleet.approvals(old)[0].id, actor="ana", input=edit)

    new = ended(ended(old, "failed").resume())

    assert paid(fleet, old, new) == [edit["vendor"]] and "changed the input" in results_in(new)[0]


@pytest.mark.parametrize("limits", [{"max_cost_micros": 50}, {"max_tool_calls": 0}])
def test_a_reply_whose_calls_a_limit_forbade_is_not_paid_for_again(fleet, name, limits):
    old = fleet.submit("payer", plan(call("pay_a_fee", vendor=name)), limits=Limits(**limits))
    assert old.result(PATIENCE).error and not paid(fleet, old)
    still = old.resume()
    assert still.result(PATIENCE).error.code == old.result().error.code

    new = ended(still.resume(limits=Limits()))

    assert paid(fleet, new) == [name] and new.result().cost_micros == 120
    assert len(requests_with(fleet, name)) == 2


def test_a_child_that_was_blocked_is_resumed_and_its_cost_counts_once(fleet, name):
    fleet.client.budgets.set(name, 120)
    below = plan(call("pay_a_fee", vendor=name))
    old = ended(
        fleet.submit("payer", plan(call("agent_payer", prompt=below)), budgets=[name]), "blocked"
    )
    fleet.client.budgets.set(name, 1000)

    new = ended(old.resume())

    assert len(paid_to(fleet, name)) == 1 and name in new.result().output
    assert new.result().cost_micros == fleet.client.budgets.get(name).spent_micros == 140


def test_a_childs_doubt_is_listed_and_nothing_runs_until_it_is_settled(fleet, name):
    below = plan(call("pay", vendor=f"lost-{name}"))
    old = ended(fleet.submit("payer", plan(call("agent_payer", prompt=below))), "outcome_unknown")

    new = old.resume()

    [doubt] = fleet.approvals(new)
    fleet.client.approvals.resolve(doubt.id, actor="ana", action="result")
    assert "confirmed" in ended(new).result().output and len(paid_to(fleet, f"lost-{name}")) == 1


def test_a_wait_that_a_cancel_cut_short_reopens(fleet, name):
    old = fleet.submit(
        "payer", plan(call("export", topic=name), call("token")), headers={"token": "a"}
    )
    awaited_by(old)
    old.cancel()

    new = old.resume(headers={"token": "longer"})
    fleet.client.notify(name, "ready")

    assert results_in(ended(new)) == ["ready", "6"] and not fleet.ledger("export", new)


def test_a_run_that_was_cancelled_in_the_queue_begins_and_shows_its_input_only_then(new_fleet):
    fleet = new_fleet()
    old = fleet.submit("payer", "hello")
    with pytest.raises(StepwellError, match=r"CONFLICT: .* has not ended"):
        old.resume()
    old.cancel()
    second = old.resume()
    second.cancel()
    fleet.start_worker()

    new = ended(second.resume())

    assert (old.inspect().input, new.inspect().input) == (None, "hello")


def test_what_cannot_be_resumed_says_why(fleet):
    rude = ended(fleet.submit("payer", "rude"), "blocked")
    below = plan(call("pay_on_approval", vendor="a"))
    parent = cancelled_at_an_approval(fleet, plan(call("agent_payer", prompt=below)))
    child = fleet.client.run(parent.inspect().children[0].id)

    for run, options, words in [
        (rude, {}, "CONFLICT: .* its input was refused"),
        (child, {}, f"CONFLICT: .* Resume its root, {parent.id}"),
        (parent, {"budgets": ["none"]}, "NOT_FOUND"),
        (parent, {"limit": Limits()}, "Did you mean 'limits'"),
        (parent, {"limits": {}}, "give a Limits"),
    ]:
        with pytest.raises(StepwellError, match=words):
            run.resume(**options)


@pytest.mark.parametrize("first", [call("echo", value=1), call("bulky")], ids=["short", "long"])
def test_a_resumed_turn_takes_the_place_of_the_old_while_that_is_the_last(fleet, name, first):
    def session():
        return list(fleet.client.sessions.messages("payer", name))

    before = ended(fleet.submit("payer", f"hi {name}", session_id=name)).inspect().messages
    turn = plan(first, call("pay_on_approval", vendor=name))
    old = cancelled_at_an_approval(fleet, turn, session_id=name)

    new = approved(fleet, old.resume())

    assert session() == [*before, *new.inspect().messages]
    assert len(requests_with(fleet, f"hi {name}")[-1]) == len(session()) - 1
    passed = cancelled_at_an_approval(
        fleet, plan(call("pay_on_approval", vendor="a")), session_id=name
    )
    fleet.submit("payer", "next", session_id=name)
    with pytest.raises(StepwellError, match=r"CONFLICT: .* no longer its session's last turn"):
        passed.resume()


@pytest.mark.parametrize(("at", "asked"), [("m1", "abc"), ("t1_2", "bc"), ("m2", "c"), ("m3", "")])
def test_a_fork_goes_on_from_before_its_step_and_asks_before_each_write(fleet, name, at, asked):
    batches = [call("pay", vendor="a"), call("pay", vendor="b")], [call("pay", vendor="c")]
    fleet.run("payer", f"hi {name}", session_id=name)
    old = ended(fleet.submit("payer", plan(*batches), session_id=name))
    fleet.run("payer", "later", session_id=name)

    fork = old.fork(at=at)
    for vendor in asked:
        request = fleet.approvals(fork)[0]
        assert request.input == {"vendor": vendor}
        fleet.client.approvals.approve(request.id, actor="ana")

    assert paid(fleet, ended(fork)) == list(asked) and len(json.loads(fork.result().output)) == 3
    keys = [one["key"] for run in (old, fork) for one in fleet.ledger("pay", run)]
    assert len(set(keys)) == len(keys)
    sent = requests_with(fleet, f"hi {name}")[-1]
    assert sent[0] == f"hi {name}" and "later" not in sent
    assert fork.inspect().session_id is None
    assert len(list(fleet.client.sessions.messages("payer", name))) == 11


def test_a_turn_that_ends_while_it_is_forked_is_not_taken_for_an_earlier_one(fleet, name):
    fleet.run("payer", "hi", session_id=name)
    source = fleet.submit("payer", plan(call("pay_on_approval", vendor="a")), session_id=name)
    fleet.approvals(source)
    as_it_was, stored = read_run(fleet.store, source.id), stored_transcript(fleet.store, source.id)
    approved(fleet, source)
    work = SimpleNamespace(store=fleet.store, memory=Memory())

    history, _ = agents.fork(work, RedisSessions(fleet.store), as_it_was, stored, "m1")

    assert [decode_message(one).role for one in history] == ["user", "assistant", "user"]


def test_a_fork_needs_a_step_of_its_run(fleet):
    run = ended(fleet.submit("payer", "hello"))

    for at in ("m2", "t1_1", "", None):
        with pytest.raises(StepwellError, match="INVALID_INPUT: at: "):
            run.fork(at=at)
