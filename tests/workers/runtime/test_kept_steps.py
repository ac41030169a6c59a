"""Real workers that keep a run's steps: when they let go, and what each step is shown and given."""

import base64
import json

import pytest

from stepwell import Context, define_tool
from stepwell_broker.queue.celery_app import make_app
from stepwell_broker.registry.fleet import live_workers
from tests.support import ledger
from tests.support.agents import agent, call, obey, plan
from tests.support.keyspace import Keyspace
from tests.support.waiting import PATIENCE, wait_for


@define_tool(effects="read")
def look(ctx: Context, at: list[str]) -> str:
    """Look, and leave the headers changed."""
    ledger.record("look", ctx, headers=dict(ctx.headers))
    ctx.headers["accept"] = "text/html"
    return "found"


@define_tool(effects="read", timeout=120)
def linger(ctx: Context) -> str:
    """Return when the test says so."""
    ledger.record("linger", ctx)
    ledger.hold(ctx.run_id)
    return "done"


def obey_and_meddle(request):
    asked = [one.arguments for message in request.messages for one in message.calls]
    ledger.record("asked", arguments=asked)
    for arguments in asked:
        arguments["at"].append("more")
    return obey(request)


clerk = agent("clerk", tools=[look, linger])
meddler = agent("meddler", [obey_and_meddle] * 3, tools=[look])

LOOK = call("look", at=["it"])


@pytest.mark.parametrize("cause", ["shutdown", "cancel_consumer"])
def test_a_worker_that_takes_no_more_steps_lets_go_of_the_run(new_fleet, cause):
    fleet = new_fleet()
    [worker] = fleet.start_workers()
    run = fleet.submit("clerk", plan(call("linger"), LOOK))
    fleet.wait_for_entries("linger")
    if cause == "shutdown":
        worker.process.terminate()
        wait_for(lambda: not live_workers(fleet.store), "the worker to leave")
    else:
        with make_app(fleet.store.url, fleet.store.settings) as app:
            wait_for(lambda: app.control.cancel_consumer("stepwell", reply=True, limit=1), "it")
    fleet.release(run.id)

    space = Keyspace(fleet.store, fleet.redis.raw)
    wait_for(lambda: space.ready() == [f"{run.id}:m2"], "the next step to be queued")
    assert worker.stop() == 0
    assert fleet.ledger("look") == []
    fleet.start_workers()
    assert run.result(PATIENCE).output == '["done", "found"]'
    assert len(fleet.ledger("linger")) == 1


def test_flower_is_told_of_each_kept_step_though_only_the_first_had_a_message(fleet):
    with fleet.redis.raw.pubsub(ignore_subscribe_messages=True) as listener:
        listener.psubscribe(f"{fleet.namespace}:*celeryev*")
        listener.get_message(timeout=PATIENCE)
        run, events = fleet.submit("clerk", plan(call("linger"), LOOK)), []
        submitted_by = fleet.store.read_clock()
        fleet.wait_for_entries("linger", run)
        fleet.release(run.id)

        def all_heard():
            if message := listener.get_message(timeout=0.1):
                body = json.loads(base64.b64decode(json.loads(message["data"])["body"]))
                heard = body if isinstance(body, list) else []
                events.extend(one for one in heard if one["uuid"].startswith(run.id))
            return sum(event["type"] == "task-succeeded" for event in events) == 5

        wait_for(all_heard, "the task events")
    steps = [f"{run.id}:{name}" for name in ("m1", "t1_1", "m2", "t2_1", "m3")]
    received = [event for event in events if event["type"] == "task-received"]
    assert [event["uuid"] for event in received] == steps
    names = [event["name"].removeprefix("clerk:") for event in received]
    assert names == ["model", "tool:linger", "model", "tool:look", "model"]
    assert len({event["hostname"] for event in events}) == 1
    for step in steps:
        types = [event["type"] for event in events if event["uuid"] == step]
        assert types == ["task-received", "task-started", "task-succeeded"]
    # The lane's score is when the last message that was claimed had been sent.
    sent_at = fleet.redis.raw.zscore(fleet.store.keys.lanes, "stepwell")
    assert sent_at <= submitted_by


def test_what_a_tool_does_to_its_headers_reaches_no_later_step(fleet):
    run = fleet.submit("clerk", plan(LOOK, LOOK), headers={"region": "north"})
    run.result(PATIENCE)
    assert [one["headers"] for one in fleet.ledger("look", run)] == [{"region": "north"}] * 2


def test_what_an_adapter_does_to_its_request_reaches_no_later_step(fleet):
    fleet.run("meddler", plan(LOOK, LOOK))
    assert fleet.ledger("asked")[-1]["arguments"] == [{"at": ["it"]}] * 2
