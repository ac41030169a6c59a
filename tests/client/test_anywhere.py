"""One client, shared by forked processes, threads and event loops."""

import asyncio
import gc
import multiprocessing
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import psutil
import pytest

from stepwell import AsyncClient
from stepwell_broker.runs import events
from stepwell_broker.runs.following import readers
from tests.support.agents import agent
from tests.support.waiting import PATIENCE, wait_for

# Enough that some block by themselves, and the others share the watcher.
CROWD = 3 * readers.MOST_BLOCKED
WORDS = [*map(str, range(CROWD))]

echo = agent("echo", [lambda request: request.messages[-1].content])


@pytest.fixture(autouse=True)
def short_blocks(monkeypatch):
    monkeypatch.setattr(events, "LONGEST_BLOCK", 0.2)


def async_client(fleet):
    return AsyncClient(fleet.redis.url, namespace=fleet.namespace)


async def ask(client):
    runs = await client.submit_many("echo", WORDS)
    outcomes = await asyncio.gather(*(run.result(PATIENCE) for run in runs))
    assert [outcome.output for outcome in outcomes] == WORDS


def ask_in_threads(client):
    with ThreadPoolExecutor(CROWD) as threads:
        outputs = threads.map(
            lambda word: client.submit("echo", word).result(PATIENCE).output, WORDS
        )
        assert list(outputs) == WORDS


def exit_code_of_a_fork(work):
    child = multiprocessing.get_context("fork").Process(target=work)
    child.start()
    child.join(PATIENCE)
    child.kill()
    return child.exitcode


def reading_threads():
    names = ("stepwell-reader", "stepwell-listener", "stepwell-asker")
    return [thread for thread in threading.enumerate() if thread.name in names]


def test_both_clients_work_in_a_fork_made_while_every_lock_and_place_is_held(fleet):
    client, shared = async_client(fleet), readers._shared.get()

    def work():
        asyncio.run(ask(client))
        ask_in_threads(fleet.client)
        fleet.client.close()

    work()
    watcher = shared.watcher(fleet.client._store)
    holding, forked = threading.Event(), threading.Event()

    def hold():
        with ExitStack() as held:
            held.enter_context(shared._lock)
            held.enter_context(watcher._changed)
            for store in (fleet.client._store, client._client._store):
                for _ in range(readers.FOR_COMMANDS):
                    held.enter_context(store.connections._pool.get().places)
            holding.set()
            forked.wait(2 * PATIENCE)

    threading.Thread(target=hold).start()
    assert holding.wait(PATIENCE)
    try:
        assert exit_code_of_a_fork(work) == 0
    finally:
        forked.set()
    work()


def test_a_fork_takes_no_answer_from_those_who_wait_in_its_parent(new_fleet):
    fleet = new_fleet()
    runs = fleet.client.submit_many("echo", WORDS)

    def work():
        for run in runs:
            run.cancel()
            assert run.result(PATIENCE).status == "cancelled"
        fleet.client.close()

    with ThreadPoolExecutor(CROWD) as threads:
        waits = [threads.submit(run.result, PATIENCE) for run in runs]
        wait_for(lambda: fleet.redis.raw.keys(f"{fleet.namespace}:*:watchers"), "a watch")
        assert exit_code_of_a_fork(work) == 0
        assert {wait.result().status for wait in waits} == {"cancelled"}


def test_loops_in_several_threads_share_a_client(fleet):
    client = async_client(fleet)
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda _: asyncio.run(ask(client)), range(8)))
    asyncio.run(client.close())


@pytest.mark.parametrize("is_cancelled", [True, False])
def test_closed_loops_leave_no_task_thread_or_socket_behind(new_fleet, is_cancelled):
    fleet = new_fleet()
    client, loops = async_client(fleet), weakref.WeakSet()
    run = client.run(fleet.submit("echo").id)
    wait_for(lambda: not reading_threads(), "earlier tests' readers to end")
    gc.collect()
    files = psutil.Process().num_fds()

    async def leave_waits():
        loops.add(asyncio.get_running_loop())
        waits = [asyncio.create_task(run.result()) for _ in range(CROWD)]
        assert await run.status() == "queued"
        assert not any(wait.done() for wait in waits)

    for _ in range(20):
        if is_cancelled:
            asyncio.run(leave_waits())
        else:
            loop = asyncio.new_event_loop()
            loop.run_until_complete(leave_waits())
            loop.close()
            del loop
    wait_for(lambda: not reading_threads(), "the readers to end")
    asyncio.run(client.close())
    assert psutil.Process().num_fds() <= files
    wait_for(lambda: gc.collect() >= 0 and not loops, "the loops to be freed")
