"""Input far past a limit is refused, by a process that has little memory and CPU time to spare."""

import itertools
import resource

import psutil
import pytest

from stepwell import Client, StepwellError, define_tool
from tests.support.agents import agent, call, plan
from tests.support.fleet import results_in
from tests.support.waiting import PATIENCE

MIB = 2**20


def cap(process, more_bytes, more_seconds):
    memory = process.memory_info().data + more_bytes
    seconds = round(sum(process.cpu_times()[:2])) + more_seconds
    process.rlimit(resource.RLIMIT_DATA, (memory, memory))
    process.rlimit(resource.RLIMIT_CPU, (seconds, seconds))


def nested(depth, width=1):
    """Each level holds the same list `width` times, as aliases in YAML do."""
    value = ["leaf"]
    for _ in range(depth - 1):
        value = [value] * width
    return value


OVERSIZE = {
    "text": (lambda: {"input": "x" * 100 * MIB}, "over .* bytes"),
    "one text many times": (lambda: {"input": {"a": ["x" * MIB] * 5000}}, "over .* bytes"),
    "aliases": (lambda: {"input": nested(20, width=10)}, "over .* bytes"),
    "nesting": (lambda: {"input": nested(100_000)}, "nested more than 64"),
    "nesting by one": (lambda: {"input": nested(65)}, "nested more than 64"),
    "number": (lambda: {"input": 1 << 10 * MIB}, "4096 bits"),
    "headers": (lambda: {"headers": dict.fromkeys(map(str, range(5000)), "x" * MIB)}, "16,384"),
    "user_id": (lambda: {"user_id": "x" * 100 * MIB}, "1 to 512 characters"),
    "budgets": (lambda: {"budgets": map(str, itertools.count())}, "at most 16"),
    "permissions": (lambda: {"permissions": map(str, itertools.count())}, "at most 1,000"),
}


def submit_each():
    with Client() as client:
        client.submit("clerk", nested(64))
        cap(psutil.Process(), 200 * MIB, 10)
        for name, (make, message) in OVERSIZE.items():
            print(name, flush=True)
            with pytest.raises(StepwellError, match=message):
                client.submit("clerk", **{"input": "go"} | make())


@define_tool(effects="read")
def fetch(kind: str) -> str | list:
    """Return too much."""
    return "x" * 50 * MIB if kind == "long" else nested(100_000)


clerk = agent("clerk", tools=[fetch])
rambler = agent("rambler", [lambda request: "x" * 50 * MIB])
spammer = agent("spammer", [lambda request: [call("fetch", kind="long")] * 100_000], tools=[fetch])
nester = agent("nester", [lambda request: call("fetch", kind=nested(100_000))], tools=[fetch])


def test_a_producer_refuses_oversize_input_without_expanding_it(new_fleet):
    fleet = new_fleet()
    fleet.start_worker().stop()

    producer = fleet.spawn("tests.faults.test_oversize")

    assert producer.process.wait(PATIENCE) == 0, producer.log[-2000:]
    assert len(list(fleet.client.runs.list())) == 1


def test_a_worker_refuses_oversize_replies_and_results_and_stores_none(new_fleet):
    fleet = new_fleet()
    worker = fleet.start_worker(concurrency=1)
    assert fleet.run("clerk").status == "succeeded"
    cap(worker.children[0], 300 * MIB, 15)

    assert "over 1,048,576 bytes" in fleet.run("rambler").error.message
    assert "100,000 calls at once" in fleet.run("spammer").error.message
    assert "invalid reply" in fleet.run("nester").error.message
    results = fleet.submit("clerk", plan(call("fetch", kind="long"), call("fetch", kind="deep")))

    assert results.result(PATIENCE).status == "succeeded"
    too_long, too_deep = results_in(results)
    assert "over 1,048,576 bytes" in too_long
    assert "The result is invalid" in too_deep
    assert worker.alive
    raw = fleet.redis.raw
    sizes = [raw.memory_usage(key, 0) for key in raw.scan_iter(f"{fleet.namespace}:*", 10_000)]
    assert sum(filter(None, sizes)) < MIB


if __name__ == "__main__":
    submit_each()
