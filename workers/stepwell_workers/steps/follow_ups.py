"""Steps that can't change a run's outcome: observing hooks, and copying a turn to its store."""

import logging
from functools import partial

from stepwell_broker.leases.lease import Lease
from stepwell_broker.runs import events
from stepwell_broker.sessions.stores import SessionStore
from stepwell_broker.waits.approvals import get_approval
from stepwell_shared.definitions.hooks import Hook
from stepwell_shared.errors import StepwellError
from stepwell_shared.ids import FINISH_STEP
from stepwell_shared.machine.facts import FollowUpDone
from stepwell_workers.steps.work import Work
from stepwell_workers.telemetry import tracing
from stepwell_workers.user_code import threads

log = logging.getLogger(__name__)

OBSERVER_TIMEOUT = 30.0


def do_hook_step(work: Work) -> None:
    lease = work.lease
    # Whoever submitted a run may be counting on its own agent's hook to hear of the end.
    agents = (work.agent, work.submitted.agent) if work.name == FINISH_STEP else (work.agent,)
    hooks: list[Hook] = []
    for agent in agents:
        if (hook := getattr(agent.hooks, lease.step.subject)) and hook not in hooks:
            hooks.append(hook)
    if hooks:
        lease.require_replication()
    if work.name == FINISH_STEP:
        outcome = events.read_outcome(work.store, work.spec.id)
        if not lease.step.failures:
            tracing.record_run(work.store, lease.run, outcome)
        given = lease.input()
        event = work.event("on_finish", input=given, output=outcome.output, outcome=outcome)
    else:
        approval, _ = get_approval(work.store, work.name)
        event = work.event(
            "on_approval_requested", tool=approval.tool, input=approval.input, approval=approval
        )
    for hook in hooks:
        ctx = work.context(lease.lost)
        try:
            threads.call(partial(hook, event, ctx), OBSERVER_TIMEOUT, lease.lost)
        except threads.Overdue:
            problem = f"hook {event.type} did not return in {OBSERVER_TIMEOUT:g} s."
            raise StepwellError("TIMEOUT", problem) from None
    work.finish(FollowUpDone(work.name))


def do_save_turn_step(lease: Lease, sessions: SessionStore) -> None:
    spec = lease.run.spec
    assert spec.session
    lease.require_replication()
    sessions.append(spec.session, spec.id, lease.run.replaced_messages)
    lease.finish(FollowUpDone(lease.name))
