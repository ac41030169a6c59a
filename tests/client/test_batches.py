"""Batches whose runs a worker does."""

import asyncio
from secrets import token_hex

import pytest

from stepwell import AsyncClient, Limits, StepwellError
from tests.support.waiting import PATIENCE
from tests.workers.restarts.test_workflows import RICH, payroll  # noqa: F401
from tests.workers.workflows.books import clerk, paid_to, reader  # noqa: F401


@pytest.fixture
def name():
    return f"may/{token_hex(4)} ü"


def agreed(client, name):
    """Return a batch's counts and cost, once its runs have ended and are seen to add up to them."""
    outcomes = [client.run(run.id).result(PATIENCE) for run in client.runs.list(batch=name)]
    batch, statuses = client.batches.get(name), [one.status for one in outcomes]
    assert batch.counts == {status: statuses.count(status) for status in batch.counts}
    assert batch.total == batch.ended == len(outcomes)
    assert batch.cost_micros == sum(one.cost_micros for one in outcomes)
    return {status: count for status, count in batch.counts.items() if count}, batch.cost_micros


def test_children_cost_once_through_a_resume_and_a_fork_is_in_no_batch(fleet, name):
    client, vendors = fleet.client, [f"{kind}-{name}" for kind in ("a", "b", "c", "refused")]
    inputs = [{"vendors": some, "how": "all"} for some in (vendors[:2], vendors[2:])]
    good, bad = client.submit_many("payroll", inputs, batch=name, user_id="ana", limits=RICH)
    assert agreed(client, name) == ({"succeeded": 1, "failed": 1}, 40)
    assert [run.id for run in client.runs.list(status="failed", user_id="ana", batch=name)] == [
        bad.id
    ]
    assert {child.batch for child in good.inspect().children} == {name}

    change = client.batches.resume(name)
    assert (change.changed, change.skipped, change.refused) == (1, 1, 0)
    assert agreed(client, name) == ({"succeeded": 2}, 40)
    assert [run.id for run in client.runs.list(batch=name)] == [bad.inspect().resumed_as, good.id]
    assert [len(paid_to(fleet, vendor)) for vendor in vendors] == [1] * 4

    fork = good.fork("t0_1")
    fleet.approvals(fork, 2)
    fork.cancel()
    assert fork.result(PATIENCE).cost_micros == 20 and fork.inspect().batch is None
    assert agreed(client, name) == ({"succeeded": 2}, 40)


def test_a_blocked_batch_goes_on_under_new_limits_and_budgets(fleet, name):
    client, inputs = fleet.client, [{"vendors": ["a", "b", "c"], "how": "gather"}] * 3
    client.submit_many("payroll", inputs, batch=name, limits=Limits(max_cost_micros=15))
    assert agreed(client, name) == ({"blocked": 3}, 30)
    client.budgets.set(name, 1000)
    # An iterator must serve every run, and not the first alone.
    client.batches.resume(name, limits=Limits(max_cost_micros=30), budgets=iter([name]))
    assert agreed(client, name) == ({"succeeded": 3}, 90)
    assert client.budgets.get(name).spent_micros == 60


def test_a_cancel_waits_for_a_started_write_and_counts_its_run_once(fleet, name):
    async def cancel_twice():
        client = AsyncClient.from_client(fleet.client)
        inputs = [{"vendors": ["slow-batch"], "how": "all"}]
        [run] = await client.submit_many(
            "payroll", inputs, batch=name, idempotency_keys=[name], limits=RICH
        )
        fleet.wait_for_entries("pay", run)
        changes = [(await client.batches.cancel(name)).changed for _ in range(2)]
        assert (await client.batches.list().page()).items[0] == await client.batches.get(name)
        batch = await client.batches.get(name)
        return changes, batch.ended, batch.counts["running"]

    assert asyncio.run(cancel_twice()) == ([1, 0], 0, 1)
    fleet.release("slow-batch")
    assert agreed(fleet.client, name) == ({"cancelled": 1}, 10)


def test_a_key_names_one_run_whichever_call_or_batch_it_comes_in(fleet, name):
    alone = fleet.submit("reader", "a", idempotency_key=name, limits=RICH)
    runs = fleet.client.submit_many(
        "reader", ["a", "b"], limits=RICH, batch=name, idempotency_keys=[name, f"{name}2"]
    )
    assert runs[0].id == alone.id and alone.result(PATIENCE)
    assert agreed(fleet.client, name) == ({"succeeded": 1}, 10)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"idempotency_keys": ["k"]}, "fewer keys than inputs"),
        ({"idempotency_keys": []}, "fewer keys than inputs"),
        ({"idempotency_keys": iter(str, None)}, "more keys than inputs"),
        ({"idempotency_keys": ["k", "k"]}, r"keys\[1\]: 'k' is also the key of inputs\[0\]"),
        ({"idempotency_keys": ["k", 2]}, r"keys\[1\]: give valid text"),
        ({"idempotency_keys": {"k", "l"}}, "give a list"),
        ({"idempotency_keys": "kl"}, "give a list"),
        ({"idempotency_key": "k"}, "or idempotency_keys"),
        ({"batch": ""}, "batch: give valid text"),
    ],
)
def test_bad_keys_queue_nothing(fleet, name, options, words):
    with pytest.raises(StepwellError, match=f"INVALID_INPUT.*{words}"):
        fleet.client.submit_many("reader", ["a", "b"], **{"batch": name} | options)
    for act in (fleet.client.batches.get, fleet.client.batches.cancel, fleet.client.batches.resume):
        with pytest.raises(StepwellError, match="NOT_FOUND: there is no batch"):
            act(name)
