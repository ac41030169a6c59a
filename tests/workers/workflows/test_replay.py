"""For any order of results, a replay from any point makes the calls that the live run made."""

import asyncio
import json
from contextlib import suppress
from random import Random

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel

from stepwell import CallFailed, Context, Flow, define_tool, define_workflow
from stepwell_broker.runs.records import decode_entry
from stepwell_shared.machine.history import Entry, Issue, Restart, Unfinished
from stepwell_shared.machine.state import Call
from stepwell_shared.records.messages import ToolCall
from stepwell_workers.workflows import loop, running
from stepwell_workers.workflows.earlier import results_to_void
from stepwell_workers.workflows.replay import Diverged
from stepwell_workers.workflows.runtime import new_replay
from tests.workers.workflows.books import echo


@define_workflow(tools=[echo])
async def tangle(flow: Flow) -> list:
    """Use all of asyncio that is promised, with arguments that show the order of everything."""
    log, slots = [], asyncio.Semaphore(2)

    async def note(label):
        asked = f"{label} {len(log)} {flow.now():%S.%f} {flow.random.random():.3}"
        with suppress(CallFailed):
            log.append(await flow.call(echo, asked))

    async def limited(label):
        async with slots:
            with suppress(TimeoutError):
                async with asyncio.timeout(0.05):
                    await note(label)
                    await note(f"after {label}")

    async def racing():
        tasks = [asyncio.create_task(note(f"race {number}")) for number in range(12)]
        done, pending = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        for task in pending:
            task.cancel()
        await note([tasks.index(task) for task in (*done, *pending)])

    async def aborted():
        async def fail():
            await asyncio.sleep(0.02)
            raise LookupError

        with suppress(ExceptionGroup):
            async with asyncio.TaskGroup() as group:
                for part in (note("a"), fail(), note("b"), limited("c")):
                    group.create_task(part)

    await asyncio.gather(racing(), aborted(), *map(limited, "xyz"))
    return log


@define_workflow(tools=[echo])
async def payroll(flow: Flow) -> list:
    """Make two calls for each of several, a few at a time, and fail if any did."""
    slots = asyncio.Semaphore(2)

    async def settle(number):
        async with slots:
            first = await flow.call(echo, f"{number} {flow.uuid()}")
            return await flow.call(echo, f"after {first}")

    if flow.random.random() < 0.5:
        return await asyncio.gather(*map(settle, range(6)))
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(settle(number)) for number in range(6)]
    return [task.result() for task in tasks]


def fed(replay, entries, before=0):
    replay.add([decode_entry(msgspec.json.encode(one)) for one in entries], before)
    assert replay.read(60) and replay.loop.failure is None
    return replay


class LiveRun:
    """A worker that reads and issues any part of what it could, as calls end at random."""

    def __init__(self, workflow, random):
        self.workflow, self.random, self.now = workflow, random, 1000
        self.history = [Entry("user", "{}", at=self.now, seed=str(random.random()))]
        self.replay, self.open, self.withdrawn = new_replay(workflow, Context()), {}, set()
        self.standings, self.made, self.steps = [], [], 0

    def to_the_end(self):
        while not fed(self.replay, self.history[self.replay.position :]).is_over:
            self.standings.append((len(self.history), standing(self.replay)))
            for _ in range(self.random.randrange(2)):
                self.happen()
            self.issue()
            for _ in range(self.random.randrange(3)):
                self.happen()
        return self.replay.main

    def issue(self):
        replay = self.replay
        requests = replay.next_requests(self.random.randint(1, 8))
        steps = []
        for one in requests:
            self.steps += not one.unfinished
            steps.append(one.step if one.unfinished else f"t0_{self.steps}")
            self.open[steps[-1]] = one.arguments["value"]
        self.withdrawn.update(replay.to_withdraw)
        paths = tuple(one.path for one in requests)
        record = Issue(replay.position, replay.asked, (*steps,), paths, (*replay.to_withdraw,))
        calls = tuple(ToolCall(one.name, one.arguments) for one in requests)
        self.history.append(Entry("assistant", calls=calls, issue=record))

    def happen(self):
        self.now += self.random.randrange(15)
        if not self.open or self.random.random() < 0.1:
            self.history.append(Entry("assistant", at=self.now))
            return
        step = self.random.choice([*self.open])
        self.end(
            step,
            self.random.choice(
                ["ok"] * 7 + ["error"] + ["withdrawn"] * 9 * (step in self.withdrawn)
            ),
        )

    def end(self, step, status):
        value, left = self.open.pop(step), None
        self.withdrawn.discard(step)
        if status == "ok":
            self.made.append(value)
        else:
            left = Unfinished("run", Call("echo"))
        fields = {"at": self.now, "step": step, "status": status, "unfinished": left}
        self.history.append(Entry("tool", json.dumps(value), **fields))

    def resume(self, error):
        failures = getattr(error, "exceptions", [error])
        uncaught = Issue(self.replay.fed, uncaught=tuple(one.step for one in failures))
        self.history.append(Entry("assistant", issue=uncaught))
        for step in [*self.open]:
            self.end(step, self.random.choice(["ok", "unfinished"]))
        restart = Restart(results_to_void(self.history, 0), timeouts=self.replay.timeouts)
        self.history.append(Entry("assistant", at=self.now, restart=restart))
        self.replay.close()
        self.replay, self.standings = new_replay(self.workflow, Context()), []


def standing(replay):
    asked = [(one.path, one.arguments, one.is_cancelled) for one in replay.unissued]
    return asked, [*replay.open], [*replay.to_withdraw], replay.wake_at


def check_replays(live):
    for length, then in live.random.sample(live.standings, min(5, len(live.standings))):
        replay = fed(new_replay(live.workflow, Context()), live.history[:length])
        try:
            assert standing(replay) == then
        finally:
            replay.close()
    whole = fed(new_replay(live.workflow, Context()), live.history)
    assert whole.main.result() == live.replay.main.result()
    whole.close()
    live.replay.close()


@settings(max_examples=200)
@given(st.randoms(use_true_random=True))
def test_a_replay_from_any_point_stands_where_the_live_run_stood(random):
    live = LiveRun(tangle, random)
    live.to_the_end()
    check_replays(live)


@settings(max_examples=200)
@given(st.randoms(use_true_random=True))
def test_however_often_it_fails_and_is_resumed_each_call_is_made_once(random):
    live = LiveRun(payroll, random)
    while error := live.to_the_end().exception():
        live.resume(error)

    assert len(live.made) == len(set(live.made)) == 12
    assert sorted(live.replay.main.result()) == sorted(one for one in live.made if "after" in one)
    check_replays(live)


def test_the_check_notices_tasks_that_are_ordered_by_their_addresses(monkeypatch):
    monkeypatch.setattr(loop._Numbered, "__hash__", lambda self: id(self) >> 4)

    with pytest.raises((Diverged, AssertionError)):
        for seed in range(50):
            live = LiveRun(tangle, Random(seed))
            live.to_the_end()
            check_replays(live)


class Labelled(BaseModel):
    labels: list[frozenset[str]]


@define_tool(effects="none")
def label(one: Labelled, more: set[str]) -> None:
    """Take sets."""


def test_a_set_among_the_arguments_has_one_order_in_every_process():
    letters = [*"abcdefghijklmnop"]

    @define_workflow(tools=[label], description="Passes sets.")
    async def labelling(flow: Flow) -> None:
        await flow.call(label, Labelled(labels=[letters]), {*letters})

    replay = fed(new_replay(labelling, Context()), [Entry("user", "{}", at=1, seed="a")])

    [request] = replay.unissued
    replay.close()
    assert request.arguments == {"one": {"labels": [letters]}, "more": letters}


def test_a_guarded_workflows_exception_is_never_quoted():
    @define_workflow(output_guards=[lambda value, ctx: None], description="Raises.")
    async def leaking(flow: Flow) -> None:
        raise ExceptionGroup("both", [LookupError("4111"), CallFailed("no", step="t0_1")])

    start = Entry("user", "{}", at=1, seed="a")
    issue = Entry("assistant", calls=(ToolCall("a", {}),), issue=Issue(1, 1, ("t0_1",), ("#1",)))

    assert running.check_history(leaking, Context(), [start], 0)[1].words == "LookupError"
    with pytest.raises(Diverged, match=r"It raised LookupError$"):
        running.check_history(leaking, Context(), [start, issue], 0)
