"""The Django example, on real PostgreSQL, beside its own Celery worker."""

import shutil
import subprocess
import sys
from contextlib import suppress

import httpx2
import pytest

from tests.support.fleet import REPOSITORY, Fleet
from tests.support.postgres_server import PostgresServer
from tests.support.redis_server import RedisServer, free_port
from tests.support.waiting import PATIENCE, wait_for

SLOTS = 4
PROBES = """
import asyncio
from pydantic import BaseModel, model_validator
from orders.models import Order
from stepwell import Allow, ToolCall, define_tool
from tests.support.agents import agent

def count() -> int:
    "Query."
    return Order.objects.count()

async def count_later() -> int:
    "Query, in both ways that async code can."
    return await Order.objects.acount() + await asyncio.to_thread(count)

def count_on_its_own_loop() -> int:
    "Query, as a sync tool does that calls async code."
    return asyncio.run(Order.objects.acount())

def guard(value, ctx):
    count()
    return Allow()

class Checked(BaseModel):
    @model_validator(mode="after")
    def query(self):
        count()
        return self

apart = define_tool(count, name="apart", isolation="process")
tools = [define_tool(count), define_tool(count_later), define_tool(count_on_its_own_loop), apart]
script = [*(ToolCall(tool.name, {}) for tool in tools), lambda request: " ".join(
    message.content for message in request.messages if message.role == "tool")]
counter = agent("counter", script, tools=tools, input=Checked, input_guards=[guard])
"""
SILENCE = 'LOGGING = {"version": 1}\n'


@pytest.fixture(scope="module")
def postgres():
    with PostgresServer(max_connections=20) as server:
        yield server


@pytest.fixture(scope="module")
def shop(postgres, tmp_path_factory):
    folder = tmp_path_factory.mktemp("shop")
    with (
        RedisServer(tmp_path_factory.mktemp("redis")) as redis,
        Fleet(folder, redis, by_command=True) as fleet,
    ):
        shutil.rmtree(folder / "agents")
        (folder / "stepwell.toml").unlink()
        shutil.copytree(REPOSITORY / "examples/django_shop", folder, dirs_exist_ok=True)
        for name, more in [("orders/agents.py", PROBES), ("shop/settings.py", SILENCE)]:
            fleet.write(name, (folder / name).read_text() + more)
        fleet.env |= postgres.env | {
            "DJANGO_SETTINGS_MODULE": "shop.settings",
            "CELERY_BROKER_URL": redis.url.removesuffix("/0") + "/1",
            "STEPWELL_REDIS_URL": redis.url,
            "STEPWELL_NAMESPACE": fleet.namespace,
        }
        for command in (["migrate", "--run-syncdb"], ["loaddata", "orders"]):
            manage = [sys.executable, "manage.py", *command]
            subprocess.run(manage, cwd=folder, env=fleet.env, check=True, capture_output=True)
        fleet.start_worker(concurrency=SLOTS)
        yield fleet


def test_no_connection_outlives_its_call_or_goes_stale(shop, postgres):
    def connections():
        return postgres.query("SELECT count(*) FROM pg_stat_activity WHERE datname IS NOT NULL")

    for _ in range(2):
        runs = shop.client.submit_many("counter", [{}] * 3 * SLOTS)
        assert {run.result(PATIENCE).output for run in runs} == {"2 4 2 2"}, shop.logs
        wait_for(lambda: connections() == [(1,)], "only this query's connection to be left")
        postgres.restart()
    assert "Serving complaints, counter" in shop.logs


def test_a_complaint_goes_from_the_view_through_the_agent_to_the_shop_s_own_task(shop):
    port = free_port()
    mailer = shop.spawn("celery", "-A", "shop", "worker", "--pool", "solo", "--without-mingle")
    shop.spawn("manage", "runserver", "--noreload", str(port))

    with httpx2.Client(
        base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=PATIENCE
    ) as web:

        def complain(order):
            with suppress(httpx2.ConnectError):
                return web.post(f"/orders/{order}/complaints", data={"text": "Broken."}).json()

        def answer(complaint):
            shown = web.get(f"/complaints/{complaint['id']}").json()
            return shown["answer"] and shown

        small, large = wait_for(lambda: complain(1), "the server"), complain(2)
        refunded = {"answer": "Order 1 is refunded.", "is_refunded": True}
        assert wait_for(lambda: answer(small), "the answer") == refunded
        [approval] = wait_for(lambda: list(shop.client.approvals.list()), "the approval")
        shop.client.approvals.reject(approval.id, actor="tester")
        assert not wait_for(lambda: answer(large), "the answer")["is_refunded"]

    wait_for(lambda: "$30 is on its way." in mailer.log, "the mail")
    assert "$80" not in mailer.log


WITHOUT_DJANGO = """
import sys
sys.modules.update(django=None, asgiref=None)

from stepwell import define_tool, local_client
from tests.support.agents import agent, call, plan

@define_tool
async def count() -> int:
    "Count."
    return 3

with local_client(agent("clerk", tools=[count])) as client:
    print(client.submit("clerk", plan(call("count"))).result(60).output)
"""


def test_a_run_needs_no_django():
    printed = subprocess.check_output([sys.executable, "-c", WITHOUT_DJANGO], cwd=REPOSITORY)

    assert printed == b'["3"]\n'
