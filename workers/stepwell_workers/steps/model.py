"""A model step: check, reserve, call, settle."""

import logging
import random
from contextlib import nullcontext

from stepwell_broker.faults import fault_point
from stepwell_broker.gates import Passage
from stepwell_broker.sessions import SessionStore
from stepwell_shared.machine import facts as f
from stepwell_shared.models import PASSING_REASONS, ModelError, ModelReply, ModelRequest
from stepwell_shared.values import printable
from stepwell_workers import tracing
from stepwell_workers.backends import Backend
from stepwell_workers.secrets import scrub
from stepwell_workers.steps import spending
from stepwell_workers.steps.history import history
from stepwell_workers.steps.opening import open_run
from stepwell_workers.steps.replies import judge
from stepwell_workers.steps.screening import run_hook
from stepwell_workers.steps.streaming import Streamer
from stepwell_workers.steps.work import Work

log = logging.getLogger(__name__)


def do_model_step(work: Work, sessions: SessionStore) -> None:
    lease, served = work.lease, work.served
    opening = None if lease.run.has_input else open_run(work)
    # A deploy may have shortened the chain.
    index = min(lease.run.model_index, len(served.backends) - 1)
    backend, has_fallback = served.backends[index], index + 1 < len(served.backends)
    work.require([f"model:{backend.alias}"])
    request = ModelRequest(
        served.instructions,
        history(work, sessions, opening),
        served.specs,
        work.agent.output_json_schema,
        work.bounds.max_output_tokens,
        lease.lost,
    )
    run_hook(work, "before_model_call", model=backend.id, messages=tuple(request.messages))

    what, ceiling = f"a call to model {backend.id!r}", backend.ceiling(request)
    spending.require_a_cap(work, what, ceiling)
    passage = backend.provider and Passage(lease, backend.alias, backend.provider, backend.id)
    started = f.ModelStarted(work.name, backend.id, ceiling)
    refusal = work.begin(started, *((passage.checks, passage.writes) if passage else ()))
    if refusal and refusal.reason == "open" and has_fallback:
        work.finish(f.ModelSkipped(work.name))
        return
    if refusal:
        spending.wait_or_halt(work, what, ceiling, refusal)
        return

    try:
        with passage or nullcontext():
            reply = _call(work, backend, request)
    except ModelError as error:
        if passage:
            work.writes.append(passage.report(error.reason not in PASSING_REASONS))
        work.finish(_failure(work, backend, error, has_fallback))
        return
    fault_point("called", lease)
    if passage:
        work.writes.append(passage.report(model_is_up=True))
    bill = backend.bill(reply.usage, reply.cost_micros)
    work.note(f.ModelReplied(work.name, bill))
    work.finish(judge(work, reply, ceiling if bill.cost is None else bill.cost))


def _call(work: Work, backend: Backend, request: ModelRequest) -> ModelReply:
    streamer = Streamer(work, work.agent.stream) if work.agent.stream else None
    with tracing.model_call(work.order, backend) as record:
        reply = backend.call(request, streamer.feed if streamer else None)
        record(reply)
    if streamer:
        streamer.finish(reply)
    return reply


def _failure(work: Work, backend: Backend, error: ModelError, has_fallback: bool) -> f.ModelFailed:
    message = printable(scrub(str(error.message)))[:2000]
    if not work.lease.lost.cancelled:
        log.warning(
            "Model %s failed (%s): %s", backend.id, error.reason, message, exc_info=error.__cause__
        )
    bill = backend.bill(error.usage) if error.billed else f.Bill()
    return f.ModelFailed(
        work.name,
        error.reason,
        message,
        bill,
        error.retryable,
        has_fallback,
        error.retry_after,
        random.random(),
    )
