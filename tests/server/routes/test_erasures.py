"""Erasing over HTTP."""

from tests.server.access.test_tenants import api, jwt_of  # noqa: F401
from tests.server.agents import refund_of
from tests.server.deployment import by, refusal
from tests.support import dumps
from tests.support.waiting import PATIENCE, wait_for

NOTHING = dict.fromkeys(("runs", "cancelled", "sessions", "turns", "files", "schedules"), 0)
NOTHING |= {"notifications": 0, "in_doubt": []}


def test_a_tied_token_erases_an_end_user_of_its_own_tenant_alone(api):  # noqa: F811
    client, runs = api.fleet.client, {}
    for tenant in ("acme", "globex"):
        client.budgets.set(f"{tenant}/ana", 10**6)
        theirs, said = jwt_of("ana", tenant), f"{tenant}-words"
        file = api.post("/v1/files", content=said[:10].encode(), headers=theirs).json()["id"]
        body = {"agent": "waiter", "input": said, "session_id": "s", "files": [file]}
        runs[tenant] = client.run(api.post("/v1/runs", json=body, headers=theirs).json()["id"])
        runs[tenant].result(PATIENCE)
    api.waiting("clerk", refund_of(80), tenant="acme", user_id="ana")

    def erase(**body):
        return api.post("/v1/erasures/user", json=body, headers=by("acme"))

    assert refusal(erase(user_id="ana", tenant="globex"))[0] == 403
    assert refusal(erase(user_id=""))[0] == 422
    counts = {"runs": 2, "cancelled": 1, "sessions": 1, "files": 1}
    assert erase(user_id="ana").json() == {"erasure": NOTHING | counts, "waits_for": None}

    dump = dumps.of_redis(api.fleet) | dumps.of_database(f"sqlite:///{api.fleet.folder}/history.db")
    assert dumps.places_with("acme-words", dump) == [] != dumps.places_with("globex-words", dump)
    assert runs["globex"].inspect().input == "globex-words"
    [entry] = api.read("/v1/audit", action="user")["items"]
    assert (entry["actor"], entry["tenant"], entry["user_id"]) == ("acme", "acme", None)


def test_one_that_must_wait_is_accepted_and_can_be_asked_for_again(api):  # noqa: F811
    def erase(timeout):
        return api.post("/v1/erasures/tenant", json={"name": "t"}, params={"timeout": timeout})

    [worker] = api.fleet.workers[:1]
    run, _ = api.waiting("clerk", refund_of(80), tenant="t")
    # Frozen in the middle of a copy, it would keep SQLite locked.
    wait_for(lambda: not api.read("/v1/fleet")["history"]["trees"], "the history to catch up")
    worker.freeze()
    try:
        # With a worker listed, the hook of a run that none has opened is given its time.
        api.submit("clerk", tenant="t")
        reply = erase(0)
        assert (reply.status_code, reply.json()["erasure"]) == (202, None)
        assert "a cancelled run" in reply.json()["waits_for"]
    finally:
        worker.thaw()
    assert erase(PATIENCE - 5).json()["erasure"] == NOTHING | {"runs": 2, "cancelled": 2}
    assert api.get(f"/v1/runs/{run.id}").status_code == 404
