"""Many runs against a provider that counts its calls, while a worker dies or Redis restarts."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from stepwell import AsyncClient, Context, Model, define_tool
from tests.support.agents import agent
from tests.support.fleet import Fleet
from tests.support.ledger import record
from tests.support.provider_server import ProviderServer, Reply
from tests.support.waiting import PATIENCE

RUNS = 200
# Long enough that a busy machine alone never costs a worker its lease.
STEADY = {"lease": 6, "resend_grace": 0.5, "retry_delay": 0.02}


@define_tool(effects="none")
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@define_tool(effects="write")
def post(a: int, b: int, ctx: Context) -> int:
    """Add two numbers, on the record."""
    record("post", ctx, call_id=ctx.call_id)
    return a + b


adder = agent("adder", model=Model("adder", auth="local"), tools=[add])
poster = agent("poster", model=Model("poster", auth="local"), tools=[post])


def add_twice(request):
    asked = next(message["content"] for message in request.messages if message["role"] == "user")
    total = int([asked, *request.results][-1])
    tool = request.json["tools"][0]["function"]["name"]
    return Reply(str(total)) if request.turn == 2 else Reply(calls=[(tool, {"a": total, "b": 1})])


@pytest.fixture
def provider():
    with ProviderServer() as server:
        server.script("adder", add_twice)
        server.script("poster", add_twice)
        yield server


def local(provider):
    return f'[providers.local]\napi = "openai-chat"\nbase_url = "{provider.url}"\nfree = true\n'


def submit_all(fleet, name):
    return fleet.client.submit_many(name, [str(number) for number in range(RUNS)])


def assert_all_are_right(runs):
    outcomes = [run.result(PATIENCE) for run in runs]
    assert [outcome.error for outcome in outcomes if outcome.error] == []
    assert [outcome.output for outcome in outcomes] == [str(number + 2) for number in range(RUNS)]


def test_200_runs_make_exactly_600_model_calls_and_outlive_a_kill(provider, redis_server, tmp_path):
    module = "tests.faults.test_load"
    with Fleet(tmp_path, redis_server, module, local(provider), STEADY) as fleet:
        doomed, _ = fleet.start_workers(2, concurrency=8)
        assert_all_are_right(submit_all(fleet, "adder"))
        assert len(provider.requests("adder")) == 600

        # Held at the provider until all 16 slots are in a call, so the kill can't miss.
        midway = threading.Event()
        provider.script(
            "adder", *[add_twice] * 300, lambda r: midway.wait(PATIENCE) and add_twice(r)
        )
        runs = submit_all(fleet, "adder")
        provider.wait_for("adder", 316, PATIENCE)
        doomed.kill()
        midway.set()

        assert_all_are_right(runs)
        assert len(provider.requests("adder")) == 608


def test_redis_restarting_twice_under_load_costs_no_worker_run_or_write(
    provider, new_fleet, own_redis
):
    fleet = new_fleet(redis=own_redis, settings=local(provider), timing=STEADY)
    workers = fleet.start_workers(2)
    runs = submit_all(fleet, "poster")

    has_connected = threading.Event()

    async def wait_in_asyncio():
        async with AsyncClient(own_redis.url, namespace=fleet.namespace) as client:
            run = client.run(runs[-1].id)
            await run.status()
            has_connected.set()
            return await run.result(PATIENCE)

    with ThreadPoolExecutor() as waiters:
        waited = waiters.submit(runs[-1].result, PATIENCE)
        awaited = waiters.submit(asyncio.run, wait_in_asyncio())
        followed = waiters.submit(list, runs[-1].events(timeout=PATIENCE))
        provider.wait_for("poster", 50, PATIENCE)
        assert has_connected.wait(PATIENCE)
        own_redis.restart()
        provider.wait_for("poster", len(provider.requests("poster")) + 5, PATIENCE)
        own_redis.restart()
        assert not waited.done()

        assert_all_are_right(runs)

    assert waited.result().output == awaited.result().output == str(RUNS + 1)
    assert followed.result() == list(runs[-1].events())
    assert all(worker.alive for worker in workers)
    assert len(provider.requests("poster")) == 600
    calls = [entry["call_id"] for entry in fleet.ledger("post")]
    assert len(calls) == len(set(calls)) == 400
