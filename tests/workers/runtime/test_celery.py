"""Stepwell as plain Celery sees it: the worker command, task events, inspect and beat."""

import base64
import json
import subprocess
import sys

import pytest
from celery import Celery

from tests.support.agents import agent
from tests.support.waiting import PATIENCE, wait_for

CELERY = ("celery", "-A", "stepwell.celery")
BEAT = """
from stepwell.celery import app

app.conf.beat_schedule = {
    "often": {"task": "stepwell.submit", "schedule": 0.3, "args": ["ticker", "tick"]}
}
"""

echo = agent("echo", [lambda request: request.messages[-1].content])
ticker = agent("ticker", ["tock"])


@pytest.fixture
def plain(fleet):
    """A Celery client that knows nothing of Stepwell's code."""
    with Celery(broker=fleet.redis.url, set_as_current=False) as app:
        app.conf.broker_transport_options = {"global_keyprefix": f"{fleet.namespace}:celery:"}
        yield app


def runs_of(fleet, agent, count=1):
    def enough():
        runs = list(fleet.client.runs.list(agent=agent, status="succeeded"))
        return runs if len(runs) >= count else None

    return [fleet.client.run(one.id) for one in wait_for(enough, f"{count} runs")]


def test_a_plain_client_submits_once_however_often_its_message_comes_and_shows_no_input(
    fleet, plain
):
    with fleet.redis.raw.pubsub(ignore_subscribe_messages=True) as listener:
        listener.psubscribe(f"{fleet.namespace}:*celeryev*")
        listener.get_message(timeout=PATIENCE)
        options = {"user_id": "u", "limits": {"max_iterations": 2}}
        for _ in range(2):
            plain.send_task(
                "stepwell.submit", ["echo", "private"], options, task_id="one", queue="stepwell"
            )
        events = []

        def all_heard():
            if message := listener.get_message(timeout=0.1):
                body = json.loads(base64.b64decode(json.loads(message["data"])["body"]))
                events.extend(body if isinstance(body, list) else [])
            return sum(event["type"] == "task-succeeded" for event in events) >= 3

        wait_for(all_heard, "the task events")
    (run,) = runs_of(fleet, "echo")
    assert (run.result().output, run.inspect().user_id) == ("private", "u")
    assert "private" not in json.dumps(events)
    names = {event["name"] for event in events if event["type"] == "task-received"}
    assert names == {"stepwell.submit", "echo:model"}


def test_a_bad_submit_is_explained_in_the_log_without_a_traceback(fleet, plain):
    plain.send_task("stepwell.submit", ["ecko", "x"], queue="stepwell")
    plain.send_task("stepwell.submit", ["echo", "x"], {"user": "u"}, queue="stepwell")
    plain.send_task("stepwell.submit", ["echo", "x"], {"limits": {"max": 1}}, queue="stepwell")
    for words in ("Did you mean 'echo'", "Did you mean 'user_id'", "limits: unknown key 'max'"):
        wait_for(lambda words=words: words in fleet.logs, words)
    assert "Traceback" not in fleet.logs


def test_beat_submits_on_a_schedule(fleet):
    fleet.write("schedule.py", BEAT)
    beat = fleet.spawn("celery", "-A", "schedule", "beat")
    assert [run.result().output for run in runs_of(fleet, "ticker", 2)][:2] == ["tock", "tock"]
    beat.kill()


def test_celery_s_own_worker_command_serves_agents_and_answers_inspect(new_fleet):
    fleet = new_fleet()
    worker = fleet.spawn(*CELERY, "worker", "--concurrency", "3")
    assert fleet.run("echo", "hello").output == "hello"
    inspect = [sys.executable, "-m", *CELERY, "inspect", "registered", "--timeout", "3"]
    shown = subprocess.run(inspect, cwd=fleet.folder, env=fleet.env, capture_output=True, text=True)
    assert "stepwell.step" in shown.stdout
    assert worker.stop() == 0


def test_a_pool_that_would_lose_leases_is_refused(new_fleet):
    worker = new_fleet().spawn(*CELERY, "worker", "--pool", "solo")
    assert worker.process.wait(PATIENCE) != 0
    assert "needs the threads pool" in worker.log and "Traceback" not in worker.log
