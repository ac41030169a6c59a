"""How many steps a second one Redis takes, from senders that cost next to nothing.

They replay the scripts of one real run, under new ids, as workers and a producer would send them.
"""

import codecs
import re
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import hiredis

from benchmarks.deployment import Deployment, deployment
from benchmarks.findings import Finding
from benchmarks.plan import Plan
from benchmarks.stand_in import StandIn
from benchmarks.workload import BenchmarkError, new_jobs
from stepwell_broker.redis.scripts import Script

Command = list[bytes]

_WORD = re.compile(rb'"((?:[^"\\]|\\.)*)"')
_FEED = Script("queue/feed").sha.encode()
# A run's id is this, with four digits for its place in its group.
_ANY_GROUP = b"run_" + b"f" * 16
# (runs that share each script, senders). A worker at full speed groups about eight.
_SHAPES = {"grouped by 8": (8, 4), "none grouped": (1, 16)}


def _record(stepwell: Deployment) -> tuple[bytes, int, list[Command]]:
    """Return a run's id, its steps, and the calls of scripts that name it."""
    stepwell.answer(new_jobs(2))
    monitor = stepwell.redis.connection_pool.make_connection()
    monitor.send_command("MONITOR")
    monitor.read_response()
    [run] = stepwell.submit(jobs := new_jobs(1))
    stepwell.collect([run])
    stepwell.redis.echo("recorded")
    commands = []
    while b"recorded" not in (line := monitor.read_response()):
        if b'"EVALSHA"' in line and run.id.encode() in line:
            commands.append([codecs.escape_decode(word)[0] for word in _WORD.findall(line)])
    monitor.disconnect()
    return run.id.encode(), jobs[0].steps, commands


def _round_trips(run_id: bytes, recorded: Sequence[Command], group: int) -> list[list[Command]]:
    run_ids = [b"%b%04x" % (_ANY_GROUP, place) for place in range(group)]

    def for_all(command: Command, shared: int) -> Command:
        own = [word.replace(run_id, one) for one in run_ids for word in command[shared:]]
        return command[:shared] + own

    (submit, *steps), prefix, count = recorded, recorded[0][3], b"%d" % group
    pop = [b"LMPOP", b"1", prefix + b"celery:stepwell", b"RIGHT", b"COUNT", count]
    events = [b"%brun:%b:events" % (prefix, one) for one in run_ids]
    return [
        [for_all(submit, 5)],
        [[b"EVALSHA", _FEED, b"0", prefix, count, b"stepwell"], pop],
        *([for_all(command, 4)] for command in steps),
        [[b"XRANGE", key, b"1-0", b"1-0"] for key in events],
    ]


def _send(connection: Any, trips: Sequence[Sequence[Command]], groups: range, sender: int) -> None:
    # Each sender has a namespace of its own, so that it is fed its own runs.
    prefix = trips[0][0][3]
    own = b"%0*d:" % (len(prefix) - 1, sender)
    packed = [b"".join(hiredis.pack_command(tuple(one)) for one in trip) for trip in trips]  # type: ignore[arg-type]
    # A step's record begins with the same word, which there names the queue.
    packed = [re.sub(prefix + rb"(?!\w+ )", own, trip) for trip in packed]
    for group in groups:
        for commands, trip in zip(trips, packed, strict=True):
            connection.send_packed_command([trip.replace(_ANY_GROUP, b"run_%016x" % group)])
            replies = [connection.read_response() for _ in commands]
        if not all(b"succeeded" in repr(outcome).encode() for outcome in replies):
            raise BenchmarkError(f"A replayed run did not succeed: {replies}")


def capacity(model: StandIn, plan: Plan) -> list[Finding]:
    findings = []
    for shape, (group, senders) in _SHAPES.items():
        with deployment(model, "always") as stepwell:
            stepwell.start_workers()
            run_id, steps, recorded = _record(stepwell)
            stepwell.stop_workers()
            trips = _round_trips(run_id, recorded, group)
            groups = range(max(1, plan.sized(8000) // group // senders))
            links = [stepwell.redis.connection_pool.make_connection() for _ in range(senders)]
            cpu, began = stepwell.store.process.cpu_seconds(), time.perf_counter()
            with ThreadPoolExecutor(senders) as threads:
                sent = [threads.submit(_send, one, trips, groups, n) for n, one in enumerate(links)]
            seconds = time.perf_counter() - began
            for future, link in zip(sent, links, strict=True):
                link.disconnect()
                future.result()
            share = (stepwell.store.process.cpu_seconds() - cpu) / seconds
        label = f"Steps that one Redis takes with fsync always, commits {shape}"
        rate = steps * group * len(groups) * senders / seconds
        findings.append(Finding(label, rate, "a second", detail=f"at {share:.0%} of a core"))
    return findings
