"""A model step: check, reserve, call, settle."""

import logging
import random
from collections.abc import Sequence
from contextlib import nullcontext

from stepwell_broker.admission.refusals import MustWait
from stepwell_broker.faults import fault_point
from stepwell_broker.sessions.stores import SessionStore
from stepwell_shared.definitions.models import PASSING_REASONS, ModelError, ModelReply, ModelRequest
from stepwell_shared.machine import facts as f
from stepwell_shared.records.messages import Message
from stepwell_shared.records.waitlists import Breaker, RateLimit
from stepwell_shared.values import printable
from stepwell_workers.models.backends import Backend
from stepwell_workers.steps import spending
from stepwell_workers.steps.model.history import history, narrower_window
from stepwell_workers.steps.model.opening import open_run
from stepwell_workers.steps.model.replies import judge
from stepwell_workers.steps.model.streaming import Streamer
from stepwell_workers.steps.screening import run_hook
from stepwell_workers.steps.work import Work
from stepwell_workers.telemetry import tracing
from stepwell_workers.telemetry.secrets import scrub

log = logging.getLogger(__name__)


def do_model_step(work: Work, sessions: SessionStore) -> None:
    lease, served = work.lease, work.served
    # A deploy may have shortened the chain.
    index = min(lease.run.model_index, len(served.backends) - 1)
    backend, has_fallback = served.backends[index], index + 1 < len(served.backends)
    provider = backend.provider
    permit = lease.require_permit(backend.alias, backend.id, provider) if provider else None
    # Asked before the run is opened, so that a backlog stays queued and runs no guards yet.
    if permit and permit.is_rate_limited():
        _wait(work, RateLimit(backend.alias))
        return

    opening = None if lease.run.has_input else open_run(work)
    work.require([f"model:{backend.alias}"])
    request = _request(work, backend, sessions, opening)
    run_hook(work, "before_model_call", model=backend.id, messages=tuple(request.messages))

    what, ceiling = f"a call to model {backend.id!r}", backend.ceiling(request)
    spending.require_a_cap(work, what, ceiling)
    match refusal := work.begin(f.ModelStarted(work.name, backend.id, ceiling)):
        case None:
            _attempt(work, backend, request, ceiling, has_fallback)
        case MustWait(Breaker()) if has_fallback:
            work.finish(f.ModelSkipped(work.name))
        case MustWait(Breaker() | RateLimit() as waitlist):
            _wait(work, waitlist)
        case _:
            spending.wait_or_halt(work, what, ceiling, refusal)


def _request(
    work: Work, backend: Backend, sessions: SessionStore, opening: Message | None
) -> ModelRequest:
    served, bounds, lease = work.served, work.bounds, work.lease

    def with_messages(messages: Sequence[Message]) -> ModelRequest:
        schema, tokens = work.agent.output_json_schema, bounds.max_output_tokens
        return ModelRequest(served.instructions, messages, served.specs, schema, tokens, lease.lost)

    def is_affordable(messages: Sequence[Message]) -> bool:
        most = bounds.max_cost_micros
        return most is None or lease.run.cost + backend.ceiling(with_messages(messages)) <= most

    return with_messages(history(work, sessions, opening, is_affordable))


def _wait(work: Work, waitlist: Breaker | RateLimit) -> None:
    if isinstance(waitlist, RateLimit):
        what = f"a permit under the limits of providers.{waitlist.provider}"
    else:
        what = f"model {waitlist.model!r}, whose breaker is open after repeated failures"
    work.finish(f.Deferred(work.name, waitlist=waitlist, waits_for=what))


def _attempt(
    work: Work, backend: Backend, request: ModelRequest, ceiling: int, has_fallback: bool
) -> None:
    permit = work.lease.permit
    try:
        reply = _call(work, backend, request)
    except ModelError as error:
        if permit:
            permit.report(model_is_up=error.reason not in PASSING_REASONS)
        work.finish(_failure(work, backend, request, error, has_fallback))
        return
    fault_point("called", work.lease)
    if permit:
        permit.report(model_is_up=True)
    bill = backend.bill(reply.usage, reply.cost_micros)
    work.note(f.ModelReplied(work.name, bill))
    work.finish(judge(work, reply, ceiling if bill.cost is None else bill.cost))


def _call(work: Work, backend: Backend, request: ModelRequest) -> ModelReply:
    stream, permit = work.agent.stream, work.lease.permit
    with Streamer(work, stream) if stream else nullcontext() as streamer:
        in_flight = permit.in_flight() if permit else nullcontext()
        with in_flight, tracing.model_call(work.spec, backend.alias, backend.id) as record:
            reply = backend.call(request, streamer.feed if streamer else None)
            record(reply)
        if streamer:
            streamer.finish(reply)
    return reply


def _failure(
    work: Work, backend: Backend, request: ModelRequest, error: ModelError, has_fallback: bool
) -> f.ModelFailed:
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
        backend.cure(error.reason),
        narrower_window(error, request.messages),
    )
