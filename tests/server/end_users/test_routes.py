"""Every route of the OpenAPI document, asked by a run's own user and by a second one."""

import re
from types import SimpleNamespace

import pytest

from stepwell.server.middleware import MOST_FOR_AN_END_USER
from tests.server.deployment import refusal
from tests.server.end_users.tokens import BUDGET, User, bearer
from tests.support.fleet import REPOSITORY
from tests.support.sample_files import photo
from tests.support.waiting import wait_for

RED = {"id": "m", "role": "user", "parts": [{"type": "text", "text": "red"}]}
SESSION = {"params": {"agent": "helper"}}
# Routes that name something of a user's, with what else they need.
BY_ID = {
    "GET /v1/runs/{id}": {},
    "GET /v1/runs/{id}/wait": {"params": {"timeout": 0}},
    "GET /v1/runs/{id}/events": {},
    "GET /v1/runs/{id}/files/{file_id}": {},
    "GET /v1/runs/{id}/files/{file_id}/info": {},
    "GET /v1/session-files/{file_id}": {"params": {"agent": "helper", "session_id": "mine"}},
    "POST /v1/runs/{id}/steer": {"json": {"text": "No, wait."}},
    "POST /v1/runs/{id}/cancel": {},
    "GET /v1/approvals/{id}": {},
    "POST /v1/approvals/{id}/answer": {"json": {"answer": "red"}},
    "POST /v1/approvals/{id}/reject": {},
}
# Routes that give each user their own, by whatever name.
BY_USER = {
    "POST /v1/runs": {"json": {"agent": "helper", "input": "hi", "session_id": "mine"}},
    "POST /v1/files": {"content": b"Some notes."},
    "GET /v1/runs": {},
    "GET /v1/approvals": {},
    "GET /v1/sessions": SESSION,
    "GET /v1/sessions/{id}": SESSION,
    "DELETE /v1/sessions/{id}": SESSION,
    "GET /v1/me": {},
    "POST /v1/chat/ag-ui/{agent}": {"json": {"threadId": "mine", "runId": "r", "messages": []}},
    "POST /v1/chat/vercel/{agent}": {"json": {"id": "mine", "messages": [RED]}},
    "GET /v1/chat/vercel/{agent}/{thread}/messages": {},
    "GET /v1/chat/vercel/{agent}/{thread}/stream": {},
    "DELETE /v1/chat/vercel/{agent}/{thread}/stream": {},
    "DELETE /v1/chat/ag-ui/{agent}/{thread}/stream": {},
}
HIDDEN = {
    "GET /v1/short-ids/{id}",
    "POST /v1/runs/{id}/resume",
    "POST /v1/runs/{id}/fork",
    "GET /v1/runs/{id}/overview",
    "GET /v1/approvals/{id}/progress",
    "POST /v1/approvals/{id}/approve",
    "POST /v1/approvals/{id}/resolve",
    "POST /v1/notifications",
    "GET /v1/schedules",
    "GET /v1/schedules/{name}",
    "PUT /v1/schedules/{name}",
    "POST /v1/schedules/{name}/pause",
    "POST /v1/schedules/{name}/resume",
    "DELETE /v1/schedules/{name}",
    "GET /v1/batches",
    "GET /v1/batches/{name}",
    "POST /v1/batches/{name}/runs",
    "POST /v1/batches/{name}/cancel",
    "POST /v1/batches/{name}/resume",
    "POST /v1/sessions/{id}",
    "GET /v1/recent-sessions",
    "GET /v1/budgets",
    "GET /v1/budgets/{name}",
    "PUT /v1/budgets/{name}",
    "DELETE /v1/budgets/{name}",
    "GET /v1/costs",
    "GET /v1/audit",
    "POST /v1/erasures/user",
    "POST /v1/erasures/tenant",
    "GET /v1/tenants",
    "GET /v1/tenants/{name}",
    "PUT /v1/tenants/{name}",
    "DELETE /v1/tenants/{name}",
    "GET /v1/agents",
    "GET /v1/agents/{name}",
    "GET /v1/fleet",
    "GET /metrics",
}


@pytest.fixture
def ana(shop):
    """A user whose session has a finished turn, and a live one that waits for her answer."""
    user = User(shop)
    file = user.upload(photo())
    user.finished("helper", "PRIVATE words", session_id="mine", files=[file])
    run = user.submit("helper", "ask PRIVATE", session_id="mine")
    return SimpleNamespace(user=user, run=run, file=file, question=shop.fleet.approvals(run)[0].id)


def ask(user, route, ana, **other_ids):
    method, path = route.split()
    ids = {"approvals": ana.question, "sessions": "mine"} | other_ids
    id = ids.get(path.split("/")[2] if path.count("/") > 1 else "", ana.run.id)
    name = "helper" if "agents" in path else BUDGET
    file_id = ids.get("file", ana.file)
    address = path.format(id=id, name=name, agent="helper", thread="mine", file_id=file_id)
    return user.ask(method, address, **(BY_ID | BY_USER).get(route, {}))


def is_untouched(ana, shop):
    history = list(shop.fleet.client.sessions.messages("helper", "mine", ana.user.id))
    report = ana.run.inspect()
    counts = (len(report.messages), report.unread_steering, len(history))
    return (report.pending_approvals, counts) == ([ana.question], (2, 0, 2))


def test_every_route_of_the_document_is_classified_above(shop):
    paths = shop.read("/openapi.json")["paths"]
    routes = [f"{method.upper()} {path}" for path in paths for method in paths[path]]
    assert sorted(routes) == sorted([*BY_ID, *BY_USER, *HIDDEN, "GET /healthz"])


def test_the_docs_list_the_routes_that_end_users_reach():
    page = (REPOSITORY / "docs/reference/end-users.md").read_text()
    assert set(re.findall(r"`([A-Z]+ /v1/\S+)`", page)) == {*BY_ID, *BY_USER}


def test_a_hidden_route_does_not_exist_even_for_the_run_s_own_user(shop, ana):
    for route in HIDDEN:
        assert refusal(ask(ana.user, route, ana))[:2] == (404, "NOT_FOUND"), route
    assert is_untouched(ana, shop)


def test_another_user_s_id_gets_the_same_answer_as_one_that_never_was(shop, ana):
    ben, nobody = User(shop), "0" * 20
    unknown = {
        "runs": f"run_{nobody}",
        "approvals": f"apr_{nobody}_1_1_1",
        "file": f"file_{'a' * 24}",
    }
    for route in BY_ID:
        found = refusal(ask(ben, route, ana))
        assert found[0] == 404 and found == refusal(ask(ben, route, ana, **unknown)), route
    assert is_untouched(ana, shop)


@pytest.mark.parametrize("route", BY_ID)
def test_the_same_request_works_for_the_run_s_own_user(ana, route):
    if route.endswith("/events"):
        ana.run.cancel()
    reply = ask(ana.user, route, ana)
    assert reply.is_success, reply.text


def test_a_second_user_who_uses_the_same_names_meets_nothing_of_the_first_s(shop, ana):
    for route in BY_USER:
        reply = ask(User(shop), route, ana)
        assert reply.is_success, (route, reply.text)
        traces = ("PRIVATE", ana.user.id, ana.run.id, ana.question, "Which colour")
        assert [one for one in traces if one in reply.text] == [], route
    assert is_untouched(ana, shop)


def test_a_user_finds_their_own_in_each_list(ana):
    user = ana.user
    assert [run["id"] for run in user.read("/v1/runs", status="waiting")["items"]] == [ana.run.id]
    assert [one["id"] for one in user.read("/v1/approvals")["items"]] == [ana.question]
    assert [one["id"] for one in user.read("/v1/sessions", agent="helper")["items"]] == ["mine"]
    history = user.read("/v1/sessions/mine", agent="helper")
    assert [one["content"] for one in history["items"]] == ["PRIVATE words", "Done."]
    assert (history["owner"], history["live_turns"]) == (user.id, [ana.run.id])


def test_no_parameter_names_another_user(shop, ana):
    ben, paths = User(shop), shop.read("/openapi.json")["paths"]
    tried = 0
    for route, options in (BY_ID | BY_USER).items():
        method, path = route.split()
        if "user_id" in [one["name"] for one in paths[path][method.lower()].get("parameters", [])]:
            params = options.get("params", {}) | {"user_id": ana.user.id}
            address = path.format(id="mine", agent="helper", thread="mine", file_id=ana.file)
            reply = ben.ask(method, address, **options | {"params": params})
            assert refusal(reply)[0] == 403, route
            tried += 1
    assert tried >= 5
    assert ben.read("/v1/approvals", run_id=ana.run.id)["items"] == []
    assert refusal(ana.user.ask("GET", "/v1/approvals", params={"search": "SECRET"}))[0] == 403


@pytest.mark.parametrize(
    "option",
    [
        {"user_id": "somebody"},
        {"budgets": ["another"]},
        {"limits": {"max_tool_calls": 99}},
        {"permissions": []},
        {"headers": {"X-Role": "admin"}},
        {"batch": "nightly"},
        {"start_at": "2099-01-01T00:00:00Z"},
    ],
    ids=lambda option: next(iter(option)),
)
def test_an_end_user_chooses_no_option_that_the_settings_do(shop, option):
    user = User(shop)
    reply = user.ask("POST", "/v1/runs", json={"agent": "helper", "input": "hi", **option})
    status, _, message = refusal(reply)
    assert status == 403 and message.startswith(next(iter(option)))
    assert user.read("/v1/runs")["items"] == []


def test_the_settings_give_a_run_its_user_budgets_and_limits(shop):
    user = User(shop)
    report = user.finished("helper", "track " * 7).inspect()
    assert (report.user_id, report.budgets) == (user.id, (BUDGET,))
    assert "limit of 6" in report.outcome.error.message


def test_an_agent_that_is_not_listed_does_not_exist_nor_do_its_runs(shop):
    user = User(shop)
    unlisted, misspelt, unpublished = (
        refusal(user.ask("POST", "/v1/runs", json={"agent": name, "input": "hi"}))
        for name in ("backoffice", "backofice", "unpublished")
    )
    assert unlisted == misspelt == unpublished and unlisted[0] == 404
    assert refusal(user.ask("GET", "/v1/sessions", params={"agent": "backoffice"})) == unlisted
    for route in (one for one in BY_USER if "{agent}" in one):
        method, path = route.format(agent="backoffice", thread="t").split()
        assert refusal(user.ask(method, path, **BY_USER[route])) == unlisted, route
    about_them, question = shop.waiting("backoffice", "ask", user_id=user.id, budgets=[BUDGET])
    assert refusal(user.ask("GET", f"/v1/runs/{about_them.id}")) == unlisted
    assert refusal(user.ask("GET", f"/v1/approvals/{question}")) == unlisted
    assert user.read("/v1/runs")["items"] == user.read("/v1/approvals")["items"] == []


def test_no_cursor_tells_of_a_hidden_run_or_approval(shop):
    user = User(shop)
    for _ in range(2):
        shop.waiting("backoffice", "refund", user_id=user.id, budgets=[BUDGET])
    for path in ("/v1/runs", "/v1/approvals"):
        assert refusal(user.ask("GET", path, params={"agent": "backoffice", "limit": 1}))[0] == 404
    assert refusal(user.ask("GET", "/v1/runs", params={"batch": "suspects"}))[0] == 403
    nothing = {"items": [], "next": None, "previous": None}
    assert user.read("/v1/approvals", kind="approval", limit=1) == nothing


def test_a_question_has_no_digest_by_which_to_guess_its_tool_s_arguments(shop):
    user = User(shop)
    asked = shop.fleet.approvals(user.submit("helper", "locate"))[0]
    path = f"/v1/approvals/{asked.id}"
    assert asked.fingerprint not in str([user.read(path), user.read("/v1/approvals")])
    for verb, body in (("answer", {"answer": {"city": "Oslo"}}), ("reject", {})):
        for seen in (asked.fingerprint, "a guess"):
            assert refusal(user.ask("POST", f"{path}/{verb}", json=body | {"seen": seen}))[0] == 403


def test_an_idempotency_key_is_neither_another_user_s_nor_the_backend_s(shop):
    ana, ben = User(shop), User(shop)
    request = {"json": {"agent": "echo", "input": "hi"}, "headers": {"Idempotency-Key": "order-7"}}
    first, again, other = (one.ask("POST", "/v1/runs", **request).json() for one in (ana, ana, ben))
    ours = shop.fleet.client.submit("echo", "Bill her.", user_id=ana.id, idempotency_key="order-7")
    assert first == again and len({first["id"], other["id"], ours.id}) == 3


def test_an_operator_s_fork_of_a_user_s_run_is_not_theirs(shop):
    user = User(shop)
    run = user.finished("helper")
    fork = run.fork("m1")
    assert refusal(user.ask("GET", f"/v1/runs/{fork.id}"))[0] == 404
    assert [one["id"] for one in user.read("/v1/runs")["items"]] == [run.id]


def test_a_user_cannot_read_or_decide_the_approval_of_their_own_call(shop):
    user = User(shop)
    run = user.submit("helper", "refund")
    approval = f"/v1/approvals/{shop.fleet.approvals(run)[0].id}"
    for method, path in (("GET", ""), ("POST", "/approve"), ("POST", "/reject")):
        assert refusal(user.ask(method, approval + path))[0] == 404
    assert user.read("/v1/approvals", kind="approval")["items"] == []
    assert user.read(f"/v1/runs/{run.id}")["waiting_for"] == [{"kind": "approval", "id": None}]


def test_a_user_answers_a_delegate_s_question_but_cannot_read_its_run(shop):
    user = User(shop)
    run = user.submit("helper", "delegate")
    asked = shop.fleet.approvals(run)[0]
    assert refusal(user.ask("GET", f"/v1/runs/{asked.run_id}"))[0] == 404
    assert user.ask("POST", f"/v1/approvals/{asked.id}/answer", json={"answer": "red"}).is_success
    assert shop.outcome(run)["status"] == "succeeded"
    assert run.inspect().children[0].decisions[0].actor == f"end-user:{user.id}"


def test_another_user_s_file_cannot_be_attached_or_named_in_an_input(shop, ana):
    ben = User(shop)
    for options in ({"files": [ana.file]}, {"input": f"Read {ana.file}."}):
        run = ben.finished("helper", session_id="mine", **options)
        assert not any(message.files for message in run.inspect().messages)
        assert refusal(ben.ask("GET", f"/v1/runs/{run.id}/files/{ana.file}"))[0] == 404


def test_one_user_s_uploads_cannot_fill_the_store(shop):
    user = User(shop)
    sizes = (4_000_000, 4_000_000, 1_000_000)
    replies = [user.ask("POST", "/v1/files", content=b"words " * (size // 6)) for size in sizes]
    assert [one.status_code for one in replies] == [201, 429, 201]
    store = shop.fleet.store
    assert 0 < shop.fleet.redis.raw.ttl(store.keys.file_allowance(f"end-user:{user.id}")) <= 3600
    assert User(shop).upload(photo())


def test_an_end_user_s_large_request_leaves_no_mark_on_a_shared_connection(shop):
    assert User(shop).ask("POST", "/v1/files", content=b"words " * 200_000).is_success
    assert shop.finished("echo", session_id="shared").inspect().session_id == "shared"


def test_if_busy_acts_on_the_user_s_own_turn_and_under_their_own_name(shop, ana):
    for if_busy in ("steer", "interrupt", "reject"):
        assert (
            User(shop).submit("helper", "red", session_id="mine", if_busy=if_busy).id != ana.run.id
        )
    assert is_untouched(ana, shop)
    assert ana.user.submit("helper", "red", session_id="mine", if_busy="steer").id == ana.run.id
    assert shop.outcome(ana.run)["output"] == "Done. red"
    assert ana.run.inspect().decisions[0].actor == f"end-user:{ana.user.id}"


def test_users_with_one_session_id_share_nothing_under_project_scope(shop):
    ana, ben, sessions = User(shop), User(shop), shop.fleet.client.sessions
    shop.finished("echo", "the shared one", session_id=ana.id)
    ana.finished("echo", "from Ana", session_id=ana.id)
    assert (
        shop.outcome(ben.submit("echo", "from Ben", session_id=ana.id))["output"] == '["from Ben"]'
    )

    # An operator reaches each, as the console does, and can erase it.
    first = [next(sessions.messages("echo", ana.id, who)) for who in (ana.id, None, "nobody")]
    assert [one.content for one in first] == ["from Ana", "the shared one", "the shared one"]
    assert [one.user_id for one in sessions.list("echo", ana.id)] == [ana.id]
    assert shop.read(f"/v1/sessions/{ana.id}", agent="echo", user_id=ben.id)["owner"] == ben.id
    assert sessions.delete("echo", ana.id, ana.id)
    assert ana.read(f"/v1/sessions/{ana.id}", agent="echo")["items"] == []
    assert ana.ask("DELETE", f"/v1/sessions/{ana.id}?agent=echo").json() == {"deleted": False}
    assert len(list(sessions.messages("echo", ana.id))) == 2


def test_one_user_s_streams_cannot_take_the_whole_server(shop, ana):
    headers, path = bearer(ana.user.token), f"/v1/runs/{ana.run.id}/events"
    streams = [
        shop.send(shop.build_request("GET", path, headers=headers), stream=True)
        for _ in range(MOST_FOR_AN_END_USER)
    ]
    assert {one.status_code for one in streams} == {200}
    assert refusal(ana.user.ask("GET", "/v1/me"))[0] == 429
    assert User(shop).ask("GET", "/v1/me").is_success
    for stream in streams:
        stream.close()
    wait_for(lambda: ana.user.ask("GET", "/v1/me").is_success, "the closed streams to be forgotten")
