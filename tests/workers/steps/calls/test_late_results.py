"""A late result is one that the run did not get."""

import os

from stepwell import define_tool
from stepwell_broker import faults
from stepwell_broker.leases.lease import Lease
from stepwell_shared.machine.facts import CallReturned
from tests.support import ledger
from tests.support.agents import agent, call, plan
from tests.support.waiting import PATIENCE


@define_tool(effects="write")
def pay() -> str:
    """Return in time."""
    return "paid"


clerk = agent("clerk", tools=[pay])
_called = []


def renew_just_after_the_commit(point, subject):
    """A renewal then finds the lease gone, because the step is over."""
    if point == "called" and isinstance(subject, Lease):
        _called[:] = [subject]
    elif point == "committed" and isinstance(subject[-1], CallReturned):
        _called[0].mark_lost()


if ledger.FOLDER in os.environ:
    faults.observers.append(renew_just_after_the_commit)


def test_a_write_whose_result_was_committed_has_no_late_result(new_fleet):
    fleet = new_fleet()
    fleet.start_worker(concurrency=1)
    run = fleet.submit("clerk", plan(call("pay")))

    assert run.result(PATIENCE).output == '["paid"]'
    assert {step.late_result for step in run.inspect().steps} == {None}
