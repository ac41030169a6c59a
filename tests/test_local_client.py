"""Agents served in the caller's own process, with no project and no worker."""

import asyncio
import subprocess
import sys
import threading

import psutil
import pytest

from stepwell import define_tool, local_client
from tests.support.agents import agent, call, plan
from tests.support.waiting import PATIENCE, wait_for

SCRIPT = """
import threading
from stepwell import ToolCall, define_agent, define_tool, local_client
from stepwell.testing import scripted_model

started = threading.Event()

@define_tool(effects="write")
def hang() -> str:
    "Never return."
    started.set()
    threading.Event().wait()

model = scripted_model([ToolCall("hang", {})])
desk = define_agent(name="desk", description="A.", instructions="A.", model=model, tools=[hang])
with local_client(desk) as client:
    client.submit(desk, "go")
    assert started.wait(50)
"""


@define_tool(effects="read")
async def add(a: int, b: int) -> int:
    """Add."""
    return a + b


adder = agent("adder", tools=[add])


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def step_threads():
    return [
        one for one in threading.enumerate() if one.name in ("stepwell-leases", "stepwell-local")
    ]


def test_it_works_under_a_running_loop_whatever_redis_is_configured_and_leaves_nothing(
    tmp_path, monkeypatch
):
    monkeypatch.setenv("STEPWELL_REDIS_URL", f"unix://{tmp_path}/no-such.sock")
    monkeypatch.setenv("STEPWELL_REPLICAS", "2")

    async def cell():
        with local_client(adder) as client:
            runs = client.submit_many(adder, [plan(call("add", a=n, b=1)) for n in range(300)])
            server = psutil.Process(pid_of(client))
            return server, [run.result(PATIENCE).output for run in runs]

    server, outputs = asyncio.run(cell())

    assert outputs == [f'["{n + 1}"]' for n in range(300)]
    wait_for(lambda: not server.is_running() and not step_threads(), "all of it to stop")
    assert list(tmp_path.iterdir()) == []


def pid_of(client):
    return int(client._store.call("INFO", "server").split(b"process_id:")[1].split()[0])


def test_a_script_exits_in_silence_while_a_tool_is_still_at_work():
    done = subprocess.run(
        [sys.executable, "-c", SCRIPT], capture_output=True, text=True, timeout=PATIENCE
    )
    assert (done.returncode, done.stderr) == (0, "")
