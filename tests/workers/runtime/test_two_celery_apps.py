"""Neither Stepwell's Celery app nor an application's takes anything of the other's."""

import subprocess
import sys

import pytest

from tests.support.agents import call, plan
from tests.support.waiting import PATIENCE

SHOP = """
from celery import Celery, shared_task

app = Celery("shop")

@shared_task
def add(a, b):
    return a + b

@app.task
def own(): ...
"""
SETTINGS = """
task_default_queue = "mail"
task_serializer = "json"
worker_pool = "solo"
imports = ["shop"]
broker_transport_options = {"global_keyprefix": "%s"}
result_backend_transport_options = broker_transport_options
"""
AGENTS = """
from celery._state import _get_active_apps
from shop import add
from stepwell import define_tool
from tests.support.agents import agent

@define_tool
def delegate() -> int:
    "Have the application's worker add, and wait for it."
    return add.delay(1, 2).get(timeout=50)

@define_tool
def describe() -> list:
    "Say what Stepwell's app has."
    [app] = [app for app in _get_active_apps() if app.main == "stepwell" and app.finalized]
    tasks = sorted(name for name in app.tasks if not name.startswith("celery."))
    return [tasks, app.conf.result_backend, app.conf.task_default_queue]

clerk = agent("clerk", tools=[delegate, describe])
"""
PRODUCER = """
import celery, shop
from stepwell.celery import app
app.send_task("stepwell.submit", ["clerk", "hello"])
assert celery.current_app.main == "shop" and not celery.signals.setup_logging.receivers
assert shop.add.delay(2, 3).get(timeout=50) == 5
assert "stepwell.step" not in shop.app.tasks and "shop.add" not in app.tasks
"""


@pytest.mark.parametrize(
    "command", [("stepwell", "worker"), ("celery", "-A", "stepwell.celery", "worker")], ids=" ".join
)
def test_each_keeps_its_own_broker_settings_and_tasks(new_fleet, redis_server, command):
    theirs = redis_server.url.removesuffix("/0") + "/1"
    variables = ("BROKER_URL", "BROKER_READ_URL", "BROKER_WRITE_URL", "RESULT_BACKEND")
    env = {f"CELERY_{name}": theirs for name in variables}
    env |= {"CELERY_CONFIG_MODULE": "shop_settings", "CELERY_LOADER": "default"}
    fleet = new_fleet(module=None, env=env)
    fleet.write("shop.py", SHOP)
    fleet.write("shop_settings.py", SETTINGS % f"shop-{fleet.namespace}:")
    fleet.write("agents/clerk.py", AGENTS)
    fleet.spawn("celery", "-A", "shop", "worker", "--without-mingle")
    fleet.wait_until_listed(fleet.spawn(*command))

    outcome = fleet.run("clerk", plan(call("delegate"), call("describe")))
    produced = subprocess.run(
        [sys.executable, "-c", PRODUCER],
        cwd=fleet.folder,
        env=fleet.env,
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    )

    described = r"[[\"stepwell.step\",\"stepwell.submit\"],null,\"stepwell\"]"
    assert outcome.output == f'["3", "{described}"]', fleet.logs
    assert produced.returncode == 0, produced.stderr
    assert len(list(fleet.client.runs.list())) == 2
