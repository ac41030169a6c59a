"""Doing a step. A worker only reports facts; what follows from them is the machine's to decide."""

import logging
import random
import threading

from stepwell_broker.faults import fault_point
from stepwell_broker.leases import Lease, LeaseLost, Leases
from stepwell_broker.sessions import open_sessions
from stepwell_broker.store import Store
from stepwell_shared.errors import StepwellError
from stepwell_shared.machine import facts as f
from stepwell_shared.machine.state import MAX_TRIES
from stepwell_workers.project.loading import Project
from stepwell_workers.steps.calls.delegate import do_collect_step, do_delegate_step
from stepwell_workers.steps.calls.tool import do_tool_step
from stepwell_workers.steps.follow_ups import do_archive_step, do_notify_step
from stepwell_workers.steps.model.opening import rules_for
from stepwell_workers.steps.model.step import do_model_step
from stepwell_workers.steps.requeue import Handback
from stepwell_workers.steps.work import Halted, Unserved, Work
from stepwell_workers.telemetry.logs import current_step

log = logging.getLogger(__name__)


class StepRunner:
    def __init__(self, store: Store, project: Project, leases: Leases) -> None:
        self._store, self._project, self._leases = store, project, leases
        self._sessions = open_sessions(store, store.settings.agent_sessions)
        self._hand_back = Handback(store)
        self._suspect = threading.Lock()

    def run(self, step_id: str, lane: str, sent_at: int) -> None:
        """Do the step that a message names. This never raises, since Flower would show it."""
        token = current_step.set(step_id)
        try:
            fault_point("received", step_id)
            if lease := self._leases.claim(step_id, lane, sent_at):
                self._hold(lease)
        except LeaseLost:
            log.info("The step was reclaimed or its run is over, so nothing was committed")
        except StepwellError as error:
            log.warning("The step is left for the dispatcher to recover: %s", error.message)
        except Exception:
            log.exception("The step is left for the dispatcher to recover")
        finally:
            current_step.reset(token)

    def _hold(self, lease: Lease) -> None:
        try:
            fault_point("claimed", lease)
            if lease.step.deaths < MAX_TRIES - 1:
                self._attempt(lease)
            # One on its last try runs with no other such: if it kills, it takes no neighbour's.
            elif self._suspect.acquire(blocking=False):
                try:
                    self._attempt(lease)
                finally:
                    self._suspect.release()
            else:
                lease.finish(f.Deferred(lease.name, random.uniform(0.1, 0.5)))
        finally:
            self._leases.release(lease)

    def _attempt(self, lease: Lease) -> None:
        try:
            self._do(lease)
        except LeaseLost:
            raise
        except Unserved as unserved:
            self._hand_back(lease, unserved.needs)
        except Exception as error:
            if lease.step.kind not in ("notify", "archive"):
                raise
            log.warning("The step failed: %r", error, exc_info=not isinstance(error, StepwellError))
            lease.finish(f.ChoreFailed(lease.name))

    def _do(self, lease: Lease) -> None:
        run, kind = lease.run, lease.step.kind
        if kind == "archive":
            do_archive_step(lease, self._sessions)
            return
        if (served := self._project.agents.get(run.order.agent)) is None:
            raise Unserved(run.order.agent)
        work = Work(lease, served, run.rules or rules_for(served, run.order, self._store.settings))
        try:
            match kind:
                case "model":
                    do_model_step(work, self._sessions)
                case "tool":
                    do_tool_step(work)
                case "delegate":
                    do_delegate_step(work)
                case "collect":
                    do_collect_step(work)
                case "notify":
                    do_notify_step(work)
        except Halted as halted:
            work.finish(f.Halt(halted.code, halted.message))
        except StepwellError as error:
            if kind == "notify" or lease.run.steps[lease.name].started:
                raise
            # Such as a session store that is away. The run's deadline bounds the wait.
            log.warning("The step will be tried again: %s", error.message)
            waits_for = f"an error to pass ({error.message.rstrip('.')})"
            work.finish(f.Deferred(lease.name, random.uniform(1, 3), waits_for=waits_for))
