"""Searches, costs and moved runs over HTTP, for tokens that may reach only some of them."""

import pytest

from tests.server.access.test_tenants import OTHER, SETTINGS, jwt_of
from tests.server.agents import refund_of
from tests.server.deployment import TOKENS, Api, by, refusal
from tests.server.end_users.tokens import ENV
from tests.support.fleet import Fleet
from tests.support.waiting import PATIENCE, wait_for

LIMITS = {"max_cost_micros": 10_000}


@pytest.fixture(scope="module")
def api(redis_server, tmp_path_factory):
    """Each run leaves Redis as soon as it is copied."""
    folder, settings = tmp_path_factory.mktemp("history"), f"hot_retention = 0{SETTINGS}{TOKENS}"
    with Fleet(folder, redis_server, "tests.server.agents", settings, env=ENV) as fleet:
        fleet.start_workers()
        with Api(fleet) as api:
            yield api
            assert "Traceback" not in api.process.log


@pytest.fixture(scope="module")
def moved(api):
    """By tenant: a user's run, and an approval that was decided."""
    found = {}
    for tenant in ("acme", OTHER):
        labels = {"tenant": tenant, "user_id": "ana", "tags": {"plan": "a=b"}}
        api.finished("metered", limits=LIMITS, **labels)
        stopped, approval = api.waiting("clerk", refund_of(80), tenant=tenant)
        api.post(f"/v1/approvals/{approval}/reject")
        assert api.outcome(stopped)
        found[tenant] = api.finished("parrot", "a red lamp", **labels).id, approval
    wait_for(lambda: not any(api.read("/v1/fleet")["runs"].values()), "all to move", PATIENCE)
    return found


def ids(api, headers, **query):
    return [one["id"] for one in api.get("/v1/runs", params=query, headers=headers).json()["items"]]


def test_a_tied_token_reaches_its_own_moved_runs_and_no_other(api, moved):
    for tenant, (run, approval) in moved.items():
        paths = [f"runs/{run}{part}" for part in ("", "/overview", "/wait", "/events")]
        for path in (*paths, f"approvals/{approval}/progress"):
            status = api.get(f"/v1/{path}", headers=by("acme")).status_code
            assert status == (200 if tenant == "acme" else 404), path
        by_start = api.get(f"/v1/short-ids/{run[:14]}", headers=by("acme")).json()["items"]
        assert len(by_start) == (tenant == "acme")
    for query in ({"text": "LAMP"}, {"tag": "plan=a=b", "agent": "parrot", "since": "2020-01-01"}):
        assert ids(api, by("acme"), **query) == [moved["acme"][0]]
        assert ids(api, by("reader"), **query) == [moved[OTHER][0], moved["acme"][0]]
    assert api.get("/v1/fleet", headers=by("acme")).json()["runs_have_moved"]


def test_a_tied_token_s_report_has_its_own_costs(api, moved):
    def report(name):
        reply = api.get("/v1/costs?by=tenant&by=tag:plan&agent=metered", headers=by(name))
        return [(row["tenant"], row["tags"], row["cost_micros"]) for row in reply.json()["items"]]

    assert report("reader") == [(tenant, {"plan": "a=b"}, 1500) for tenant in (OTHER, "acme")]
    assert report("acme") == report("reader")[1:]
    for query in ("by=week", "since=2027-01-01T09:00", "tag=plan", "tag=a=1&tag=a=2", "tags=a=1"):
        assert refusal(api.get(f"/v1/costs?{query}"))[:2] == (422, "INVALID_INPUT")


def test_an_end_user_lists_their_moved_runs_and_searches_nothing_that_is_hidden(api, moved):
    ana = jwt_of("ana", "acme")
    assert ids(api, ana, since="2020-01-01T00:00Z") == [moved["acme"][0]]
    assert api.get(f"/v1/runs/{moved[OTHER][0]}", headers=ana).status_code == 404
    for query in ("text=lamp", "tag=plan=a", "error_code=TIMEOUT"):
        assert refusal(api.get(f"/v1/runs?{query}", headers=ana))[0] == 403


def test_the_backlog_is_in_the_fleet_and_the_metrics(api, moved):
    assert api.read("/v1/fleet")["history"] == {"trees": 0, "oldest_seconds": 0, "error": None}
    assert "\nstepwell_history_backlog 0.0\n" in api.get("/metrics").text
