"""Steps that can't change a run's outcome: observing hooks, and copying a turn to its store."""

import logging

import msgspec

from stepwell_broker import events
from stepwell_broker.approvals import get_approval
from stepwell_broker.leases import Lease
from stepwell_broker.sessions import SessionStore
from stepwell_shared.errors import StepwellError
from stepwell_shared.ids import FINISH_STEP
from stepwell_shared.machine.facts import ChoreDone
from stepwell_workers.steps.work import Work
from stepwell_workers.telemetry import tracing
from stepwell_workers.user_code import threads

log = logging.getLogger(__name__)

OBSERVER_TIMEOUT = 30.0


def do_notify_step(work: Work) -> None:
    lease = work.lease
    hook = getattr(work.agent.hooks, lease.step.subject)
    if work.name == FINISH_STEP:
        _, outcome = events.read(work.store, work.order.id, events.PAST_ALL_EVENTS, 0)
        if outcome is None:
            raise StepwellError("UNAVAILABLE", "Redis is away, so the outcome was not read.")
        if not lease.step.failures:
            tracing.record_run(work.store, work.order, outcome)
        given = msgspec.json.decode(lease.input or "null")
        event = work.event("on_finish", input=given, output=outcome.output, outcome=outcome)
    else:
        approval, _ = get_approval(work.store, work.name)
        event = work.event(
            "on_approval_requested", tool=approval.tool, input=approval.input, approval=approval
        )
    if hook:
        ctx = work.context(lease.lost)
        try:
            threads.call(lambda: hook(event, ctx), OBSERVER_TIMEOUT, lease.lost)
        except threads.Overdue:
            problem = f"hook {event.type} did not return in {OBSERVER_TIMEOUT:g} s."
            raise StepwellError("TIMEOUT", problem) from None
    work.finish(ChoreDone(work.name))


def do_archive_step(lease: Lease, sessions: SessionStore) -> None:
    order = lease.run.order
    assert order.session
    sessions.append(order.session, order.id)
    lease.finish(ChoreDone(lease.name))
