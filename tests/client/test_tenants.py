"""Tenants' runs on workers: their labels, the names that are their own, and their budgets."""

import asyncio
import json
from secrets import token_hex

import pytest
from celery import Celery

from stepwell import (
    AsyncClient,
    Context,
    Flow,
    Hooks,
    Limits,
    StepwellError,
    Wait,
    define_tool,
    define_workflow,
)
from stepwell.testing import replay, save_history, scripted_model
from tests.cli.shell import as_json, refusal, stepwell
from tests.support import ledger
from tests.support.agents import agent, call, obey, plan
from tests.support.spending import balance, new_budget
from tests.support.waiting import PATIENCE, awaited_by, wait_for

TAGS = {"ticket": "91"}
SAID = [{"role": "user", "content": "Hi."}, {"role": "assistant", "content": "Hello."}]


@define_tool(effects="none", isolation="process")
def whose(ctx: Context) -> list:
    """Tell the run's labels."""
    return [ctx.tenant, dict(ctx.tags)]


@define_tool(effects="write", needs_approval=True)
def send() -> str:
    """Send it."""
    return "sent"


@define_tool(effects="none")
def listen() -> Wait:
    """Wait for a notification."""
    return Wait(topic="paid")


@define_tool(effects="read", timeout=170, max_call_cost_micros=100)
def hold(name: str, ctx: Context) -> str:
    """Hold a reservation until released."""
    ledger.record("hold", ctx)
    ledger.hold(name)
    ctx.report_cost(30)
    return "held"


def note_labels(event, ctx):
    ledger.record("hook", ctx, labels=[event.tenant, dict(event.tags)])


clerk = agent("clerk", tools=[whose, send, listen, hold], hooks=Hooks(before_run=note_labels))
writer = agent("writer", model=scripted_model([obey] * 9, cost_micros=10, max_call_cost_micros=10))
manager = agent("manager", agents=["writer"])
DELEGATE = plan(call("agent_writer", prompt="go"))


@define_workflow(agents=[clerk])
async def office(flow: Flow) -> list:
    """Have the clerk tell its labels, and tell its own."""
    told = await flow.delegate(clerk, plan(call("whose")))
    own = [flow.context.tenant, dict(flow.context.tags)]
    return [json.loads(json.loads(told)[0]), own]


@pytest.fixture
def acme():
    return f"acme: {token_hex(4)}/ü"


@pytest.fixture
def owners(acme):
    """Two tenants, of which one's name begins the other's, and no tenant."""
    return [acme, f"{acme}:2", None]


def labels(record):
    return record.tenant, record.tags, record.priority


def test_a_whole_tree_has_the_labels_in_its_code_and_its_reports(fleet, acme, tmp_path):
    run = fleet.submit("office", {}, tenant=acme, tags=TAGS, priority="low")
    assert run.result(PATIENCE).output == [[acme, TAGS]] * 2
    listed = [*fleet.client.runs.list(tenant=acme)]
    assert [labels(one) for one in (run.inspect(), *listed)] == [(acme, TAGS, "low")] * 3
    assert fleet.ledger("hook", listed[0].id)[0]["labels"] == [acme, TAGS]
    save_history(run, tmp_path / "history.json")
    assert json.loads((tmp_path / "history.json").read_text())["tenant"] == acme
    replay(office, tmp_path / "history.json")


def test_lists_narrow_to_a_tenant_and_a_resume_and_a_fork_keep_the_labels(fleet, owners):
    client, acme = fleet.client, owners[0]
    asked = {"tags": TAGS, "priority": "high", "user_id": token_hex(4)}
    runs = [fleet.submit("clerk", plan(call("send")), tenant=one, **asked) for one in owners]
    [ours], *_ = map(fleet.approvals, runs)
    assert labels(ours) == (acme, TAGS, "high")
    for filters in ({}, {"agent": "clerk"}, {"user_id": asked["user_id"]}):
        assert [*client.approvals.list(tenant=acme, **filters)] == [ours]
        for status in (None, "waiting"):
            found = client.runs.list(status=status, tenant=acme, **filters)
            assert [one.id for one in found] == [runs[0].id]
    assert [*client.approvals.list(runs[1].id, tenant=acme)] == []
    assert [*client.approvals.list(agent="writer", tenant=acme)] == []
    assert [*client.runs.list("writer", tenant=acme)] == []
    assert len([*client.runs.list(user_id=asked["user_id"])]) == 3
    assert client.tenants.get(acme).waiting == 1

    assert all(run.cancel() and run.result(PATIENCE) for run in runs)
    for again in (runs[0].resume(), runs[0].fork("m1")):
        assert labels(again.inspect()) == (acme, TAGS, "high") and again.cancel()


def test_sessions_keys_and_batches_of_one_name_are_each_tenant_s_own(fleet, owners):
    client, name = fleet.client, token_hex(4)
    asked = {"session_id": name, "idempotency_key": name, "batch": name}
    runs = [fleet.submit("clerk", str(one), tenant=one, **asked) for one in owners]
    for tenant, run in zip(owners, runs, strict=True):
        run.result(PATIENCE)
        assert fleet.submit("clerk", str(tenant), tenant=tenant, **asked).id == run.id
        said = client.sessions.messages("clerk", name, tenant=tenant)
        assert [one.content for one in said] == [str(tenant), "[]"]
        found = client.sessions.list("clerk", tenant=tenant)
        assert [one.tenant for one in found if one.id == name] == [tenant]
        assert [one.id for one in client.runs.list(batch=name, tenant=tenant)] == [run.id]
        assert client.batches.cancel(name, tenant=tenant).skipped == 1
    assert [one.tenant for one in client.batches.list() if one.name == name] == owners[::-1]
    assert [one.total for one in client.batches.list(tenant=owners[0])] == [1]

    assert client.sessions.add("clerk", name, SAID, tenant=owners[1]) == 2
    assert client.sessions.delete("clerk", name, tenant=owners[0])
    kept = [[*client.sessions.messages("clerk", name, tenant=one)] for one in owners]
    assert [*map(len, kept)] == [0, 4, 2]


def test_a_topic_and_its_receipts_are_each_tenant_s_own(fleet, owners):
    runs = [fleet.submit("clerk", plan(call("listen")), tenant=one) for one in owners]
    wait_for(lambda: all(map(awaited_by, runs)))
    for number, (tenant, run) in [*enumerate(zip(owners, runs, strict=True))][::-1]:
        assert fleet.client.notify("paid", number, "once", tenant=tenant).run_id == run.id
        assert run.result(PATIENCE).output == f'["{number}"]'


def test_a_schedule_is_its_tenant_s_and_labels_its_runs(fleet, owners):
    schedules, acme = fleet.client.schedules, owners[0]
    for tenant in owners[1:]:
        schedules.set("digest", "clerk", "go", every=3600, tenant=tenant)
    labelled = {"tenant": acme, "tags": TAGS, "priority": "low"}
    schedules.set("digest", "clerk", "go", every=0.1, session_id="digest", **labelled)
    schedules.set("other", "clerk", "go", every=3600, tenant=acme)
    wait_for(lambda: len(schedules.get("digest", tenant=acme).last_runs) > 1)
    ours = schedules.pause("digest", tenant=acme)
    run = fleet.client.run(ours.last_runs[-1].id)
    assert labels(ours) == labels(run.inspect()) == (acme, TAGS, "low")
    assert [*fleet.client.sessions.messages("clerk", "digest", tenant=acme)]

    page = schedules.list(tenant=acme).page(limit=1)
    rest = schedules.list(tenant=acme).page(page.next).items
    assert [one.name for one in (*page.items, *rest)] == ["digest", "other"]
    assert {one.tenant for one in schedules.list() if not one.paused} == {*owners}
    assert schedules.delete("digest") and not schedules.delete("digest")
    with pytest.raises(StepwellError, match="has one: name the tenant"):
        schedules.get("digest")
    assert not schedules.get("digest", tenant=owners[1]).paused


def test_a_tenant_s_budget_caps_its_trees_and_counts_once_if_a_run_names_it_too(fleet, acme):
    budget = new_budget(fleet, 25)
    fleet.client.tenants.set(acme, budgets=[budget])
    assert fleet.run("manager", DELEGATE, tenant=acme).cost_micros == 10
    assert fleet.run("writer", tenant=acme, budgets=[budget]).cost_micros == 10
    outcome = fleet.run("writer", tenant=acme, limits=Limits(max_cost_micros=999))
    assert outcome.status == "blocked" and budget in outcome.error.message
    assert balance(fleet, budget) == (20, 0) and fleet.client.tenants.get(acme).cost_micros == 20


def test_an_entry_binds_a_run_under_way_and_a_call_settles_where_it_reserved(fleet, acme):
    client, first, second = fleet.client, new_budget(fleet, 1000), new_budget(fleet, 99)
    calls = plan(*(call("hold", name=f"{first}-{number}") for number in range(3)))
    run = fleet.submit("clerk", calls, tenant=acme, limits=Limits(max_cost_micros=1000))
    fleet.wait_for_entries("hold", run)
    assert client.tenants.set(acme, budgets=[first]).running == 1
    fleet.release(f"{first}-0")
    fleet.wait_for_entries("hold", run, 2)
    assert balance(fleet, first) == (0, 100)

    client.tenants.set(acme, budgets=[second])
    with pytest.raises(StepwellError, match=r"CONFLICT: .* a call that is under way"):
        client.budgets.delete(first)
    fleet.release(f"{first}-1")
    assert second in run.result(PATIENCE).error.message
    assert (balance(fleet, first), balance(fleet, second)) == ((30, 0), (0, 0))


def test_runs_that_pause_at_a_tenant_s_budget_go_on_when_it_is_no_longer_theirs(fleet, owners):
    client, (acme, other, _), rich = fleet.client, owners, Limits(max_cost_micros=99)
    budget = client.budgets.set(token_hex(4), 0, when_spent="wait").name
    for tenant in (acme, other):
        client.tenants.set(tenant, budgets=[budget])
    freed = client.submit_many("writer", ["go"] * 3, tenant=acme, limits=rich)
    held = [
        fleet.submit("writer", tenant=other),
        fleet.submit("writer", tenant=acme, budgets=[budget]),
    ]
    wait_for(lambda: client.budgets.get(budget).waiting == 5)

    client.tenants.delete(acme)
    assert {run.result(PATIENCE).status for run in freed} == {"succeeded"}
    wait_for(lambda: [run.status() for run in held] == ["waiting"] * 2)
    client.budgets.set(budget, 20)
    assert {run.result(PATIENCE).status for run in held} == {"succeeded"}
    assert balance(fleet, budget) == (20, 0)


def test_asyncio_and_celery_producers_name_tenants_too(fleet, acme):
    async def main():
        client = AsyncClient.from_client(fleet.client)
        assert (await client.tenants.set(acme, weight=2.5)).weight == 2.5
        assert await client.tenants.get(acme) in await client.tenants.list()
        assert (await client.notify("paid", tenant=acme)).status == "kept"
        assert await client.tenants.delete(acme)

    asyncio.run(main())
    with Celery(broker=fleet.redis.url, set_as_current=False) as app:
        app.conf.broker_transport_options = {"global_keyprefix": f"{fleet.namespace}:celery:"}
        options = {"tenant": acme, "tags": TAGS, "priority": "high"}
        app.send_task("stepwell.submit", ["clerk", plan(call("listen"))], options, queue="stepwell")
    [run] = wait_for(lambda: [*fleet.client.runs.list(status="succeeded", tenant=acme)])
    assert labels(run) == (acme, TAGS, "high")


def test_the_command_sets_only_what_is_given_of_an_entry(fleet, acme):
    def set(*options):
        entry = as_json(fleet.folder, "tenants", "set", acme, *options)
        return [entry[name] for name in ("weight", "max_running", "max_queued", "budgets")]

    budget = new_budget(fleet, 5)
    assert set("--weight", "3", "--max-running", "4", "--budget", budget) == [3, 4, None, [budget]]
    assert set("--max-queued", "9") == [3, 4, 9, [budget]]
    assert "0 of 9" in stepwell(fleet.folder, "tenants", "list").stdout
    assert set("--max-running", "none", "--no-budgets") == [3, None, 9, []]
    assert "whole number" in refusal(fleet.folder, "tenants", "set", acme, "--max-queued", "x")
    assert as_json(fleet.folder, "tenants", "delete", acme) == {"deleted": True}
    assert "no tenant" in refusal(fleet.folder, "tenants", "show", acme)


def test_each_command_takes_a_tenant(fleet, tmp_path):
    def say(*arguments):
        return stepwell(fleet.folder, *arguments, "--tenant", tenant).stdout

    tenant = token_hex(4)
    labelled = ("--tag", "ticket=91", "--priority", "low")
    run = fleet.client.run(say("submit", "clerk", plan(call("send")), *labelled).strip())
    fleet.approvals(run)
    for shown in (say("approvals", "list"), stepwell(fleet.folder, "runs", "show", run.id).stdout):
        assert tenant in shown and "ticket=91" in shown and "low" in shown
    assert run.cancel() and tenant in say("runs", "list")

    (tmp_path / "inputs").write_text('"a"\n"b"\n')
    say("submit", "clerk", "--file", str(tmp_path / "inputs"), "--batch", tenant, "--wait")
    assert "2 of 2" in say("batches", "show", tenant) and tenant in say("batches", "list")
    assert "name the tenant" in refusal(fleet.folder, "batches", "show", tenant)
    say("run", "clerk", "Hello?", "--session", "chat")
    assert "Hello?" in say("sessions", "show", "clerk", "chat")
    say("schedules", "set", "nightly", "clerk", "go", "--every", "3600")
    assert tenant in say("schedules", "pause", "nightly") and "paused" in say("schedules", "list")
    say("schedules", "delete", "nightly")
    say("notify", "paid", "7")
    assert fleet.run("clerk", plan(call("listen")), tenant=tenant).output == '["7"]'
