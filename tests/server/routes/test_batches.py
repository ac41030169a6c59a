"""Batches over HTTP."""

from tests.server.agents import refund_of
from tests.server.deployment import refusal

BATCH = "/v1/batches/2027%2Fmay"


def test_a_batch_is_submitted_once_then_read_cancelled_and_resumed(api):
    body = {"agent": "clerk", "inputs": [refund_of(1), refund_of(2)], "user_id": "ana"}
    body["idempotency_keys"] = ["may-1", "may-2"]
    first, again = (api.post(f"{BATCH}/runs", json=body) for _ in range(2))
    assert first.status_code == 202 and first.json() == again.json()
    assert refusal(api.post(f"{BATCH}/runs", json=body | {"inputs": ["a", "b"]}))[0] == 409
    assert refusal(api.post(f"{BATCH}/runs", json=body | {"inputs": ["a"]}))[0] == 422
    runs = [*map(api.fleet.client.run, first.json()["ids"])]
    runs.append(api.finished("parrot", batch="2027/may"))
    listed = api.read("/v1/runs", batch="2027/may")["items"]
    assert [(one["id"], one["batch"]) for one in listed] == [(r.id, "2027/may") for r in runs[::-1]]

    two_of_three = {"changed": 2, "skipped": 1, "refused": 0, "reasons": {}}
    assert api.post(f"{BATCH}/cancel").json() == two_of_three
    assert all(map(api.outcome, runs))
    batch = api.read(BATCH)
    assert (batch["total"], batch["ended"], batch["counts"]["cancelled"]) == (3, 3, 2)
    assert api.read("/v1/batches")["items"][0] == batch

    refused = api.post(f"{BATCH}/resume", json={"budgets": ["unset"]}).json()
    assert refused["refused"] == 2 and "never set" in refused["reasons"][runs[0].id]
    assert api.post(f"{BATCH}/resume").json() == two_of_three
    assert api.read(BATCH)["ended"] == 1
    assert "Did you mean '2027/may'?" in refusal(api.get("/v1/batches/2027-may"))[2]


def test_a_batch_refuses_what_belongs_to_a_single_run(api):
    for option, value in {"if_busy": "reject", "session_id": "s1", "files": []}.items():
        reply = api.post(f"{BATCH}/runs", json={"agent": "parrot", "inputs": ["a"], option: value})
        assert refusal(reply) == (422, "INVALID_INPUT", f"{option}: there is no such field.")
