"""Claiming a step, choosing what does it, and reporting whatever that raises."""

import logging
import random
import threading
import traceback
from collections.abc import Callable
from functools import partial

from stepwell_broker.faults import fault_point
from stepwell_broker.leases.committer import NotKept
from stepwell_broker.leases.lease import Lease, LeaseLost, PutBack
from stepwell_broker.redis.connections import ScriptFailed
from stepwell_broker.redis.store import Store
from stepwell_broker.redis.unsent import send_unsent_commit
from stepwell_broker.sessions.opening import open_sessions
from stepwell_shared.errors import StepwellError
from stepwell_shared.files.file import file_source
from stepwell_shared.machine import facts as f
from stepwell_shared.machine.state import FOLLOW_UPS, MAX_TRIES, StepKind
from stepwell_shared.values import validator_runner
from stepwell_workers.isolation.pool import ProcessPool
from stepwell_workers.project.loading import Project
from stepwell_workers.steps.calls.delegate import do_collect_step, do_delegate_step
from stepwell_workers.steps.calls.tool import do_tool_step
from stepwell_workers.steps.follow_ups import do_hook_step, do_save_turn_step
from stepwell_workers.steps.model import handoffs
from stepwell_workers.steps.model.opening import rules_for
from stepwell_workers.steps.model.step import do_model_step
from stepwell_workers.steps.model.summary import do_summary_step
from stepwell_workers.steps.requeue import Requeuer
from stepwell_workers.steps.restarts.taking_over import other_kind, take_over
from stepwell_workers.steps.slots import Slot, Slots
from stepwell_workers.steps.work import Halted, MissingCode, Work
from stepwell_workers.steps.workflow.news import wind_down
from stepwell_workers.steps.workflow.step import do_flow_step
from stepwell_workers.telemetry.logs import current_step
from stepwell_workers.telemetry.secrets import hide_headers
from stepwell_workers.user_code.threads import run_validators
from stepwell_workers.workflows.cache import WorkflowCache

log = logging.getLogger(__name__)


class StepRunner:
    def __init__(
        self, store: Store, project: Project, slots: Slots, pool: ProcessPool | None
    ) -> None:
        self._store, self._project, self._slots = store, project, slots
        self._sessions = open_sessions(store, store.settings.agent_sessions)
        self._pool, self._workflows = pool, WorkflowCache()
        self._requeue = Requeuer(store)
        self._suspect = threading.Lock()

    def run(self, step_id: str, lane: str, sent_at: int) -> None:
        """Do a message's step, and those that are kept. It never raises: Flower would show that."""
        slot, step_before = Slot(self._slots), current_step.set(step_id)
        runner_before = validator_runner.set(run_validators)
        try:
            fault_point("received", step_id)
            lease = slot.claim(step_id, lane, sent_at)
            while lease:
                try:
                    _as_the_step(lease, self._hold)
                    if lease.is_foreseen:
                        send_unsent_commit()
                except NotKept as not_kept:
                    assert isinstance(not_kept.before, Lease)
                    lease = not_kept.before
                    if isinstance(cause := not_kept.__cause__, Exception):
                        _as_the_step(lease, partial(_report, error=cause))
                if not (lease.next and lease.next.is_foreseen):
                    slot.release(lease)
                lease = lease.next
        except Exception as error:
            _log_what_ended(error)
        finally:
            slot.leave()
            hide_headers({})
            validator_runner.reset(runner_before)
            current_step.reset(step_before)

    def _hold(self, lease: Lease) -> None:
        if lease.step.lost_tries < MAX_TRIES - 1:
            self._attempt(lease)
        # One on its last try runs with no other such: if it kills, it takes no neighbour's.
        elif self._suspect.acquire(blocking=False):
            try:
                self._attempt(lease)
            finally:
                self._suspect.release()
        else:
            lease.finish(f.Deferred(lease.name, random.uniform(0.1, 0.5)))

    def _attempt(self, lease: Lease) -> None:
        try:
            self._do(lease)
        except MissingCode as unserved:
            self._requeue(lease, unserved.needs)
        except Exception as error:
            _report(lease, error)

    def _do(self, lease: Lease) -> None:
        fault_point("claimed", lease)
        run, kind = lease.run, lease.step.kind
        if kind == StepKind.PROBE:
            lease.finish(f.FollowUpDone(lease.name))
            return
        if kind == StepKind.SAVE_TURN:
            do_save_turn_step(lease, self._sessions)
            return
        if kind == StepKind.FLOW and run.ending:
            self._workflows.forget(run.spec.id)
            wind_down(lease)
            return
        if (loaded := self._project.agents.get(run.current_agent)) is None:
            raise MissingCode(run.current_agent)
        rules = run.rules or rules_for(loaded, run.spec, self._store.settings)
        work = Work(lease, loaded, rules, self._project.agents)
        source_before = file_source.set(work.files)
        try:
            match kind:
                case StepKind.MODEL | StepKind.FLOW:
                    self._drive(work)
                case StepKind.SUMMARY:
                    do_summary_step(work, self._sessions)
                case StepKind.TOOL:
                    do_tool_step(work, self._pool)
                case StepKind.DELEGATE:
                    do_delegate_step(work)
                case StepKind.COLLECT:
                    do_collect_step(work)
                case StepKind.HOOK:
                    do_hook_step(work)
        except Halted as halted:
            work.finish(f.Halt(halted.code, halted.message, halted.spent_by))
        except StepwellError as error:
            if kind == StepKind.HOOK or isinstance(error, ScriptFailed) or work.has_begun:
                raise
            # Such as a session store that is away. The run's deadline bounds the wait.
            log.warning("The step will be tried again: %s", error.message)
            waits_for = f"an error to pass ({error.message.rstrip('.')})"
            work.finish(f.Deferred(lease.name, random.uniform(1, 3), waits_for=waits_for))
        finally:
            file_source.reset(source_before)

    def _drive(self, work: Work) -> None:
        if not work.lease.run.has_input and take_over(work, self._sessions):
            return
        if work.rules.is_workflow != (work.agent.workflow is not None):
            raise other_kind(work)
        if work.rules.is_workflow:
            do_flow_step(work, self._workflows)
            return
        if work.lease.run.rules is None:
            handoffs.as_its_session_left_it(work, self._sessions)
        elif work.rules.agent != work.lease.run.agent:
            handoffs.after_a_handoff(work)
        do_model_step(work, self._sessions)


def _as_the_step(lease: Lease, act: Callable[[Lease], None]) -> None:
    try:
        current_step.set(lease.id)
        hide_headers(lease.headers)
        act(lease)
    except Exception as error:
        _log_what_ended(error)


def _report(lease: Lease, error: Exception) -> None:
    """Commit that the step has failed, or raise the error if there is nothing to commit."""
    if isinstance(error, LeaseLost):
        raise error
    is_expected = isinstance(error, StepwellError) and not isinstance(error, ScriptFailed)
    if lease.step.kind in FOLLOW_UPS:
        log.warning("The step failed: %r", error, exc_info=None if is_expected else error)
        lease.finish(f.FollowUpFailed(lease.name))
    elif is_expected:
        raise error
    else:
        problem = "Stepwell's own code raised. Please report it, with this traceback"
        log.error(problem, exc_info=error)
        lease.finish(f.InternalError(lease.name, _type_and_place(error)))


def _log_what_ended(error: BaseException) -> None:
    if isinstance(error, PutBack):
        log.debug("The step waits for Redis's replicas")
    elif isinstance(error, LeaseLost):
        log.info("The step was reclaimed or its run is over, so nothing was committed")
    elif isinstance(error, StepwellError):
        log.warning("The step is left for the dispatcher to recover: %s", error.message)
    else:
        problem = "Stepwell's own code raised, and the step is left to the dispatcher"
        log.error(problem, exc_info=error)


def _type_and_place(error: Exception) -> str:
    """Leave out the message, which may quote a secret or what a guard is there to keep back."""
    *_, (frame, line) = traceback.walk_tb(error.__traceback__)
    return f"{type(error).__name__} in {frame.f_globals.get('__name__')}, line {line}"
