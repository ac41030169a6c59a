"""Who may call what, and what is turned away before a route sees it."""

import json
import re

import httpx2
import pytest

from tests.server.agents import refund_of
from tests.server.deployment import CLIENT, ROLES, by, refusal, secret_of
from tests.support.fleet import REPOSITORY

RUN = "/v1/runs/{id}"
APPROVAL = "/v1/approvals/{id}"
ROUTES = {
    ("POST", "/v1/runs"): "submit",
    ("GET", "/v1/runs"): "read",
    ("GET", "/v1/short-ids/{id}"): "read",
    ("GET", RUN): "read",
    ("GET", f"{RUN}/overview"): "read",
    ("GET", f"{RUN}/wait"): "read",
    ("GET", f"{RUN}/events"): "read",
    ("POST", f"{RUN}/cancel"): "submit",
    ("POST", f"{RUN}/steer"): "submit",
    ("POST", f"{RUN}/resume"): "submit",
    ("POST", f"{RUN}/fork"): "submit",
    ("GET", "/v1/batches"): "read",
    ("GET", "/v1/batches/{name}"): "read",
    ("POST", "/v1/batches/{name}/runs"): "submit",
    ("POST", "/v1/batches/{name}/cancel"): "submit",
    ("POST", "/v1/batches/{name}/resume"): "submit",
    ("POST", "/v1/files"): "submit",
    ("GET", RUN + "/files/{file_id}"): "read",
    ("GET", RUN + "/files/{file_id}/info"): "read",
    ("GET", "/v1/session-files/{file_id}"): "read",
    ("GET", "/v1/approvals"): "read",
    ("GET", APPROVAL): "read",
    ("GET", f"{APPROVAL}/progress"): "read",
    ("POST", f"{APPROVAL}/approve"): "approve",
    ("POST", f"{APPROVAL}/reject"): "approve",
    ("POST", f"{APPROVAL}/resolve"): "approve",
    ("POST", f"{APPROVAL}/answer"): "approve",
    ("POST", "/v1/notifications"): "notify",
    ("GET", "/v1/schedules"): "read",
    ("GET", "/v1/schedules/{name}"): "read",
    ("PUT", "/v1/schedules/{name}"): "admin",
    ("POST", "/v1/schedules/{name}/pause"): "admin",
    ("POST", "/v1/schedules/{name}/resume"): "admin",
    ("DELETE", "/v1/schedules/{name}"): "admin",
    ("GET", "/v1/sessions"): "read",
    ("GET", "/v1/recent-sessions"): "read",
    ("GET", "/v1/sessions/{id}"): "read",
    ("POST", "/v1/sessions/{id}"): "admin",
    ("DELETE", "/v1/sessions/{id}"): "admin",
    ("POST", "/v1/chat/ag-ui/{agent}"): "submit and read",
    ("DELETE", "/v1/chat/ag-ui/{agent}/{thread}/stream"): "submit",
    ("POST", "/v1/chat/vercel/{agent}"): "submit and read",
    ("GET", "/v1/chat/vercel/{agent}/{thread}/messages"): "read",
    ("GET", "/v1/chat/vercel/{agent}/{thread}/stream"): "read",
    ("DELETE", "/v1/chat/vercel/{agent}/{thread}/stream"): "submit",
    ("GET", "/v1/budgets"): "read",
    ("GET", "/v1/budgets/{name}"): "read",
    ("PUT", "/v1/budgets/{name}"): "admin",
    ("DELETE", "/v1/budgets/{name}"): "admin",
    ("GET", "/v1/costs"): "read",
    ("GET", "/v1/tenants"): "read",
    ("GET", "/v1/tenants/{name}"): "read",
    ("PUT", "/v1/tenants/{name}"): "admin",
    ("DELETE", "/v1/tenants/{name}"): "admin",
    ("POST", "/v1/erasures/user"): "admin",
    ("POST", "/v1/erasures/tenant"): "admin",
    ("GET", "/v1/audit"): "read",
    ("GET", "/v1/agents"): "read",
    ("GET", "/v1/agents/{name}"): "read",
    ("GET", "/v1/fleet"): "read",
    ("GET", "/v1/me"): None,
    ("GET", "/metrics"): None,
}
MOST = 2 * 1024 * 1024
JSON = {"Content-Type": "application/json"}


@pytest.fixture(scope="module")
def stranger(deployment):
    with httpx2.Client(base_url=deployment.url, **CLIENT) as client:
        yield client


def test_the_table_above_is_every_route_with_its_documented_role(stranger):
    documented = {
        (method.upper(), path): operation.get("security")
        for path, methods in stranger.get("/openapi.json").json()["paths"].items()
        for method, operation in methods.items()
    }
    assert documented.pop(("GET", "/healthz")) is None
    assert documented == {
        route: [{"token": role.split(" and ") if role else []}] for route, role in ROUTES.items()
    }


def test_the_docs_give_each_route_its_role():
    page = (REPOSITORY / "docs/reference/http-api.md").read_text()
    rows = re.findall(r"^\| `([A-Z]+) (/\S+)` \| (?!no token)([a-z ]+) \|", page, re.M)
    assert {(method, path): role for method, path, role in rows} == {
        route: role or "any token" for route, role in ROUTES.items()
    }


@pytest.mark.parametrize(("method", "path"), ROUTES)
def test_a_route_answers_401_without_a_known_token(stranger, method, path):
    secret = secret_of("root")
    for attempt in (
        {},
        {"headers": JSON, "content": "{not json"},
        {"headers": {"Authorization": "Bearer"}},
        {"headers": {"Authorization": f"Bearer {secret}x"}},
        {"headers": {"Authorization": "Bearer é".encode()}},
        {"headers": {"Authorization": f"Basic {secret}"}},
        {"headers": {"Cookie": f"token={secret}; stepwell-token={secret}"}},
        {"params": {"token": secret, "access_token": secret}},
    ):
        reply = stranger.request(method, re.sub(r"{\w+}", "x", path), **attempt)
        assert refusal(reply)[:2] == (401, "PERMISSION_DENIED")
        assert reply.headers["www-authenticate"] == "Bearer"


@pytest.mark.parametrize(("method", "path"), ROUTES)
def test_a_route_admits_exactly_the_tokens_with_its_role(stranger, method, path):
    needed = ROUTES[method, path]
    for name, roles in ROLES.items():
        reply = stranger.request(method, re.sub(r"{\w+}", "x", path), headers=by(name))
        lacking = [one for one in needed.split(" and ") if one not in roles] if needed else []
        if not lacking or "admin" in roles:
            assert reply.status_code in (200, 404, 422), name
        else:
            status, code, message = refusal(reply)
            assert (status, code) == (403, "PERMISSION_DENIED")
            assert f"{name!r} lacks the role {lacking[0]!r}" in message


def test_a_refused_caller_changes_nothing(api):
    run, approval = api.waiting("clerk", refund_of(80))
    for path in (f"/v1/approvals/{approval}/approve", f"/v1/runs/{run.id}/cancel"):
        assert api.post(path, headers=by("reader")).status_code == 403
    assert (run.status(), run.inspect().decisions) == ("waiting", [])


def test_a_token_learns_its_own_name_and_roles(api):
    assert api.get("/v1/me", headers=by("finance")).json() == {
        "name": "finance",
        "roles": ["read", "approve"],
        "groups": [],
        "tenant": None,
    }
    assert api.read("/v1/me")["roles"] == ["read", "submit", "approve", "notify", "admin"]


def test_health_the_document_and_the_console_need_no_token(stranger):
    assert stranger.get("/healthz").json() == {"status": "ok"}
    assert "<title>Stepwell</title>" in stranger.get("/").text
    assert "javascript" in stranger.get("/console/main.js").headers["content-type"]
    assert refusal(stranger.get("/console/%2e%2e/tokens.py"))[0] == 404
    assert refusal(stranger.get("/v1/no-such-route"))[0] == 401


def test_every_reply_carries_the_content_policy_and_no_cookie(api, stranger):
    for reply in (stranger.get("/"), stranger.get("/v1/runs"), api.get("/v1/runs")):
        policy = reply.headers["content-security-policy"]
        assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy
        assert "unsafe" not in policy
        assert reply.headers["x-content-type-options"] == "nosniff"
        assert "set-cookie" not in reply.headers
    assert reply.headers["cache-control"] == "no-store"


def test_a_wrong_address_or_method_is_an_error_of_the_same_shape(api):
    assert refusal(api.get("/v1/run"))[:2] == (404, "NOT_FOUND")
    assert refusal(api.delete("/v1/runs"))[:2] == (405, "INVALID_INPUT")


def test_a_body_that_is_declared_too_large_is_refused_before_it_is_sent(api):
    with api.raw_request("POST /v1/runs", f"Content-Length: {MOST + 1}\r\n") as line:
        assert line.recv(12) == b"HTTP/1.1 413"


def test_a_chunked_body_is_held_to_the_same_limit(api):
    def padded(size):
        yield json.dumps({"agent": "parrot", "input": "hi"}).encode().ljust(size)

    assert api.post("/v1/runs", content=padded(MOST), headers=JSON).status_code == 202
    status, code, message = refusal(api.post("/v1/runs", content=padded(MOST + 1), headers=JSON))
    assert (status, code) == (413, "LIMIT_EXCEEDED")
    assert "server.max_body_bytes" in message


@pytest.mark.parametrize(
    ("input", "status", "words"),
    [
        (b'"cut off', 400, "not JSON"),
        (b'"\xff"', 400, "UTF-8"),
        (b"[" * 200_000, 400, "nests too deeply"),
        (b"[" * 100 + b"]" * 100, 422, "64 levels"),
        (b"[" * 600 + b"]" * 600, 422, "64 levels"),
        (b"NaN", 422, "NaN"),
        (b"1e999", 422, "infinity"),
        (b'"\\ud800"', 422, "surrogate"),
        (b'{"\\ud800": 1}', 422, "surrogate"),
        (b'"hi", "\\ud800": 1', 422, "unicode"),
        (b'"' + b"x" * (1024 * 1024 + 1) + b'"', 413, "over 1,048,576 bytes"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_body_names_its_fault_and_queues_nothing(api, input, status, words):
    before = api.read("/v1/runs", limit=1)
    body = b'{"agent": "parrot", "input": ' + input + b"}"
    found = refusal(api.post("/v1/runs", content=body, headers=JSON))
    assert found[0] == status and words in found[2]
    assert api.read("/v1/runs", limit=1) == before


def test_a_body_without_its_content_type_is_told_the_header(api):
    status, _, message = refusal(api.post("/v1/runs", data={"agent": "parrot"}))
    assert status == 415 and "Content-Type: application/json" in message


def test_a_body_from_a_windows_file_reads_like_a_clean_one(api):
    body = '{\r\n"agent": "parrot",\r\n\r\n"input": "né"\r\n}\r\n'.encode("utf-8-sig")
    headers = {"Content-Type": "Application/JSON; charset=utf-8"}
    run = api.fleet.client.run(api.post("/v1/runs", content=body, headers=headers).json()["id"])
    assert api.outcome(run)["output"] == "né"
