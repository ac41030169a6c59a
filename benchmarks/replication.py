"""What waiting for replicas costs: `python -m benchmarks.replication`."""

import itertools
import statistics
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from unittest.mock import patch

import click

from benchmarks.plan import Plan
from benchmarks.results import describe_setting
from benchmarks.stand_in import StandIn, stand_in
from benchmarks.workload import check, new_jobs
from stepwell import Client, StepwellError
from tests.support.fleet import Fleet
from tests.support.redis_server import RedisServer
from tests.support.replicated_redis import ReplicatedRedis

PROVIDERS = """
[limits]
max_cost_micros = 1_000_000
[providers.free]
api = "openai-chat"
base_url = "{url}"
free = true
[providers.paid]
api = "openai-chat"
base_url = "{url}"
prices.stand-in = {{ input = 1, output = 1 }}
"""
AGENTS = '''
from stepwell import define_agent, define_tool


def add(a: int, b: int) -> int:
    """Add two whole numbers."""
    return a + b


reader, writer = (
    define_agent(
        name=name, description="Adds.", instructions="Add.", model="stand-in", auth=auth,
        tools=[define_tool(effects=effects)(add)],
    )
    for name, auth, effects in [("reader", "free", "none"), ("writer", "paid", "write")]
)
'''
ALONE, UNWAITED, WAITED, DEGRADED = SETUPS = (
    "One Redis",
    "Two replicas, `replicas = 0`",
    "Two replicas",
    "Two replicas, one of them down",
)
FAULTS: dict[str, Callable[[Any], object]] = {
    "A replica is killed": lambda redis: redis.replicas[0].kill(),
    "A replica freezes": lambda redis: redis.replicas[0].freeze(),
    "The master is killed": lambda redis: redis.master.kill(),
    "The master freezes": lambda redis: redis.master.freeze(),
    "`SENTINEL FAILOVER`": lambda redis: redis.order_failover(),
}


@contextmanager
def servers(kind: Any) -> Iterator[tuple[Path, Any]]:
    # /tmp is often held in memory, where a sync to disk would cost nothing.
    with (
        tempfile.TemporaryDirectory(prefix="stepwell-bench-", dir="/var/tmp") as folder,
        kind(Path(folder), "--appendfsync", "always") as redis,
    ):
        yield Path(folder), redis


def measure(setup: str, model: StandIn, runs: int) -> dict[tuple[str, str], float]:
    env, figures = {"STEPWELL_REPLICAS": "0"} if setup == UNWAITED else {}, {}
    with (
        servers(RedisServer if setup == ALONE else ReplicatedRedis) as (folder, redis),
        patch.dict("os.environ", env),
        Fleet(folder, redis, None, PROVIDERS.format(url=model.base_url), {}, env) as fleet,
    ):

        def seconds_for(agent: str, how_many: int) -> float:
            model.reset()
            jobs, began = new_jobs(how_many), time.perf_counter()
            submitted = fleet.client.submit_many(agent, [job.prompt for job in jobs])
            answers = [run.result(120).output for run in submitted]
            took = time.perf_counter() - began
            check(jobs, answers, model.calls())
            return took

        fleet.write("agents/adders.py", AGENTS)
        fleet.start_worker(concurrency=256)
        if setup == DEGRADED:
            redis.replicas[0].kill()
        for agent in ("reader", "writer"):
            seconds_for(agent, 50)
            alone = [seconds_for(agent, 1) for _ in range(50)]
            figures[agent, "ms"] = 1000 * statistics.median(alone)
            figures[agent, "rate"] = runs / seconds_for(agent, runs)
    return figures


def longest_pause(fault: Callable[[Any], object], seconds: float = 16) -> float:
    """Return the longest time between two accepted submits."""
    with servers(ReplicatedRedis) as (_, redis), Client(redis.url) as client:

        def submit() -> list[float]:
            accepted = [time.monotonic()]
            while accepted[-1] < accepted[0] + seconds:
                with suppress(StepwellError):
                    client.submit("reader", "1")
                    accepted.append(time.monotonic())
                time.sleep(0.02)
            return accepted

        with ThreadPoolExecutor(1) as thread:
            accepted = thread.submit(submit)
            time.sleep(1)
            fault(redis)
        return max(after - before for before, after in itertools.pairwise(accepted.result()))


@click.command(help=__doc__)
@click.option("--rounds", type=click.IntRange(1), default=3, show_default=True)
@click.option("--runs", type=click.IntRange(1), default=500, show_default=True)
@click.option("--pauses", is_flag=True, help="Measure instead how long each fault stops submits.")
def main(rounds: int, runs: int, pauses: bool) -> None:
    click.echo(describe_setting(Plan((), ())) + "\n")
    if pauses:
        click.echo("| Fault | Submits stop for |\n|---|---|")
        for name, fault in FAULTS.items():
            pause = statistics.median(longest_pause(fault) for _ in range(rounds))
            click.echo(f"| {name} | {pause:.1f} s |")
        return
    found = defaultdict(list)
    with stand_in() as model:
        for _, setup in itertools.product(range(rounds), SETUPS):
            found[setup].append(measure(setup, model, runs))
    click.echo("| Set-up | Reads: ms a run | Runs a second | Writes: ms a run | Runs a second |")
    click.echo("|---|---|---|---|---|")
    for setup, measured in found.items():
        medians = (statistics.median(one[key] for one in measured) for key in measured[0])
        click.echo(f"| {setup} | {' | '.join(f'{median:.0f}' for median in medians)} |")


if __name__ == "__main__":
    main()
