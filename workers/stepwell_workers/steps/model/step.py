"""A model step: check, reserve, call, settle."""

from collections.abc import Sequence
from functools import partial

from msgspec.structs import replace

from stepwell_broker.admission.refusals import MustWait
from stepwell_broker.sessions.stores import SessionStore
from stepwell_shared.definitions.models import ModelError, ModelRequest
from stepwell_shared.machine import facts as f
from stepwell_shared.records.messages import Message
from stepwell_shared.records.waitlists import Breaker, RateLimit
from stepwell_shared.values import size_of
from stepwell_workers.models.backends import Backend
from stepwell_workers.steps import by_run, spending
from stepwell_workers.steps.model import calling
from stepwell_workers.steps.model.opening import open_run, take_steering
from stepwell_workers.steps.model.replies import judge
from stepwell_workers.steps.model.window.attachments import untaken_input, with_bytes
from stepwell_workers.steps.model.window.history import History
from stepwell_workers.steps.screening import run_hook
from stepwell_workers.steps.work import Halted, Work

_TOO_LARGE = (
    "The newest message alone doesn't fit in the model's context, beside the instructions, the "
    "tools and Limits.max_output_tokens. Make one of them smaller, or use a larger model."
)


def do_model_step(work: Work, sessions: SessionStore) -> None:
    lease, loaded = work.lease, work.loaded
    # A deploy may have shortened the chain.
    index = min(lease.run.model_index, len(loaded.backends) - 1)
    backend, offered = by_run.model_of(work, index)
    has_fallback = index + 1 < len(loaded.backends)
    permit = calling.require_permit(work, backend)
    # Asked before the run is opened, so that a backlog stays queued and runs no guards yet.
    if permit and permit.is_rate_limited(work.bounds.max_output_tokens):
        calling.wait_for(work, permit.waitlist)
        return

    opening = [] if lease.run.has_input else [open_run(work)]
    work.require([f"model:{backend.alias}"])
    new = [*opening, *take_steering(work, opening)]
    instructions = by_run.instructions_of(work)
    history = History(work, sessions, instructions, new, f"{backend.alias}/{backend.id}")
    if history.is_summary_due:
        work.finish(f.SummaryDue(work.name))
        return
    tools, schema = offered.without(by_run.hidden_tools(work)), work.agent.output_json_schema
    empty = ModelRequest(instructions, (), tools, schema, work.bounds.max_output_tokens, lease.lost)
    in_a_minute = backend.bytes_in_a_minute(empty)
    is_affordable = partial(_is_affordable, work, backend, empty)
    request = replace(empty, messages=history.to_send(is_affordable, in_a_minute))
    if in_a_minute is not None and size_of(request.messages) > in_a_minute:
        _pass_over(work, backend, has_fallback)
        return
    if untaken := untaken_input(backend, request.messages):
        if not has_fallback:
            raise untaken
        work.finish(f.ModelSkipped(work.name))
        return
    request = with_bytes(work, backend, request)
    run_hook(work, "before_model_call", model=backend.id, messages=tuple(request.messages))

    what, ceiling = f"a call to model {backend.id!r}", backend.ceiling(request)
    spending.require_a_cap(work, what, ceiling)
    if permit and in_a_minute is not None:
        permit.reserve(backend.most_tokens(request))
    match refusal := work.begin(f.ModelStarted(work.name, backend.id, ceiling)):
        case None:
            _attempt(work, backend, history, request, ceiling, has_fallback)
        case MustWait(Breaker()) if has_fallback:
            work.finish(f.ModelSkipped(work.name))
        case MustWait(Breaker() | RateLimit() as waitlist):
            calling.wait_for(work, waitlist)
        case _:
            spending.wait_or_halt(work, what, ceiling, refusal)


def _is_affordable(
    work: Work, backend: Backend, empty: ModelRequest, messages: Sequence[Message]
) -> bool:
    if (most := work.bounds.max_cost_micros) is None:
        return True
    return work.lease.run.cost + backend.ceiling(replace(empty, messages=messages)) <= most


def _pass_over(work: Work, backend: Backend, has_fallback: bool) -> None:
    """Give up on a model whose provider would have no room for the call in any minute."""
    if not has_fallback:
        raise Halted(
            "LIMIT_EXCEEDED",
            f"a call to model {backend.id!r}, with up to {work.bounds.max_output_tokens:,} tokens "
            f"of reply, needs more than providers.{backend.alias}.tokens_per_minute. Raise that, "
            "lower Limits.max_output_tokens, or send less.",
        )
    work.finish(f.ModelSkipped(work.name))


def _attempt(
    work: Work,
    backend: Backend,
    history: History,
    request: ModelRequest,
    ceiling: int,
    has_fallback: bool,
) -> None:
    try:
        reply = calling.call(work, backend, request, work.agent.stream)
    except ModelError as error:
        failed = calling.failure(work, backend, error, has_fallback)
        if error.overflow:
            room = history.room_after(error, request.messages)
            failed = replace(failed, retryable=False, cure=_TOO_LARGE, window_bytes=room)
        work.finish(failed)
        return
    bill = backend.bill(reply.usage, reply.cost_micros)
    work.note(f.ModelReplied(work.name, bill))
    cost = ceiling if bill.cost is None else bill.cost
    work.finish(judge(work, reply, cost, history.handed_on(request.messages)))
