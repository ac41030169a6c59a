"""A resumed workflow may ask for its calls later than it did, in another order, or not at all."""

import asyncio
from contextlib import suppress
from secrets import token_hex
from uuid import uuid4

import pytest

from stepwell import CallFailed, Flow, Wait, define_tool, define_workflow
from tests.support.agents import call, plan
from tests.support.waiting import wait_for
from tests.workers.restarts.test_workflows import failed
from tests.workers.workflows.books import *  # noqa: F403
from tests.workers.workflows.books import TOOLS, echo, export, paid_to, pay, pay_on_approval
from tests.workers.workflows.test_workflows import _make, output_of

check = define_tool(name="check", effects="read")(pay.function)


def _raise_any(results):
    if failures := [one for one in results if isinstance(one, Exception)]:
        raise ExceptionGroup("some failed", failures)


@define_workflow(tools=TOOLS)
async def falling_back(name: str, how: str, flow: Flow) -> None:
    """Behind a call that fails, give up on one way to pay, and take another."""
    slot = asyncio.Lock()

    async def first():
        async with slot:
            await flow.call(pay, f"refused-{name}")

    async def second():
        async with slot:
            try:
                if how == "wait_for":
                    await asyncio.wait_for(flow.call(pay_on_approval, name), 0.2)
                else:
                    async with asyncio.timeout(0.2):
                        await flow.call(pay_on_approval, name)
            except TimeoutError:
                await flow.call(pay, name)

    _raise_any(await asyncio.gather(first(), second(), return_exceptions=True))


@define_workflow(tools=TOOLS)
async def racing(name: str, flow: Flow) -> None:
    """Behind a call that fails, let two calls race, and pay only if the second wins."""
    slot = asyncio.Lock()

    async def first():
        async with slot:
            await flow.call(pay, f"refused-{name}")

    async def second():
        async with slot:
            slow = asyncio.create_task(flow.wait(Wait(topic=name)))
            quick = asyncio.create_task(flow.call(echo, 1))
            await asyncio.wait([slow, quick], return_when=asyncio.FIRST_COMPLETED)
            await (flow.call(export, name) if slow.done() else flow.call(pay, name))
            await slow

    _raise_any(await asyncio.gather(first(), second(), return_exceptions=True))


@define_workflow(tools=[*TOOLS, check])
async def collecting(
    vendors: list[str],
    flow: Flow,
    lanes: int = 1,
    checks: bool = True,
    memo: str = "",
    in_tasks: bool = False,
) -> None:
    """Take vendors from a queue, go on after a failure, and raise them all at the end."""
    queue, failures = iter(vendors), []
    draw = {"": str, "uuid": flow.uuid, "number": lambda: flow.random.random()}[memo]
    flow.now()
    start = asyncio.create_task if in_tasks else lambda call: call

    async def lane():
        for vendor in queue:
            try:
                if checks:
                    await start(flow.call(check, vendor, "check"))
                payee = vendor.removeprefix("refused-") if checks else vendor
                await start(flow.call(pay, payee, str(draw())))
            except CallFailed as failure:
                failures.append(failure)

    await asyncio.gather(*(lane() for _ in range(lanes)))
    _raise_any(failures)


@define_workflow(tools=TOOLS)
async def reporting(name: str, flow: Flow) -> None:
    """Say how it went with the same write, either way."""
    try:
        await flow.call(pay, f"refused-{name}")
    except CallFailed:
        await flow.call(pay, f"{name}-failed")
        raise
    await flow.call(pay, f"{name}-done")


@define_workflow(tools=TOOLS, agents=["clerk"])
async def leaving(name: str, arguments: dict | str, topic: str, fails: bool, flow: Flow) -> str:
    """End when told to, whatever has become of a call."""
    task = asyncio.create_task(_make(flow, name, arguments))
    await flow.wait(Wait(topic=topic))
    if fails:
        raise LookupError(task.get_name())
    return "done"


@define_workflow(tools=TOOLS)
async def raising_late(name: str, flow: Flow) -> None:
    """Make another call between a failure and raising it."""
    results = await asyncio.gather(
        flow.call(pay_on_approval, f"refused-{name}"), return_exceptions=True
    )
    with suppress(CallFailed):
        await flow.call(echo, 1)
    _raise_any(results)


@pytest.fixture
def name():
    return token_hex(4)


def payments(fleet, vendor):
    return [one for one in paid_to(fleet, vendor) if one["memo"] != "check"]


@pytest.mark.parametrize("how", ["timeout", "wait_for"])
def test_a_call_that_timed_out_is_not_revived_by_being_reached_later(fleet, name, how):
    old = failed(fleet.submit("falling_back", {"name": name, "how": how}))

    new = old.resume()

    output_of(new)
    assert "approval.requested" not in [event.type for event in new.events()]
    assert len(payments(fleet, name)) == 1


def test_a_race_that_is_reached_later_has_its_old_winner(fleet, name):
    old = fleet.submit("racing", {"name": name})
    wait_for(lambda: payments(fleet, name))
    fleet.client.notify(name)

    new = failed(old).resume()

    wait_for(lambda: new.inspect().outcome or fleet.ledger("export", new))
    assert not fleet.ledger("export", new) and output_of(new) is None


def test_a_loop_that_went_on_from_failures_is_resumed_between_its_calls(fleet):
    payees = [str(uuid4()) for _ in range(4)]
    vendors = [f"refused-{payees[0]}", f"refused-{payees[1]}", *payees[2:]]
    old = failed(fleet.submit("collecting", {"vendors": vendors}))

    output_of(old.resume())

    assert [len(payments(fleet, payee)) for payee in payees] == [1] * 4


@pytest.mark.parametrize("how", [{"memo": "number"}, {"memo": "uuid", "in_tasks": True}], ids=str)
def test_a_loop_that_now_draws_otherwise_makes_no_second_write(fleet, name, how):
    given = {"vendors": [f"refused-{name}0", name], **how}
    old = failed(fleet.submit("collecting", given))

    new = old.resume()

    # The first vendor's write has the draw that the second's had.
    [request] = fleet.approvals(new)
    assert request.input["vendor"] == f"{name}0"
    fleet.client.approvals.approve(request.id, actor="ana")
    assert failed(new).result().error.code == "DEFINITION_CHANGED"
    assert len(payments(fleet, name)) == 1


def test_a_write_that_only_looks_like_an_earlier_one_waits_for_a_person(fleet, name):
    given = {"vendors": [f"refused-{name}0", name], "memo": "number", "in_tasks": True}
    old = failed(fleet.submit("collecting", given))

    new = old.resume()

    # The first has the number that was drawn for the earlier write, and the second its vendor.
    fleet.client.approvals.approve(fleet.approvals(new)[0].id, actor="ana")
    [request] = fleet.approvals(new)
    assert request.input["vendor"] == name
    assert (
        f'It may repeat a call that was made before the resume: pay({{"vendor":"{name}"'
        in request.error
    )
    assert (len(payments(fleet, f"{name}0")), len(payments(fleet, name))) == (1, 1)


def test_a_write_that_another_task_now_asks_for_otherwise_is_not_made_again(fleet, name):
    vendors = [f"refused-{name}", f"slow-{name}", name]
    given = {"vendors": vendors, "lanes": 2, "checks": False, "memo": "number"}
    old = fleet.submit("collecting", given)
    wait_for(lambda: payments(fleet, name))
    fleet.release(f"slow-{name}")

    new = failed(old).resume()

    assert failed(new).result().error.code == "DEFINITION_CHANGED"
    assert len(payments(fleet, name)) == 1


def test_a_write_that_handled_the_failure_is_not_taken_for_the_next(fleet, name):
    old = failed(fleet.submit("reporting", {"name": name}))

    output_of(old.resume())

    assert len(payments(fleet, f"{name}-failed")) == len(payments(fleet, f"{name}-done")) == 1


@pytest.mark.parametrize(("where", "fails"), [("here", False), ("here", True), ("below", False)])
def test_a_doubt_is_asked_about_though_the_code_ends_without_it(fleet, name, where, fails):
    vendor = f"slow-lost-{name}"
    tool, arguments = ("pay", {"vendor": vendor})
    if where == "below":
        tool, arguments = "clerk", plan(call("pay", vendor=vendor))
    given = {"name": tool, "arguments": arguments, "topic": name, "fails": fails}
    old = fleet.submit("leaving", given)
    wait_for(lambda: paid_to(fleet, vendor))
    fleet.client.notify(name)
    wait_for(lambda: fleet.redis.raw.hget(fleet.store.keys.run(old.id), "ending"))
    fleet.release(vendor)

    new = failed(old, "outcome_unknown").resume()

    wait_for(lambda: list(fleet.client.approvals.list(new.id)) or new.inspect().outcome)
    [doubt] = fleet.client.approvals.list(new.id)
    result = {"vendor": vendor, "key": ""}
    fleet.client.approvals.resolve(doubt.id, actor="ana", action="result", result=result)
    failed(new, "failed" if fails else "succeeded")
    assert len(paid_to(fleet, vendor)) == 1


def test_the_resume_of_a_fork_takes_no_approval_or_key_from_the_original(fleet, name):
    old = fleet.submit("raising_late", {"name": name})
    [first] = fleet.approvals(old)
    fleet.client.approvals.approve(first.id, actor="ana")
    fork = failed(failed(old).fork(at="t0_2"))

    new = fork.resume()

    wait_for(lambda: list(fleet.client.approvals.list(new.id)) or new.inspect().outcome)
    [request] = fleet.client.approvals.list(new.id)
    assert request.call_id != first.call_id and not fleet.ledger("try", new)
    new.cancel()
