"""The audit log. The workers here have no `history_url`, so the tests do the copying."""

import asyncio
import secrets
from contextlib import closing
from datetime import timedelta

import pytest

from stepwell import (
    Approvers,
    AsyncClient,
    Client,
    Flow,
    Limits,
    StepwellError,
    ask_user,
    define_tool,
    define_workflow,
)
from stepwell_broker.audit.acts import login_name
from stepwell_broker.audit.table import copy_acts
from tests.cli.shell import as_json, refusal, stepwell
from tests.support.agents import agent, call, plan
from tests.support.history import at_point
from tests.support.waiting import PATIENCE, wait_for

ODD = "nul\0 'quote' \n%s \x1b[31m \N{GRINNING FACE}"


@define_tool(effects="write", needs_approval=True)
def refund(amount: int, note: str = "") -> str:
    """Refund."""
    return "refunded"


@define_tool(effects="write", needs_approval=True, approvers=Approvers(count=2))
def wire(amount: int) -> str:
    """Wire money."""
    return "wired"


junior = agent("junior", tools=[refund])
clerk = agent("clerk", tools=[refund, wire, ask_user], agents=["junior"])


@define_workflow(description="Refunds.", tools=[refund])
async def payout(flow: Flow, amount: int) -> str:
    return await flow.call(refund, amount=amount)


class Crash(Exception):
    pass


def crash():
    raise Crash


@pytest.fixture
def tenant():
    return secrets.token_hex(4)


def has_acts(fleet):
    return fleet.store.call("EXISTS", fleet.store.keys.acts)


def copy_all(history):
    while copy_acts(history.store):
        pass


def logged(history, **filters):
    """Return the entries, oldest first. They must be the same before and after their copy."""
    before = [*history.client.audit.list(**filters)]
    copy_all(history)
    assert [*history.client.audit.list(**filters)] == before
    return before[::-1]


def waiting(history, input, agent="clerk", **options):
    run = history.client.submit(agent, input, **options)
    return run, history.fleet.approvals(run)[0]


def test_every_decision_is_logged_with_its_tool_and_input(history, tenant):
    decide, labels = history.client.approvals, {"tenant": tenant, "user_id": ODD}
    asked = plan(call("agent_junior", prompt=plan(call("refund", amount=5))))
    tree, approval = waiting(history, asked, **labels)
    made = decide.approve(approval.id, actor=ODD, input={"amount": 4, "note": ODD}, reason="Less.")
    with pytest.raises(StepwellError, match="CONFLICT"):
        decide.reject(approval.id, actor="late")
    decide.reject(waiting(history, {"amount": 6}, "payout", **labels)[1].id, actor="bo")
    _, question = waiting(history, plan(call("ask_user", question="Red?")), **labels)
    decide.answer(question.id, actor="cy", answer="Yes")
    _, large = waiting(history, plan(call("wire", amount=7)), **labels)
    for voter in ("di", "ed"):
        decide.approve(large.id, actor=voter)
    hurried = Limits(approval_timeout=0.05)
    history.run("clerk", plan(call("refund", amount=8)), limits=hurried, **labels)

    found = logged(history, tenant=tenant, user_id=ODD)
    assert [(one.action, one.actor, one.tool, one.input, one.details) for one in found] == [
        (
            "decision.approve",
            ODD,
            "refund",
            {"amount": 4, "note": ODD},
            {"reason": "Less.", "edited": True},
        ),
        ("decision.reject", "bo", "refund", {"amount": 6}, {}),
        ("decision.answer", "cy", "ask_user", question.input, {}),
        ("decision.vote", "di", "wire", {"amount": 7}, {"voters": ["di"], "votes_missing": 1}),
        ("decision.approve", "ed", "wire", {"amount": 7}, {"voters": ["di", "ed"]}),
        ("decision.expire", "stepwell", "refund", {"amount": 8}, {}),
    ]
    first = found[0]
    assert (first.run_id, first.root_run_id) == (approval.run_id, tree.id)
    assert (first.agent, first.subject) == ("junior", approval.id)
    assert abs(first.at - made.at) < timedelta(seconds=PATIENCE)
    history.move(tree)
    assert logged(history, run_id=tree.id) == logged(history, run_id=approval.run_id) == [first]


def test_each_kind_of_cancel_and_a_resume_are_logged_once(history, tenant):
    client, asked = history.client, plan(call("refund", amount=1))
    lone, batched, turn = (
        waiting(history, asked, tenant=tenant, **more)[0]
        for more in ({}, {"batch": "b"}, {"session_id": "s"})
    )
    with client.audit.acting_as("ana"):
        assert lone.cancel() and not lone.cancel()
        assert [client.batches.cancel("b", tenant=tenant).changed for _ in "12"] == [1, 0]
        client.submit("clerk", "go", tenant=tenant, session_id="s", if_busy="interrupt")
    resumed = lone.resume(limits=Limits(max_iterations=9))
    assert lone.resume().id == resumed.id

    found = logged(history, action="run", tenant=tenant)
    assert [(one.action, one.actor, one.run_id, one.details) for one in found] == [
        ("run.cancel", "ana", lone.id, {}),
        ("run.cancel", "ana", batched.id, {"batch": "b"}),
        ("run.cancel", "ana", turn.id, {"if_busy": "interrupt"}),
        (
            "run.resume",
            login_name(),
            lone.id,
            {"resumed_as": resumed.id, "limits": {"max_iterations": 9}},
        ),
    ]
    assert len(logged(history, action="decision.withdraw", tenant=tenant)) == 3
    resumed.cancel()


def test_changes_are_logged_and_what_changes_nothing_is_not(history, tenant):
    async def change(client):
        with client.audit.acting_as(tenant):
            await client.budgets.set(tenant, 0, "day")
            await client.tenants.set(tenant, 2, budgets=[tenant])
            await client.schedules.set("s", "clerk", ODD, every=999, tenant=tenant, user_id="u")
            for refused in (client.budgets.delete(tenant), client.tenants.set("t", budgets=["no"])):
                with pytest.raises(StepwellError):
                    await refused
            for act in (client.schedules.pause, client.schedules.resume, client.schedules.delete):
                for _ in range(2):
                    await act("s", tenant=tenant)
            for delete in (client.tenants.delete, client.budgets.delete):
                assert [await delete(tenant), await delete(tenant)] == [True, False]
        return await client.audit.list(actor=tenant)

    seen = asyncio.run(change(AsyncClient.from_client(history.client)))
    found = logged(history, actor=tenant)
    timing = {"every": 999, "timezone": "UTC", "overlap": "skip"}
    assert found == seen[::-1] and found[2].input == ODD
    assert [(one.action, one.subject, one.tenant, one.user_id, one.details) for one in found] == [
        ("budget.set", tenant, None, None, {"limit_micros": 0, "period": "day"}),
        ("tenant.set", tenant, tenant, None, {"weight": 2, "budgets": [tenant]}),
        ("schedule.set", "s", tenant, "u", timing),
        ("schedule.pause", "s", tenant, "u", {}),
        ("schedule.resume", "s", tenant, "u", {}),
        ("schedule.delete", "s", tenant, "u", {}),
        ("tenant.delete", tenant, tenant, None, {}),
        ("budget.delete", tenant, None, None, {}),
    ]


@pytest.mark.parametrize("point", ["acts read", "acts written"])
def test_pages_have_no_gap_or_double_when_a_copy_dies_half_way(history, tenant, point):
    client = history.client
    copy_all(history)
    for limit in range(230):
        client.budgets.set(tenant, limit)
    with pytest.raises(Crash), at_point(point, crash):
        copy_acts(history.store)
    listing, found, cursor = client.audit.list(subject=tenant), [], None
    while cursor or not found:
        page = listing.page(cursor, 20)
        found, cursor = found + page.items, page.next
        if len(found) == 100:
            copy_acts(history.store)
    assert [one.details["limit_micros"] for one in found] == [*range(230)][::-1]
    span = {"since": found[31].at, "until": found[28].at}
    assert logged(history, subject=tenant, **span) == found[31:28:-1]
    assert history.query("SELECT count(*) FROM stepwell_audit WHERE subject = :s", s=tenant) == [
        (230,)
    ]


def test_the_command_line_lists_the_log_as_text(history, tenant):
    env = {"STEPWELL_HISTORY_URL": history.url}
    stepwell(history.fleet.folder, "budgets", "set", tenant, "5")
    with history.client.audit.acting_as(ODD):
        history.client.budgets.delete(tenant)
    asked = ("audit", "--subject", tenant, "--since", "2020-01-01")
    [_, entry] = as_json(history.fleet.folder, *asked, env=env)
    assert (entry["actor"], entry["details"]) == (login_name(), {"limit_micros": 5_000_000})
    shown = stepwell(history.fleet.folder, *asked, env=env).output
    assert "limit_micros=5000000" in shown and "\x1b" not in shown and shown.count("\n") == 3
    assert "'budget'" in refusal(history.fleet.folder, "audit", "--action", "budgets", env=env)


def test_an_act_before_any_worker_is_kept_and_a_dispatcher_copies_it(new_fleet, tmp_path):
    url = f"sqlite:///{tmp_path}/history.db"
    fleet = new_fleet(module=None, settings=f'history_url = "{url}"')
    with closing(Client(fleet.redis.url, namespace=fleet.namespace, history_url=url)) as client:
        client.budgets.set("early", 1)
        assert has_acts(fleet)
        fleet.spawn("stepwell", "dispatcher")
        wait_for(lambda: not has_acts(fleet), "a copy")
        assert [one.subject for one in client.audit.list()] == ["early"]


def test_with_no_history_nothing_is_noted_and_the_list_says_what_to_add(new_fleet):
    fleet = new_fleet(module=None)
    fleet.client.budgets.set("b", 1)
    fleet.client.submit("clerk", "go").cancel()
    assert not has_acts(fleet)
    with pytest.raises(StepwellError, match=r"INVALID_CONFIG.*audit log.*Add history_url"):
        fleet.client.audit.list()
    for bad in ({"since": "today"}, {"actor": ""}, {"action": 5}):
        with pytest.raises(StepwellError, match="INVALID_INPUT"):
            fleet.client.audit.list(**bad)
