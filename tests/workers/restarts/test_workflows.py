"""Resuming and forking a workflow, and deploying new code under one."""

import asyncio
from secrets import token_hex

import pytest

from stepwell import CallFailed, Flow, Limits, StepwellError, define_workflow
from stepwell.testing import replay, save_history
from tests.support.agents import call, plan
from tests.support.fleet import QUICK
from tests.support.waiting import PATIENCE, awaited_by, wait_for
from tests.workers.workflows.books import *  # noqa: F403
from tests.workers.workflows.books import TOOLS, echo, paid, paid_to, pay, reader
from tests.workers.workflows.test_workflows import _make, output_of

RICH = Limits(max_cost_micros=1_000_000)


async def _all(how, coroutines):
    if how == "gather":
        return await asyncio.gather(*coroutines)
    if how == "group":
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(one) for one in coroutines]
        return [task.result() for task in tasks]
    results = await asyncio.gather(*coroutines, return_exceptions=True)
    if failures := [one for one in results if isinstance(one, Exception)]:
        raise ExceptionGroup("some failed", failures)
    return results


@define_workflow(tools=TOOLS, agents=[reader])
async def payroll(vendors: list[str], how: str, flow: Flow) -> list[str]:
    """Read and pay, a few at a time, each with a memo that is drawn at random."""
    slots = asyncio.Semaphore(3)

    async def settle(vendor):
        async with slots:
            invoice = await flow.delegate(reader, vendor)
            return (await flow.call(pay, invoice.vendor, str(flow.uuid()))).vendor

    return await _all(how, [settle(vendor) for vendor in vendors])


@define_workflow(tools=TOOLS, agents=[reader, "clerk"])
async def in_turn(calls: list, flow: Flow) -> list:
    """Make calls one after another. One that is marked is allowed to fail."""
    results = []
    for name, arguments, *may_fail in calls:
        try:
            results.append(await _make(flow, name, arguments))
        except CallFailed:
            if not may_fail:
                raise
    return results


@define_workflow(tools=TOOLS)
async def stamped(vendors: list[str], flow: Flow) -> list:
    """Put a count in each payment, which depends on the order in which they are made."""
    slot, count = asyncio.Lock(), iter(range(9))

    async def settle(vendor):
        async with slot:
            await flow.call(pay, vendor, str(next(count)))
            next(count)

    return await _all("all", [settle(vendor) for vendor in vendors])


@define_workflow(tools=TOOLS)
async def shortened(flow: Flow) -> None:
    """Leave out what was the last call."""
    if not flow.changed("no-echo"):
        await flow.call(echo, 1)


@pytest.fixture
def name():
    return token_hex(4)


def failed(run, status="failed"):
    assert run.result(PATIENCE).status == status, run.result()
    return run


def doing(fleet, *calls, **options):
    return fleet.submit("in_turn", {"calls": calls}, **options)


@pytest.mark.parametrize("how", ["gather", "group", "all"])
def test_a_resume_pays_only_what_is_left_and_reads_nothing_twice(fleet, name, how):
    vendors = [
        f"{'refused' if number in (2, 4) else 'fine'}-{name}{number}" for number in range(12)
    ]
    line = [failed(fleet.submit("payroll", {"vendors": vendors, "how": how}, limits=RICH))]

    while line[-1].result(PATIENCE).status == "failed" and len(line) < 4:
        line.append(line[-1].resume())

    assert output_of(line[-1]) == vendors and paid(fleet, *line) == sorted(vendors)
    assert len(line) == 2 or how != "all"
    tries = [one for one in fleet.ledger("try") if one["vendor"] == vendors[2]]
    assert len(tries) == 2 and tries[0]["key"] == tries[1]["key"]
    reads = [one for one in fleet.ledger("read") if name in one["document"]]
    # A model call that the end cut short is charged, and made again.
    assert line[-1].result().cost_micros - line[-1].result().unconfirmed_micros == 120
    assert len(reads) <= line[-1].result().cost_micros / 10


def test_a_resume_is_a_new_run_and_the_old_outcome_stands(fleet, name):
    old = failed(doing(fleet, ["pay", {"vendor": f"refused-{name}"}], user_id="ana"))

    new = old.resume()

    assert old.resume().id == new.id != old.id and len(output_of(new)) == 1
    assert (old.status(), old.inspect().resumed_as) == ("failed", new.id)
    assert (new.inspect().resumed_from, new.inspect().user_id) == (old.id, "ana")
    with pytest.raises(StepwellError, match=r"CONFLICT: .* ended as succeeded"):
        new.resume()


def test_a_failure_that_was_caught_and_a_rejection_stand(fleet, name):
    caught = ["pay", {"vendor": f"refused-{name}"}, "may fail"]
    old = doing(fleet, caught, ["pay_on_approval", {"vendor": name}])
    fleet.client.approvals.reject(fleet.approvals(old)[0].id, actor="ana")

    new = failed(failed(old).resume())

    assert "rejected" in new.result().error.message
    assert not fleet.ledger("try", new) and not new.inspect().steps


def test_only_the_wait_of_a_write_reopens(fleet, name):
    old = failed(doing(fleet, ["export", {"topic": name, "timeout": 0.05}]))
    fleet.client.notify(name, {"rows": 3})

    new = old.resume()

    assert output_of(new) == [{"rows": 3}]
    assert len(fleet.ledger("export", old)) == 1 and not fleet.ledger("export", new)


def test_a_call_in_doubt_goes_to_the_pending_queue_first(fleet, name):
    old = failed(doing(fleet, ["pay", {"vendor": f"lost-{name}"}]), "outcome_unknown")

    interrupted = old.resume()
    assert fleet.approvals(interrupted)[0].kind == "doubt"
    interrupted.cancel()
    new = failed(interrupted, "outcome_unknown").resume()
    [doubt] = fleet.approvals(new)
    assert len(paid_to(fleet, f"lost-{name}")) == 1
    fleet.client.approvals.resolve(doubt.id, actor="ana", action="retry")

    assert output_of(new)[0]["key"] == fleet.ledger("pay", old)[0]["key"] == doubt.call_id


def test_a_pending_approval_is_asked_again_and_a_child_goes_on(fleet, name):
    below = plan(call("pay", vendor=name), call("pay_on_approval", vendor=f"{name}-2"))
    old = doing(fleet, ["clerk", below])
    fleet.approvals(old)
    old.cancel()

    new = failed(old, "cancelled").resume()
    fleet.client.approvals.approve(fleet.approvals(new)[0].id, actor="ana")

    assert name in output_of(new)[0]
    assert len(paid_to(fleet, name)) == len(paid_to(fleet, f"{name}-2")) == 1
    assert new.inspect().children[0].resumed_from == old.inspect().children[0].id


def test_what_was_spent_counts_against_the_new_limit(fleet, name):
    calls = [["reader", name], *(["pay_a_fee", {"vendor": f"{name}{n}"}] for n in range(3))]
    old = failed(doing(fleet, *calls, limits=Limits(max_cost_micros=150)), "blocked")

    still = failed(old.resume(limits=Limits(max_cost_micros=250)), "blocked")
    new = still.resume(limits=Limits(max_cost_micros=310))

    assert len(output_of(new)) == 4
    assert [run.result().cost_micros for run in (old, still, new)] == [110, 210, 310]
    assert paid(fleet, old, still, new) == [f"{name}{number}" for number in range(3)]


def test_a_write_that_would_now_be_asked_for_in_other_words_is_not_made_again(fleet, name):
    old = failed(fleet.submit("stamped", {"vendors": [f"refused-{name}", name]}))

    new = failed(old.resume())

    assert new.result().error.code == "DEFINITION_CHANGED" and len(paid_to(fleet, name)) == 1


def test_a_fork_keeps_the_history_before_its_step_and_asks_before_each_write(fleet, name):
    calls = [["pay", {"vendor": name}], ["echo", {"value": 1}], ["pay", {"vendor": f"{name}-2"}]]
    old = doing(fleet, *calls, ["clerk", plan(call("pay", vendor=f"{name}-3"))])
    first = output_of(old)

    fork = old.fork(at=old.inspect().steps[1].id)
    for vendor in (f"{name}-2", f"{name}-3"):
        [request] = fleet.approvals(fork)
        assert request.input == {"vendor": vendor}
        fleet.client.approvals.approve(request.id, actor="ana")

    second = output_of(fork)
    assert second[:2] == first[:2] and second[2]["key"] != first[2]["key"]
    assert len(paid_to(fleet, name)) == 1 and fork.inspect().forked_from == old.id


DEPLOYED = """
from stepwell import Flow, Wait, define_workflow
from tests.workers.workflows.books import pay

@define_workflow(tools=[pay])
async def order(topic: str, flow: Flow) -> str:
    "Pay, wait and pay."
    {first}
    await flow.wait(Wait(topic=topic))
    return (await flow.call(pay, vendor="last")).vendor
"""
OLD = 'await flow.call(pay, vendor="old")'
NEW = 'await flow.call(pay, vendor="new")'
BOTH = 'await flow.call(pay, vendor="new" if flow.changed("vendor") else "old")'


def deploy(fleet, first):
    for worker in fleet.workers:
        worker.kill()
    # Python takes a file of the same size and second for one that it has compiled.
    fleet.write("agents/order.py", DEPLOYED.format(first=first) + "#" * len(fleet.workers))
    fleet.start_worker()


def test_changed_code_runs_nothing_until_it_keeps_old_runs_on_the_old_path(new_fleet):
    fleet = new_fleet(module=None)
    deploy(fleet, OLD)
    old = fleet.submit("order", {"topic": "a"})
    awaited_by(old, "notification")
    deploy(fleet, NEW)

    fleet.client.notify("a")

    error = failed(old).result().error
    assert error.code == "DEFINITION_CHANGED" and paid(fleet, old) == ["old"]
    assert 'was pay({"vendor":"old"}), and the code now asks for pay({"vendor":"new"})' in str(
        error
    )
    unmended = failed(old.resume())
    assert unmended.result().error == error

    deploy(fleet, BOTH)
    fresh, mended = fleet.submit("order", {"topic": "b"}), unmended.resume()
    awaited_by(fresh, "notification")
    # A deploy kills the worker, which must not be in the middle of a write.
    mended.result(PATIENCE)
    deploy(fleet, BOTH)
    fleet.client.notify("b")

    assert output_of(mended) == output_of(fresh) == "last"
    assert (paid(fleet, unmended, mended), paid(fleet, fresh)) == (["last"], ["last", "new"])


def test_code_is_checked_against_the_calls_before_an_earlier_resume(new_fleet):
    fleet = new_fleet(module=None)
    deploy(fleet, f"{OLD}; raise LookupError")
    twice = failed(failed(fleet.submit("order", {"topic": "a"})).resume())
    deploy(fleet, f"import asyncio; await asyncio.create_task({NEW.removeprefix('await ')})")
    fleet.client.notify("a")

    new = twice.resume()

    assert failed(new).result().error.code == "DEFINITION_CHANGED" and not paid(fleet, new)


def test_a_worker_from_before_a_change_leaves_a_run_that_has_taken_it_to_others(new_fleet):
    fleet = new_fleet(module=None, timing=QUICK | {"deploy_grace": 60})
    deploy(fleet, BOTH)
    run = fleet.submit("order", {"topic": "a"})
    awaited_by(run, "notification")
    deploy(fleet, OLD)

    fleet.client.notify("a")
    state = (fleet.store.keys.run(run.id), "state")
    wait_for(lambda: b"unserved_since" in fleet.redis.raw.hget(*state) or run.inspect().outcome)
    deploy(fleet, BOTH)

    assert output_of(run) == "last" and paid(fleet, run) == ["last", "new"]


def test_the_testing_kit_replays_a_stored_run_against_other_code(fleet, name, tmp_path):
    run = doing(fleet, ["echo", {"value": 1}], ["pay", {"vendor": name}])
    output_of(run)
    save_history(run, file := tmp_path / "history.json")
    file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n"))

    def changed(before=(), beside=(), after=()):
        @define_workflow(tools=TOOLS, description="Is changed.")
        async def code(calls: list, flow: Flow) -> None:
            for value in before:
                await flow.call(echo, value)
            await asyncio.gather(*(flow.call(echo, value) for value in (1, *beside)))
            await flow.call(pay, name)
            for value in after:
                await flow.call(echo, value)

        return code

    replay(in_turn, run)
    replay(changed(), file)
    for change in ("before", "beside", "after"):
        with pytest.raises(StepwellError, match=r'DEFINITION_CHANGED: .*echo\({"value":2}\)'):
            replay(changed(**{change: [2]}), file)
    assert len(paid_to(fleet, name)) == 1


def test_a_change_that_is_taken_in_the_last_step_is_recorded(fleet):
    run = fleet.submit("shortened", {})
    output_of(run)

    replay(shortened, run)

    assert not run.inspect().steps


def test_a_run_is_kept_for_as_long_as_the_one_that_resumes_it(new_fleet, name):
    fleet = new_fleet(settings="retention = 2")
    fleet.start_worker()
    refused = ["clerk", plan(call("pay", vendor=f"refused-{name}"))]
    old = failed(doing(fleet, refused, ["wait", {"topic": name}]))
    new, witness = old.resume(), doing(fleet)

    wait_for(lambda: not fleet.redis.raw.exists(fleet.store.keys.run(witness.id)))

    assert old.inspect().children[0].status == "failed"
    fleet.client.notify(name)
    assert len(output_of(new)) == 2
    wait_for(lambda: "run" not in " ".join(fleet.keys()), "the purge")
