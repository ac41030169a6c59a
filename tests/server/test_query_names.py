"""Filters in a query, and their near misses."""

import re

import pytest

from tests.server.deployment import refusal


def test_runs_are_listed_by_user(api):
    runs = [api.submit("clerk", user_id=user).id for user in ("q&a", "other", "q&a")]
    first = api.read("/v1/runs", user_id="q&a", agent="clerk", limit=1)
    rest = api.read("/v1/runs", user_id="q&a", cursor=first["next"])
    assert [run["id"] for run in first["items"] + rest["items"]] == [runs[2], runs[0]]
    assert refusal(api.get("/v1/runs?user_id="))[0] == 422


@pytest.mark.parametrize(
    ("given", "meant"),
    [
        *(
            (name, "user_id")
            for name in ("userid", "user-id", "User_ID", "userId", "user", "usr_id")
        ),
        *((name, "status") for name in ("statsu", "status[]", "statuses")),
        ("agnet", "agent"),
        ("agent_id", "agent"),
        ("limt", "limit"),
    ],
)
def test_a_near_miss_is_refused_with_the_right_name(api, given, meant):
    status, code, message = refusal(api.get("/v1/runs", params={given: "x"}))
    assert (status, code) == (422, "INVALID_INPUT")
    assert message == f"there is no query parameter {given!r}. Did you mean {meant!r}?"


def test_every_route_refuses_a_near_miss_of_each_of_its_parameters(api):
    uses = [
        (method, re.sub(r"{\w+}", "x", path), parameter["name"])
        for path, methods in api.read("/openapi.json")["paths"].items()
        for method, operation in methods.items()
        for parameter in operation.get("parameters", ())
        if parameter["in"] == "query"
    ]
    assert len(uses) > 20
    for method, path, name in uses:
        reply = api.request(method, path, params={name.upper(): "1"})
        assert f"Did you mean {name!r}?" in refusal(reply)[2], path


def test_a_cache_buster_passes(api):
    run = api.finished("clerk")
    others = dict.fromkeys(["_", "t", "ts", "time", "timestamp", "v", "cb", "utm_source", ""], "1")
    for path in ("/v1/runs", f"/v1/runs/{run.id}/wait", "/v1/approvals", "/healthz", "/"):
        assert api.get(path, params=others).status_code == 200
