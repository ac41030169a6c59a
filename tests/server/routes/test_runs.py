"""Runs over HTTP."""

import json
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import pytest
from msgspec.structs import asdict

from stepwell import Limits
from stepwell_broker.runs.records import read_run
from tests.server.agents import FIRST_WORDS, LAST_WORDS, refund_of
from tests.server.deployment import refusal, secret_of
from tests.support.agents import call, plan
from tests.support.waiting import wait_for

NO_RUN = "run_" + "0" * 20


def sent_events(reply):
    assert reply.headers["content-type"].startswith("text/event-stream")
    fields = {}
    for line in reply.iter_lines():
        if line and not line.startswith(":"):
            name, _, fields[name] = line.partition(": ")
        elif fields:
            event = json.loads(fields["data"])
            assert (fields["id"], fields["event"]) == (str(event["number"]), event["type"])
            fields = {}
            yield event


def test_a_typed_run_goes_from_submit_to_its_answer(api):
    trip = {"city": "Pune", "nights": 2}
    reply = api.post("/v1/runs", json={"agent": "planner", "input": trip})
    assert reply.status_code == 202
    waited = api.read(reply.headers["location"] + "/wait")
    assert (waited["id"], waited["status"]) == (reply.json()["id"], "succeeded")
    assert waited["outcome"]["output"] == trip
    run = api.read(reply.headers["location"])
    assert (run["agent"], run["input"], run["outcome"]) == ("planner", trip, waited["outcome"])
    assert [message["role"] for message in run["messages"]] == ["user", "assistant"]


def test_a_run_s_usage_has_every_count_that_the_client_gives(api):
    run = api.finished("metered", plan(), limits={"max_cost_micros": 10_000})
    usage = asdict(run.result().usage)
    assert usage["long_cache_write_tokens"] > 0
    assert api.read(f"/v1/runs/{run.id}")["outcome"]["usage"] == usage


def test_what_goes_wrong_inside_a_run_is_its_outcome(api):
    outcome = api.outcome(api.submit("planner", {"city": "Pune"}))
    assert (outcome["status"], outcome["error"]["code"]) == ("failed", "INVALID_INPUT")


def test_limits_and_permissions_reach_the_worker(api):
    twice = plan(call("echo", text="a"), call("echo", text="b"))
    limited = api.submit("clerk", twice, limits={"max_tool_calls": 1, "max_duration": 60})
    assert api.outcome(limited)["error"]["code"] == "LIMIT_EXCEEDED"
    assert api.outcome(api.submit("clerk", permissions=[]))["error"]["code"] == "PERMISSION_DENIED"


def test_headers_reach_tools_and_no_secret_comes_back(api):
    run = api.finished("clerk", plan(call("echo", text="a")), headers={"key": "hush-hush"})
    assert api.fleet.ledger("echo", run)[0]["headers"] == {"key": "hush-hush"}
    seen = api.get(f"/v1/runs/{run.id}").text + api.get(f"/v1/runs/{run.id}/events").text
    assert "hush-hush" not in seen + api.fleet.logs
    assert secret_of("root") not in api.fleet.logs


def test_a_providers_private_reasoning_is_not_served(api):
    run = api.finished("thinker")
    assert run.inspect().messages[-1].opaque.data == "signed reasoning"
    assert "signed reasoning" not in api.get(f"/v1/runs/{run.id}").text


def test_requests_that_race_with_one_idempotency_key_make_one_run(api):
    def submit(input):
        body = {"agent": "parrot", "input": input}
        return api.post("/v1/runs", json=body, headers={"Idempotency-Key": "ticket-91"})

    with ThreadPoolExecutor(8) as pool:
        assert len({reply.json()["id"] for reply in pool.map(submit, ["same"] * 8)}) == 1
    assert refusal(submit("other"))[:2] == (409, "CONFLICT")


@pytest.mark.parametrize(
    ("fields", "status", "words"),
    [
        ({"agent": "clerc"}, 404, "Did you mean 'clerk'?"),
        ({"budgets": ["never-set"]}, 404, "never set"),
        ({"budget": "tenant:acme"}, 422, "budget: there is no such field"),
        ({"limits": {"max_cost_micros": 0.5}}, 422, "limits.max_cost_micros"),
        ({"limits": {"max_cost_micros": -1}}, 422, "limits.max_cost_micros"),
        ({"limits": {"max_cost_micros": "5"}}, 422, "limits.max_cost_micros"),
        ({"agent": "team/chat", "session_id": "s"}, 422, "user_id"),
    ],
)
def test_a_bad_submission_names_the_place(api, fields, status, words):
    found = refusal(api.post("/v1/runs", json={"agent": "clerk", "input": "go"} | fields))
    assert found[0] == status and words in found[2]


def test_the_api_takes_every_limit_that_the_client_does(api):
    schemas = api.read("/openapi.json")["components"]["schemas"]
    assert schemas["Limits"]["properties"].keys() == vars(Limits()).keys()


@pytest.mark.parametrize("run_id", [NO_RUN, "nonsense"])
def test_an_unknown_run_is_404_on_every_route(api, run_id):
    for path in ("", "/wait?timeout=300", "/events"):
        assert refusal(api.get(f"/v1/runs/{run_id}{path}"))[:2] == (404, "NOT_FOUND")
    assert refusal(api.post(f"/v1/runs/{run_id}/cancel"))[0] == 404


def test_runs_are_filtered_and_paged_newest_first(api):
    made = [api.finished("broken").id for _ in range(3)]
    api.finished("parrot")
    first = api.read("/v1/runs", agent="broken", status="failed", limit=2)
    second = api.read("/v1/runs", agent="broken", status="failed", limit=1, cursor=first["next"])
    assert [run["id"] for run in first["items"] + second["items"]] == made[::-1]
    assert api.read("/v1/runs", agent="broken", status="succeeded") == {"items": [], "next": None}
    for bad in ({"cursor": "x"}, {"limit": 1001}, {"status": "done"}):
        assert refusal(api.get("/v1/runs", params=bad))[0] == 422


def test_a_wait_that_times_out_leaves_the_run_going_and_a_cancel_ends_it(api):
    run, _ = api.waiting("clerk", refund_of(80))
    expected = {"id": run.id, "status": "waiting", "outcome": None}
    assert api.read(f"/v1/runs/{run.id}/wait", timeout=0.05) == expected
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(api.outcome, run)
        wait_for(api.blocked_readers, "the wait to block")
        assert api.post(f"/v1/runs/{run.id}/cancel").json() == {"cancelled": True}
        assert waiting.result()["status"] == "cancelled"
    assert api.post(f"/v1/runs/{run.id}/cancel").json() == {"cancelled": False}
    assert api.process.log.count(f"Token 'root' cancelled {run.id}") == 1


@pytest.mark.parametrize("route", ["wait?timeout=300", "events?after=99"])
def test_a_reader_that_hangs_up_lets_go_of_its_redis_connection(api, route):
    run, _ = api.waiting("clerk", refund_of(80))
    with api.raw_request(f"GET /v1/runs/{run.id}/{route}"):
        wait_for(api.blocked_readers, "the read to block")
    wait_for(lambda: not api.blocked_readers(), "the read to end")


def test_events_come_live_and_resume_after_the_last_one_seen(api):
    run = api.submit("writer", "resumed")
    path = f"/v1/runs/{run.id}/events"
    with api.stream("GET", path) as reply:
        early = list(islice(sent_events(reply), 3))
    assert [event["type"] for event in early] == ["run.started", "model.started", "output.delta"]
    assert run.status() == "running"

    # A browser that reconnects repeats its address, so the header must outrank `after`.
    with api.stream("GET", path, params={"after": 1}, headers={"Last-Event-ID": "3"}) as reply:
        api.fleet.release("resumed")
        events = early + list(sent_events(reply))
    assert [event["number"] for event in events] == list(range(1, len(events) + 1))
    assert "".join(event["data"].get("text", "") for event in events) == FIRST_WORDS + LAST_WORDS
    assert events[-1]["type"] == "run.completed"
    assert list(sent_events(api.get(path, params={"after": 2}))) == events[2:]
    assert api.get(path, headers={"Last-Event-ID": str(len(events))}).status_code == 204


def test_text_cannot_forge_an_event(api):
    forgery = "x\n\nid: 99\nevent: run.completed\rdata: {}\r\n\r\n"
    run = api.finished("broken", forgery)
    events = list(sent_events(api.get(f"/v1/runs/{run.id}/events")))
    assert [event["number"] for event in events] == [1, 2, 3, 4]
    assert "id: 99" in events[2]["data"]["message"]


def test_a_run_joins_its_callers_trace(api):
    trace = "0af7651916cd43dd8448eb211c80319c"
    headers = {"traceparent": f"00-{trace}-b7ad6b7169203331-01"}
    reply = api.post("/v1/runs", json={"agent": "parrot", "input": "hi"}, headers=headers)
    spec = read_run(api.fleet.store, reply.json()["id"]).spec
    assert trace in spec.trace["traceparent"]
    assert not read_run(api.fleet.store, api.submit("parrot").id).spec.trace
