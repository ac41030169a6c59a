"""A worker keeps its own threads on one core, and leaves users' code all of them."""

import os
import sys

import pytest

from stepwell import define_tool
from tests.support.agents import agent, call, plan

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or len(os.sched_getaffinity(0)) < 2, reason="needs Linux and two cores"
)


@define_tool(effects="none")
def count() -> int:
    """Count the cores that this tool may use."""
    return len(os.sched_getaffinity(0))


@define_tool(effects="none")
async def count_async() -> int:
    """Count the cores that this tool may use."""
    return len(os.sched_getaffinity(0))


counter = agent("counter", tools=[count, count_async])


@pytest.mark.parametrize("one_core", [True, False])
def test_tools_get_every_core_whether_or_not_the_worker_keeps_to_one(new_fleet, one_core):
    cores, fleet = len(os.sched_getaffinity(0)), new_fleet(by_command=True)
    worker = fleet.start_worker(env={"STEPWELL_ONE_CORE": str(one_core)})

    outcome = fleet.run("counter", plan(call("count"), call("count_async"), call("count")))

    assert outcome.output == f'["{cores}", "{cores}", "{cores}"]'
    assert len(os.sched_getaffinity(worker.children[0].pid)) == (1 if one_core else cores)
