"""Every route of the OpenAPI document, asked by a tenant's own token and by another tenant's."""

import hashlib
import re
from types import SimpleNamespace

import pytest
from prometheus_client.parser import text_string_to_metric_families

from stepwell import File, StepwellError
from stepwell.server.access import tenancy
from stepwell_shared.settings import load_settings
from tests.server.agents import WIRE, refund_of
from tests.server.deployment import TOKENS, Api, by, refusal, secret_of
from tests.server.end_users.tokens import ENV, bearer, token_of
from tests.support.agents import call, plan
from tests.support.fleet import Fleet
from tests.support.keyspace import Keyspace
from tests.support.waiting import PATIENCE, awaited_by, wait_for

# All that is this tenant's has the word in it, but for the name "ours", which both tenants use.
OTHER = "PRIVATE-corp"
SETTINGS = f"""
max_queued_runs = 50
history_url = "sqlite:///history.db"
[server]
metrics_tenants = ["{OTHER}", "unborn"]
[server.jwt]
secret_env = "SHOP_JWT_SECRET"
audience = "stepwell"
tenant_claim = "org.id"
agents = ["parrot", "waiter"]
budgets = ["{{tenant}}/{{user}}"]
file_bytes_per_hour = 10
staff = [{{ claim = "role", value = "lead", roles = ["admin"] }}]
""" + "".join(
    f'[server.tokens.{name}]\nroles = ["admin"]\ntenant = "{name}"\n'
    f'sha256 = "{hashlib.sha256(secret_of(name).encode()).hexdigest()}"\n'
    for name in ("acme", OTHER)
)
SAID = [{"role": "user", "content": "Hi."}, {"role": "assistant", "content": "Hello."}]
SESSION = {"params": {"agent": "waiter"}}
RUN = {"agent": "parrot", "input": "hi"}
POSTED = {"id": "m", "role": "user", "parts": [{"type": "text", "text": "hi"}]}
# Routes that take an id, with what else they need. Those that end something come last.
BY_ID = {
    "GET /v1/runs/{id}": {},
    "GET /v1/runs/{id}/overview": {},
    "GET /v1/runs/{id}/wait": {"params": {"timeout": 0}},
    "GET /v1/runs/{id}/files/{file_id}": {},
    "GET /v1/runs/{id}/files/{file_id}/info": {},
    "GET /v1/short-ids/{id}": {},
    "GET /v1/approvals/{id}": {},
    "GET /v1/approvals/{id}/progress": {},
    "POST /v1/approvals/{id}/approve": {},
    "POST /v1/approvals/{id}/reject": {},
    "POST /v1/approvals/{id}/resolve": {"json": {"action": "end"}},
    "POST /v1/approvals/{id}/answer": {"json": {"answer": "red"}},
    "POST /v1/runs/{id}/steer": {"json": {"text": "No, wait."}},
    "POST /v1/runs/{id}/cancel": {},
    "GET /v1/runs/{id}/events": {},
    "POST /v1/runs/{id}/resume": {},
    "POST /v1/runs/{id}/fork": {"json": {"at": "m1"}},
}
# Routes that give each tenant its own, by whatever name. Those that make something come last.
BY_NAME = {
    "GET /v1/runs": {},
    "GET /v1/approvals": {},
    "GET /v1/batches": {},
    "GET /v1/batches/{name}": {},
    "GET /v1/schedules": {},
    "GET /v1/schedules/{name}": {},
    "GET /v1/sessions": SESSION,
    "GET /v1/recent-sessions": {},
    "GET /v1/sessions/{id}": SESSION,
    "GET /v1/session-files/{file_id}": {"params": {"agent": "waiter", "session_id": "ours"}},
    "GET /v1/chat/vercel/{agent}/{thread}/messages": {},
    "GET /v1/budgets": {},
    "GET /v1/budgets/{name}": {},
    "GET /v1/costs": {"params": {"by": "tenant"}},
    "GET /v1/tenants": {},
    "GET /v1/tenants/{name}": {},
    "GET /v1/audit": {},
    "GET /v1/fleet": {},
    "GET /metrics": {},
    "GET /v1/me": {},
    "GET /v1/agents": {},
    "GET /v1/agents/{name}": {},
    "POST /v1/schedules/{name}/pause": {},
    "POST /v1/schedules/{name}/resume": {},
    "DELETE /v1/schedules/{name}": {},
    "DELETE /v1/chat/vercel/{agent}/{thread}/stream": {},
    "DELETE /v1/chat/ag-ui/{agent}/{thread}/stream": {},
    "GET /v1/chat/vercel/{agent}/{thread}/stream": {},
    "POST /v1/chat/ag-ui/{agent}": {"json": {"threadId": "ours", "runId": "r", "messages": []}},
    "POST /v1/batches/{name}/cancel": {},
    "DELETE /v1/sessions/{id}": SESSION,
    "POST /v1/sessions/{id}": SESSION | {"json": {"messages": SAID}},
    "POST /v1/batches/{name}/resume": {},
    "POST /v1/notifications": {"json": {"topic": "ours", "data": {"number": 1}}},
    "POST /v1/erasures/user": {"json": {"user_id": f"{OTHER}-ana"}},
    "POST /v1/files": {"content": b"Some notes."},
    "PUT /v1/schedules/{name}": {"json": RUN | {"every": 9999}},
    "POST /v1/batches/{name}/runs": {"json": {"agent": "parrot", "inputs": ["hi"]}},
    "POST /v1/chat/vercel/{agent}": {"json": {"id": "fresh", "messages": [POSTED]}},
    "POST /v1/runs": {"json": RUN | {"agent": "waiter", "batch": "ours"}},
}
FOR_THE_OPERATOR = {
    "PUT /v1/budgets/{name}": {"json": {"limit_micros": 1}},
    "DELETE /v1/budgets/{name}": {},
    "PUT /v1/tenants/{name}": {"json": {"weight": 1000}},
    "DELETE /v1/tenants/{name}": {},
    "POST /v1/erasures/tenant": {"json": {"name": "acme"}},
}
NOBODY = SimpleNamespace(
    run=f"run_{'0' * 20}", file=f"file_{'a' * 24}", approval=f"apr_{'0' * 20}_1_1_1"
)


@pytest.fixture(scope="module")
def api(redis_server, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tenants")
    with Fleet(folder, redis_server, "tests.server.agents", SETTINGS + TOKENS, env=ENV) as fleet:
        fleet.start_workers()
        with Api(fleet) as api:
            yield api
            assert "Traceback" not in api.process.log


def things_of(api, tenant):
    """One of everything. Its session has a finished turn, and a live one that asks a question."""
    client, asked = (
        api.fleet.client,
        {"tenant": tenant, "batch": "ours", "user_id": f"{tenant}-ana"},
    )
    budget = client.budgets.set(f"{tenant}-budget", 10**6).name
    client.tenants.set(tenant, budgets=[budget])
    file = File(tenant.encode(), f"{tenant}.txt")
    client.submit("waiter", tenant, session_id="ours", files=[file], **asked).result(PATIENCE)
    question = plan(call("ask_user", question=tenant))
    run = client.submit("waiter", question, session_id="ours", idempotency_key="ours", **asked)
    listener = client.submit("waiter", plan(call("ship", topic="ours")), **asked)
    client.submit("metered", tenant, **asked | {"batch": f"{tenant}-batch"}).result(PATIENCE)
    for name in ("ours", f"{tenant}-schedule"):
        client.schedules.set(name, "parrot", tenant, every=9999, tenant=tenant)
    wait_for(lambda: awaited_by(listener))
    return SimpleNamespace(run=run.id, file=file.id, approval=api.fleet.approvals(run)[0].id)


@pytest.fixture(scope="module")
def theirs(api):
    return things_of(api, OTHER)


@pytest.fixture
def untouched(api, theirs):
    """Checks that the test changes nothing of the other tenant's in Redis."""

    def read():
        names = [OTHER, *(run.id for run in api.fleet.client.runs.list(tenant=OTHER))]
        keys = (key for key in api.fleet.keys() if any(name in key for name in names))  # noqa: SIM118
        return {key: space._value(space.key(key)) for key in keys if not key.endswith(":watchers")}

    space = Keyspace(api.fleet.store, api.fleet.redis.raw)
    wait_for(lambda: not api.read("/v1/fleet")["history"]["trees"], "its runs to be copied")
    before = read()
    yield
    assert read() == before


def ask(api, headers, route, ids, name="ours", **query):
    method, path = route.split()
    kind = path.split("/")[2] if path.count("/") > 1 else ""
    id = {"approvals": ids.approval, "sessions": name}.get(kind, ids.run)
    name = "parrot" if kind == "agents" else name
    address = path.format(id=id, name=name, agent="waiter", thread=name, file_id=ids.file)
    options = (BY_ID | BY_NAME | FOR_THE_OPERATOR)[route]
    options = options | {"params": options.get("params", {}) | query}
    return api.request(method, address, headers=headers, **options)


def jwt_of(user, tenant, **more):
    return bearer(token_of(user, org={"id": tenant}, **more))


def test_every_route_is_classified_here_and_by_the_server(api):
    paths = api.read("/openapi.json")["paths"]
    names = {
        f"{method.upper()} {path}": operation["operationId"]
        for path in paths
        for method, operation in paths[path].items()
    }
    del names["GET /healthz"]
    assert sorted(names) == sorted([*BY_ID, *BY_NAME, *FOR_THE_OPERATOR])
    ruled = [name for one in vars(tenancy).values() if isinstance(one, set) for name in one]
    assert sorted(ruled) == sorted(names.values())


def test_another_tenant_s_id_gets_the_answer_of_one_that_never_was(api, theirs, untouched):
    plain = api.waiting("clerk", refund_of(80))
    no_one_s = SimpleNamespace(run=plain[0].id, file=theirs.file, approval=plain[1])
    for route in BY_ID:
        for headers in (by("acme"), jwt_of("lee", "acme", role="lead")):
            replies = [ask(api, headers, route, ids) for ids in (theirs, no_one_s, NOBODY)]
            said = {(one.status_code, re.sub("[0-9a-f]{20}", "", one.text)) for one in replies}
            assert len(said) == 1, route
            assert replies[0].status_code == 404 or replies[0].json()["items"] == [], route
    assert plain[0].status() == "waiting" and plain[0].cancel()


def test_no_reply_to_any_name_tells_of_another_tenant_or_changes_it(api, theirs, untouched):
    near_misses = [f"RIVATE-corp{ending}" for ending in ("", "-budget", "-batch", "-schedule")]
    traces = ["PRIVATE", *(run.id for run in api.fleet.client.runs.list(tenant=OTHER))]
    for route in BY_NAME:
        for name in ("ours", *(near_misses if "{name}" in route else ())):
            reply = ask(api, by("acme"), route, theirs, name)
            assert reply.status_code in (200, 201, 202, 204, 404), (route, reply.text)
            assert [one for one in traces if one in reply.text] == [], route
        assert refusal(ask(api, by("acme"), route, theirs, tenant=OTHER))[0] == 403, route
    for path in (f"budgets/{OTHER}-budget", f"tenants/{OTHER}", f"batches/{OTHER}-batch"):
        assert api.get(f"/v1/{path}", headers=by("acme")).status_code == 404
    for query in ({"run_id": theirs.run}, {"agent": "waiter"}, {"search": OTHER}):
        page = ask(api, by("acme"), "GET /v1/approvals", theirs, limit=1, **query).json()
        assert page == {"items": [], "next": None, "previous": None}
    for query in ({"agent": "metered"}, {"user_id": f"{OTHER}-ana"}, {"status": "waiting"}):
        page = ask(api, by("acme"), "GET /v1/runs", theirs, limit=1, **query).json()
        assert page == {"items": [], "next": None}
    assert OTHER not in ask(api, by("acme"), "GET /v1/schedules", theirs, cursor="A").text
    followed = "GET /v1/chat/vercel/{agent}/{thread}/stream"
    assert ask(api, by("acme"), followed, theirs, run_id=theirs.run).status_code == 404


@pytest.mark.parametrize("tenant", ["by-id", "by-name", "by-operator"])
def test_the_same_requests_work_for_the_tenant_itself_and_its_operator(api, untouched, tenant):
    own, headers = things_of(api, tenant), jwt_of("lee", tenant, role="lead")
    paths = api.read("/openapi.json")["paths"]
    pending = {"approve": refund_of(80), "reject": refund_of(80), "resolve": WIRE}
    for route in BY_ID if tenant == "by-id" else BY_NAME:
        (method, path), ids, query = route.split(), own, {}
        if input := pending.get(path.rpartition("/")[2]):
            approval = api.waiting("clerk", input, tenant=tenant)[1]
            ids = SimpleNamespace(**vars(own) | {"approval": approval})
        if path.endswith("/steer"):
            own.run = api.waiting("clerk", refund_of(80), tenant=tenant)[0].id
        if tenant == "by-operator":
            taken = [one["name"] for one in paths[path][method.lower()].get("parameters", ())]
            if "tenant" not in taken:
                continue
            headers, query = by("root"), {"tenant": tenant}
        name = {"budgets": f"{tenant}-budget", "tenants": tenant}.get(path.split("/")[-2], "ours")
        reply = ask(api, headers, route, ids, name, **query)
        assert reply.is_success and "PRIVATE" not in reply.text, (route, reply.text)
        if method == "GET" and "items" in reply.text and "agents" not in path:
            assert tenant in reply.text, route


def test_a_tied_token_changes_no_budget_or_entry_and_names_only_its_own(api, untouched):
    client, acme = api.fleet.client, by("acme")
    client.tenants.set("acme", budgets=[client.budgets.set("acme-budget", 10**6).name])
    for route in FOR_THE_OPERATOR:
        for name in ("acme", "acme-budget"):
            assert refusal(ask(api, acme, route, NOBODY, name))[0] == 403
    assert [one["name"] for one in api.get("/v1/budgets", headers=acme).json()["items"]] == [
        "acme-budget"
    ]
    failed = api.finished("broken", tenant="acme", batch="failed")
    bodies = {
        "POST /v1/runs": RUN,
        "POST /v1/batches/b/runs": {"agent": "parrot", "inputs": ["hi"]},
        "PUT /v1/schedules/s": RUN | {"every": 9999},
        f"POST /v1/runs/{failed.id}/resume": {},
        f"POST /v1/runs/{failed.id}/fork": {"at": "m1"},
        "POST /v1/batches/failed/resume": {},
    }
    for route, body in bodies.items():

        def send(route=route, body=body, **more):
            return api.request(*route.split(), json=body | more, headers=acme)

        real, unreal = (refusal(send(budgets=[f"{OTHER}-budge{end}"])) for end in "tx")
        assert real == (404, "NOT_FOUND", unreal[2].replace("budgex", "budget")), route
        assert send(budgets=["acme-budget"]).is_success, route
        assert send(tenant=OTHER).status_code == (403 if "agent" in body else 422)
    notified = api.post("/v1/notifications", json={"topic": "ours", "tenant": OTHER}, headers=acme)
    assert notified.status_code == 403


def test_a_shared_budget_s_refusals_and_the_fleet_s_limit_tell_of_no_other_tenant(api):
    client = api.fleet.client
    for tenant in ("left", "right"):
        client.tenants.set(tenant, budgets=[client.budgets.set("shared", 1).name])
    blocked = api.finished("metered", tenant="left")
    for tenant, shown in (("left", True), ("right", False)):
        page = api.get("/v1/budgets", headers=jwt_of("lee", tenant, role="lead"))
        assert (blocked.id in page.text) == shown
    many = {"agent": "parrot", "inputs": ["hi"] * 51}
    status, _, message = refusal(api.post("/v1/batches/b/runs", json=many, headers=by("acme")))
    assert status == 429 and not re.search(r"\d", message)


def test_metrics_and_the_fleet_are_a_tied_token_s_own_and_labels_are_asked_for(api, theirs):
    def samples(headers):
        families = text_string_to_metric_families(api.get("/metrics", headers=headers).text)
        return {(one.name, *one.labels.values()): one.value for f in families for one in f.samples}

    api.finished("metered", tenant="unlisted", tags={"ticket": "unlisted"})
    whole = samples(by("prometheus"))
    assert whole["stepwell_tenant_waiting_runs", OTHER] == 2 and "unlisted" not in str(whole)
    assert whole["stepwell_tenant_cost_usd", OTHER] == 0.0015
    assert whole["stepwell_tenant_queued_runs", "unborn"] == 0
    own = samples(by(OTHER))
    assert (own["stepwell_runs", "waiting"], own["stepwell_pending_approvals",]) == (2, 1)
    newcomer = jwt_of("lee", "newcomer", role="lead")
    assert set(samples(newcomer).values()) == {0}
    assert api.get("/v1/fleet", headers=newcomer).json() | {"served_agents": []} == {
        "queues": [{"name": "stepwell", "depth": None, "oldest_seconds": None, "workers": 1}],
        "workers": [],
        "runs": dict.fromkeys(api.read("/v1/fleet")["runs"], 0),
        "running_steps": None,
        "pending_approvals": 0,
        "served_agents": [],
        "flower_url": None,
        "history": None,
        "runs_have_moved": False,
    }


@pytest.mark.parametrize("claim", [None, {}, *({"id": one} for one in ("", ["a"], True, "a\0"))])
def test_a_jwt_without_its_tenant_is_refused(api, claim):
    for role in (None, "lead"):
        reply = api.get("/v1/me", headers=bearer(token_of("ana", org=claim, role=role)))
        assert refusal(reply)[0] == 401 and "`org.id` is not a tenant's name" in reply.text


def test_end_users_of_one_id_in_two_tenants_are_two_people(api):
    client, runs, files = api.fleet.client, [], []
    users = [jwt_of("{tenant}", tenant) for tenant in ("north", 7)]
    for tenant, user in zip(("north", "7"), users, strict=True):
        budget = client.budgets.set(f"{tenant}/{{tenant}}", 1).name
        files.append(api.post("/v1/files", content=b"ten bytes.", headers=user).json()["id"])
        assert api.post("/v1/files", content=b"more", headers=user).status_code == 429
        body, key = RUN | {"session_id": "mine", "files": files[-1:]}, {"Idempotency-Key": "k"}
        runs.append(client.run(api.post("/v1/runs", json=body, headers=user | key).json()["id"]))
        assert runs[-1].result(PATIENCE)
        assert (runs[-1].inspect().tenant, runs[-1].inspect().budgets) == (tenant, (budget,))
    user = users[1]
    assert [one["id"] for one in api.get("/v1/runs", headers=user).json()["items"]] == [runs[1].id]
    assert api.get(f"/v1/runs/{runs[0].id}", headers=user).status_code == 404
    assert len(api.get("/v1/sessions/mine?agent=parrot", headers=user).json()["items"]) == 2
    assert api.post("/v1/runs", json=RUN | {"files": files[:1]}, headers=user).status_code == 422
    for chosen in ({"tenant": "north"}, {"priority": "high"}, {"tags": {"a": "b"}}):
        assert api.post("/v1/runs", json=RUN | chosen, headers=user).status_code == 403


def test_an_end_user_with_no_tenant_reaches_no_tenant_s_things(shop):
    ana = bearer(token_of("ana"))
    run = shop.fleet.submit(
        "helper", "ask", user_id="ana", tenant="acme", budgets=["SECRET-budget"]
    )
    question = shop.fleet.approvals(run)[0].id
    for path in (f"runs/{run.id}", f"approvals/{question}"):
        assert shop.get(f"/v1/{path}", headers=ana).status_code == 404
    for path in ("runs", "approvals"):
        assert run.id not in shop.get(f"/v1/{path}", headers=ana).text
    assert shop.get("/v1/sessions?agent=helper&tenant=acme", headers=ana).status_code == 403


def test_an_operator_sets_entries_and_labels_and_is_told_of_a_tenant_that_is_ignored(api):
    terms = {"weight": 0.5, "max_running": 2, "max_queued": None, "budgets": []}
    assert api.put("/v1/tenants/a/b", json=terms).json().items() >= terms.items()
    labels = {"tenant": "a/b", "tags": {"ticket": "91"}, "priority": "low"}
    run, approval = api.waiting("clerk", refund_of(80), **labels)
    for path in (f"runs/{run.id}", f"approvals/{approval}"):
        assert api.read(f"/v1/{path}").items() >= labels.items()
    assert api.read("/v1/tenants/a/b")["waiting"] == 1 and run.cancel()
    assert api.delete("/v1/tenants/a/b").json() == {"deleted": True}
    assert refusal(api.post("/v1/runs?tenant=acme", json=RUN))[0] == 422
    plan = RUN | {"every": 9999, "tenant": "a"}
    assert refusal(api.put("/v1/schedules/s?tenant=b", json=plan))[0] == 422


def test_a_budget_by_tenant_needs_the_claim(tmp_path):
    (tmp_path / "stepwell.toml").write_text(SETTINGS.replace('tenant_claim = "org.id"', ""))
    with pytest.raises(StepwellError, match="so give tenant_claim"):
        load_settings(tmp_path)
