"""Tenants' entries and totals, on stores that no worker serves."""

import pytest

from stepwell import StepwellError, Tenant
from stepwell.client.resources.tenants import Tenants
from stepwell_broker.admission.money.budgets import set_budget
from stepwell_broker.admission.money.delete_budget import delete_budget
from stepwell_broker.commit.commits import commit, try_commit
from stepwell_broker.commit.writes import AddTenantCost
from stepwell_broker.dispatcher.retention.purge_runs import purge_runs
from stepwell_broker.dispatcher.steps.wake_waiters import wake_waiters
from stepwell_broker.redis.formats import FORMAT
from stepwell_broker.runs.records import read_snapshot
from stepwell_broker.submit import submissions
from stepwell_shared.machine.facts import Halt
from stepwell_shared.machine.state import RunSpec, Session
from tests.support.keyspace import FAR, GONE, Now, Scores

CANCEL = Halt("CANCELLED", "the run was cancelled.")


@pytest.fixture
def tenants(space):
    return Tenants(space.store)


def submit(space, count=1, tenant="acme", keys=(), **fields):
    spec = RunSpec("", "clerk", tenant=tenant, **fields)
    return submissions.submit(space.store, spec, ['"go"'] * count, {}, keys)


def purge(space, run_id):
    commit(space.store, run_id, CANCEL)
    space.seed({f"run:{run_id}": {"retired": 1}, "retained": Scores({run_id: 1})})
    purge_runs(space.store)


def left_of_tenants(space):
    return {name for name in space.read() if "tenant" in name}


def test_an_entry_is_plain_decimals_and_asks_for_a_look_at_its_waiters(space, tenants):
    set_budget(space.store, "b", 5, None)
    entry = {"v": str(FORMAT), "weight": "0.001", "max_running": "2", "max_queued": "3"}
    listed = {"tenants": {"a:b": 0}, "budget:b:tenants": {"a:b": 0}}
    looked_at = {"waitlists": {space.key("tenant:a%3Ab"): Now()}}
    with space.changing(
        {"tenant:a%3Ab": entry | {"budgets": space.key("budget:b")}} | listed | looked_at
    ):
        tenant = tenants.set("a:b", 1e-3, 2, 3, ["b"])
    assert tenant == Tenant(
        name="a:b", weight=1e-3, max_running=2, max_queued=3, budgets=("b",), has_entry=True
    )
    assert tenants.set("a:b") == Tenant(name="a:b", has_entry=True)
    assert space.read()["tenant:a%3Ab"] == {"v": str(FORMAT), "weight": "1"}

    wake_waiters(space.store)
    with space.changing({"tenant:a%3Ab": GONE, "tenants": GONE} | looked_at):
        assert [tenants.delete("a:b"), tenants.delete("a:b")] == [True, False]
    wake_waiters(space.store)
    assert "waitlists" not in space.read()


@pytest.mark.parametrize(
    "terms",
    [
        *({"weight": one} for one in (0, 1e-20, -1, 1001, True, "2", float("nan"), None)),
        *(
            {field: one}
            for field in ("max_running", "max_queued")
            for one in (0, 1.5, True, 10**20)
        ),
        *({"budgets": one} for one in ("b", [""], [*map(str, range(17))])),
        *({"name": one} for one in ("", None, "a\0b", "x" * 513)),
    ],
    ids=lambda terms: str(terms)[:30],
)
def test_a_bad_entry_is_refused_by_the_name_of_its_fault(space, tenants, terms):
    place = next(iter(terms)).replace("name", "tenant")
    with space.changing(), pytest.raises(StepwellError, match=f"INVALID_INPUT: {place}: "):
        tenants.set(**{"name": "acme"} | terms)


def test_an_entry_and_its_budgets_need_each_other(space, tenants):
    with space.changing(), pytest.raises(StepwellError, match="NOT_FOUND: budget 'b' was never"):
        tenants.set("acme", budgets=["b"])
    set_budget(space.store, "b", 5, None)
    tenants.set("acme", budgets=["b"])
    with pytest.raises(StepwellError, match="CONFLICT: budget 'b' is named by tenant 'acme'"):
        delete_budget(space.store, "b")
    tenants.delete("acme")
    assert delete_budget(space.store, "b") and left_of_tenants(space) == set()


def test_an_entry_of_a_newer_format_is_left_alone(space, tenants):
    space.seed({"tenant:acme": {"v": FORMAT + 1}})
    for act in (tenants.set, tenants.get, tenants.delete, lambda _: submit(space)):
        with space.changing(), pytest.raises(StepwellError, match="UNSUPPORTED_FORMAT: tenant"):
            act("acme")


def test_totals_follow_the_runs_and_go_with_the_last(space, tenants):
    first, second = submit(space, 2, keys=["1", "2"], batch="may")
    [turn] = submit(space, session=Session("clerk", "s", tenant="acme"))
    [later] = submit(space, start_at=FAR)
    for run_id, cost in ((first, "5"), (second, "7")):
        snapshot = read_snapshot(space.store, run_id)[0]
        try_commit(
            space.store, snapshot, [], writes=[AddTenantCost(space.key("tenant:acme"), cost)]
        )
    space.seed({"tenant:acme:queued-since": Scores({second: space.now() - 60_000})})
    [tenant] = tenants.list()
    assert (tenant.queued, tenant.waiting, tenant.cost_micros, tenant.has_entry) == (
        3,
        1,
        12,
        False,
    )
    assert tenant.oldest_wait >= 60

    purge(space, second)
    tenant = tenants.get("acme")
    assert (tenant.queued, tenant.cost_micros) == (2, 5) and tenant.oldest_wait < 60
    for run_id in (first, turn, later):
        purge(space, run_id)
    assert left_of_tenants(space) == set()
    with pytest.raises(StepwellError, match="NOT_FOUND: there is no tenant 'acme'"):
        tenants.get("acme")


def test_a_tenant_is_listed_while_it_has_an_entry_or_a_run(space, tenants):
    [a], [b] = submit(space, tenant="a"), submit(space, tenant="b")
    for name in "abc":
        tenants.set(name)
    purge(space, a)
    tenants.delete("b")
    page = tenants.list().page(limit=2)
    assert [(one.name, one.has_entry) for one in page.items] == [("a", True), ("b", False)]
    assert [one.name for one in tenants.list().page(page.next).items] == ["c"]
    purge(space, b)
    assert [one.name for one in tenants.list()] == ["a", "c"]


def test_max_queued_refuses_a_whole_submit_and_only_its_own_tenant_s(space, tenants):
    tenants.set("acme", max_queued=2)
    [first] = submit(space, keys=["k"])
    with space.changing(), pytest.raises(StepwellError, match="1 runs queued, and its max_queued"):
        submit(space, 2)
    submit(space)
    assert submit(space, keys=["k"]) == [first]
    submit(space, 3, tenant="other")
    commit(space.store, first, CANCEL)
    submit(space)


def test_a_run_with_no_tenant_writes_nothing_of_tenants(space):
    [run_id] = submit(space, tenant=None, batch="may")
    assert left_of_tenants(space) == set() and "tenant" not in str(space.read()[f"run:{run_id}"])
