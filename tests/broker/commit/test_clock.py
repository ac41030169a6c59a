"""A process only estimates Redis's clock, and a reply that it reads late sets the estimate back."""

import os
from datetime import timedelta

from stepwell_broker import faults
from stepwell_broker.leases.lease import Lease
from tests.support import ledger
from tests.support.agents import agent
from tests.support.waiting import PATIENCE

clerk = agent("clerk")


def set_the_clock_back(point, subject):
    if point == "called" and isinstance(subject, Lease):
        subject.store.set_clock(subject.store.now() - 5000)
        ledger.record("set back")


if ledger.FOLDER in os.environ:
    faults.observers.append(set_the_clock_back)


def test_a_step_never_ends_before_it_began(new_fleet):
    fleet = new_fleet()
    fleet.start_worker()

    run = fleet.submit("clerk")

    assert run.result(PATIENCE).status == "succeeded"
    assert fleet.ledger("set back")
    [step] = run.inspect().steps
    assert step.ended_at - step.started_at >= timedelta(0)
