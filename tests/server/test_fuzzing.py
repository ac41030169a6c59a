"""Schemathesis: no request crashes the server, and every reply is as the document says."""

import os

import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import (
    content_type_conformance,
    response_schema_conformance,
    status_code_conformance,
)

from tests.server.access.test_access import ROUTES
from tests.server.agents import WIRE, refund_of
from tests.server.deployment import by
from tests.server.routes.test_files import upload
from tests.support.agents import call, plan

EXAMPLES = int(os.environ.get("FUZZ_EXAMPLES", 10))
HEALTH = ("GET", "/healthz")
CHECKS = [
    not_a_server_error,
    status_code_conformance,
    content_type_conformance,
    response_schema_conformance,
]


def things_that_exist(api, path, ended):
    """Values that get a request past the 404 which a random name would meet."""
    if path == "/v1/runs/{id}/resume":
        return {"id": api.finished("broken").id, "budgets": []}
    if path.endswith("/steer"):
        return {"id": api.waiting("clerk", refund_of(80))[0].id, "text": "No, wait."}
    if path == "/v1/sessions/{id}":
        turn = [{"role": role, "content": "Hi."} for role in ("user", "assistant")]
        return {"agent": "manager", "id": "imported", "messages": turn}
    if "{file_id}" in path:
        file = upload(api, b"text")["id"]
        run = api.finished("manager", files=[file], session_id="attached")
        return {"id": run.id, "file_id": file, "agent": "manager", "session_id": "attached"}
    if path.startswith(("/v1/runs/", "/v1/short-ids/")):
        return {"id": ended.id, "at": "m1", "budgets": []}
    if path.startswith("/v1/chat/"):
        said = {
            "id": "m",
            "role": "user",
            "content": "hi",
            "parts": [{"type": "text", "text": "hi"}],
        }
        return {"agent": "parrot", "messages": [said], "run_id": None, "user_id": "fuzzer"}
    if path.startswith("/v1/schedules/"):
        api.fleet.client.schedules.set("manager", "manager", "go", every=86_400)
        return {"agent": "manager", "name": "manager", "every": 86_400, "cron": None}
    if path.startswith("/v1/tenants/"):
        api.fleet.client.tenants.set("fuzzed")
        return {"name": "fuzzed", "budgets": []}
    if path.endswith("/answer"):
        asked = api.waiting("waiter", plan(call("ask_user", question="Why?")))[1]
        return {"id": asked, "answer": "Because."}
    if path.startswith("/v1/approvals/"):
        return {"id": api.waiting("clerk", WIRE if "resolve" in path else refund_of(80))[1]}
    return {"files": [], "agent": "manager", "id": "fuzzed", "name": "manager"}


@pytest.mark.timeout(180 + 10 * EXAMPLES)
def test_no_request_gets_a_500_or_an_undocumented_reply(api):
    ended = api.finished(
        "manager", plan(call("agent_clerk", prompt="go")), session_id="fuzzed", batch="manager"
    )
    api.fleet.client.budgets.set("manager", 1)
    answered = {}
    for found in schemathesis.openapi.from_dict(api.read("/openapi.json")).get_all_operations():
        operation = found.ok()
        answered[operation.label] = fuzz(
            api, operation, things_that_exist(api, operation.path, ended) | {"tenant": None}
        )
    api.fleet.client.schedules.delete("manager")
    for schedule in api.fleet.client.schedules.list():
        api.fleet.client.schedules.delete(schedule.name, tenant=schedule.tenant)
    for tenant in api.fleet.client.tenants.list():
        api.fleet.client.tenants.delete(tenant.name)
    assert answered.keys() == {f"{method} {path}" for method, path in [*ROUTES, HEALTH]}
    assert [label for label, statuses in answered.items() if min(statuses) >= 300] == []


def fuzz(api, operation, real):
    statuses = set()

    def send(case, is_aimed):
        if is_aimed and isinstance(case.body, dict) and "every" in real:
            case.body["every"] = real["every"]
        for part in (case.path_parameters, case.query, case.body) if is_aimed else ():
            if isinstance(part, dict):
                part.update({name: real[name] for name in part.keys() & real.keys()})
        reply = case.call_and_validate(base_url=api.url, headers=by("root"), checks=CHECKS)
        statuses.add(reply.status_code)

    modes = GenerationMode if operation.body or operation.query else [GenerationMode.POSITIVE]
    for mode in modes:
        cases = operation.as_strategy(generation_mode=mode)

        @settings(
            max_examples=EXAMPLES, phases=[Phase.generate], suppress_health_check=list(HealthCheck)
        )
        @given(cases, st.sampled_from([True, True, False]))
        def probe(case, is_aimed):
            send(case, is_aimed)

        probe()
    return statuses
