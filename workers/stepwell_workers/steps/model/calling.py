"""One try at a model, under its provider's permit, whether for a reply or for a summary."""

import logging
import random
from contextlib import nullcontext
from functools import partial

from stepwell_broker.admission.providers.permits import Permit
from stepwell_broker.faults import fault_point
from stepwell_shared.definitions.agent_options import Stream
from stepwell_shared.definitions.models import PASSING_REASONS, ModelError, ModelReply, ModelRequest
from stepwell_shared.machine import facts as f
from stepwell_shared.records.usage import Usage
from stepwell_shared.records.waitlists import Breaker, RateLimit
from stepwell_shared.values import printable
from stepwell_workers.models.backends import Backend
from stepwell_workers.steps.model.streaming import Streamer
from stepwell_workers.steps.work import Work
from stepwell_workers.telemetry import tracing
from stepwell_workers.telemetry.secrets import scrub

log = logging.getLogger(__name__)


def require_permit(work: Work, backend: Backend) -> Permit | None:
    if backend.provider is None:
        return None
    return work.lease.require_permit(
        backend.alias, backend.id, backend.provider, backend.key_digest
    )


def wait_for(work: Work, waitlist: Breaker | RateLimit) -> None:
    if isinstance(waitlist, RateLimit):
        what = f"a permit under the limits of providers.{waitlist.name}"
    else:
        what = f"model {waitlist.model!r}, whose breaker is open after repeated failures"
    if waitlist.key_digest:
        what += ", counted for this run's api_key"
    work.finish(f.Deferred(work.name, waitlist=waitlist, waits_for=what))


def call(work: Work, backend: Backend, request: ModelRequest, stream: Stream | None) -> ModelReply:
    permit = work.lease.permit
    try:
        with Streamer(work, stream) if stream else nullcontext() as streamer:
            ask = partial(backend.call, request, streamer.feed if streamer else None)
            with permit or nullcontext():
                reply = tracing.model_call(work.spec, backend.alias, backend.id, ask)
            if streamer:
                streamer.finish(reply)
    except ModelError as error:
        if permit:
            usage = error.usage if error.billed else Usage()
            permit.report(error.reason not in PASSING_REASONS, usage)
        raise
    fault_point("called", work.lease)
    if permit:
        permit.report(True, reply.usage)
    return reply


def failure(work: Work, backend: Backend, error: ModelError, has_fallback: bool) -> f.ModelFailed:
    message = printable(scrub(str(error.message)))[:2000]
    if not work.lease.lost.cancelled:
        log.warning(
            "Model %s failed (%s): %s", backend.id, error.reason, message, exc_info=error.__cause__
        )
    bill = backend.bill(error.usage, error.cost_micros) if error.billed else f.Bill()
    return f.ModelFailed(
        work.name,
        error.reason,
        message,
        bill,
        error.retryable,
        has_fallback,
        error.retry_after,
        random.random(),
        backend.cure(error),
    )
