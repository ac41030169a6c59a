"""Carrying out an erasure: for its caller, or after one who died or stopped waiting."""

import logging

from stepwell_broker.dispatcher.retention.purge_runs import purge_due
from stepwell_broker.erasure.erasing import carry_out, check_reach
from stepwell_broker.erasure.jobs import Whose, abandoned_job, begin_job
from stepwell_broker.erasure.reports import Erasure
from stepwell_broker.erasure.runs.in_redis import HOOK_GRACE
from stepwell_broker.redis.outages import Complaint
from stepwell_broker.redis.store import Store
from stepwell_shared.errors import StepwellError

log = logging.getLogger(__name__)

_complain = Complaint(log, "An erasure is yet to be finished")


def erase(store: Store, whose: Whose, actor: str, patience: float) -> Erasure:
    check_reach(store)
    store.require_replicas()
    # Replicated, or a failover could bring back what was reported as erased.
    job = begin_job(store.replicated(), whose, actor)
    carry_out(job, purge_due, patience)
    report = job.report()
    job.forget_report()
    return report


def finish_an_erasure(store: Store) -> None:
    try:
        if job := abandoned_job(store.replicated()):
            carry_out(job, purge_due, 2 * HOOK_GRACE)
            for call in job.report().in_doubt:
                log.warning("An erasure left call %s to %r in doubt", call.call_id, call.tool)
    except StepwellError as error:
        _complain(error.message)
    except Exception:
        log.exception("Stepwell's own code failed in an erasure")
