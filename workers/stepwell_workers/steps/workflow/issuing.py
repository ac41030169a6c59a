"""Turning what a workflow's code has asked for into calls, a commit's worth at a time."""

from itertools import count, islice

from msgspec.structs import replace

from stepwell_shared import ids
from stepwell_shared.machine import facts as f
from stepwell_shared.machine.drivers.workflow import too_many_calls
from stepwell_shared.machine.history import WAIT, Entry, Issue
from stepwell_shared.machine.state import Call, Workflow
from stepwell_shared.records.messages import ToolCall
from stepwell_shared.records.outcomes import RunError
from stepwell_shared.values import BadValue, size_of
from stepwell_workers.steps.calls.vetting import vet, vet_unfinished
from stepwell_workers.steps.calls.waits import must_be_checked
from stepwell_workers.steps.files import keep_files
from stepwell_workers.steps.work import Halted, Work
from stepwell_workers.steps.workflow.news import BRANCHES_AT_ONCE
from stepwell_workers.workflows.replay import Replay
from stepwell_workers.workflows.requests import Request, in_words

_BYTES_AT_ONCE = 512 * 1024


def issue(work: Work, replay: Replay, fact: f.FlowAdvanced) -> f.FlowAdvanced:
    run = work.lease.run
    _check_count(work, replay)
    requests = _that_fit(work, replay.next_requests(BRANCHES_AT_ONCE))
    withdrawn = [*islice(replay.to_withdraw, BRANCHES_AT_ONCE)]
    has_more = len(requests) < len(replay.unissued) or len(withdrawn) < len(replay.to_withdraw)
    if not (requests or withdrawn or replay.new_changes):
        return fact
    numbers = count((run.workflow or Workflow()).branches + 1)
    steps = [one.step if one.unfinished else ids.branch_step(next(numbers)) for one in requests]
    named = list(zip(steps, requests, strict=True))
    record = Issue(
        replay.position,
        0 if replay.is_over else replay.asked,
        tuple(steps),
        tuple(one.path for one in requests),
        (*withdrawn, *(step for step, one in named if one.is_cancelled)),
        tuple(replay.new_changes),
    )
    asked = tuple(ToolCall(one.name, one.arguments, work.spec.call_id(step)) for step, one in named)
    calls = tuple(_new_call(work, replay, step, one) for step, one in named)
    entry = Entry("assistant", calls=asked, issue=record)
    return replace(fact, entry=entry, calls=calls, has_more=has_more)


def _check_count(work: Work, replay: Replay) -> None:
    """Refuse all of a `gather` that would pass the limit, and not only its end."""
    made, most = work.lease.run.tool_calls, work.bounds.max_tool_calls
    if made + len(replay.unissued) > most:
        total = made + sum(one.unfinished is None for one in replay.unissued)
        if total > most:
            error = too_many_calls(total, most)
            raise Halted(error.code, error.message)


def _that_fit(work: Work, requests: list[Request]) -> list[Request]:
    total, most = 0, work.bounds.max_input_bytes
    for taken, request in enumerate(requests):
        if (size := size_of(request.arguments)) > most:
            problem = f"the arguments for {request.name!r} are over {most:,} bytes."
            raise Halted("LIMIT_EXCEEDED", f"{problem} Raise Limits.max_input_bytes.")
        total += size
        if taken and total > _BYTES_AT_ONCE:
            return requests[:taken]
    return requests


def _new_call(work: Work, replay: Replay, step: str, request: Request) -> f.NewCall:
    try:
        keep_files(work, request.files)
    except BadValue as problem:
        error = RunError("INVALID_INPUT", f"Invalid arguments: {problem}")
        return f.NewCall(step, request.arguments, f.VettedCall(Call(request.name), error=error))
    arguments = request.arguments
    if delegate_tool := work.loaded.delegate_tools.get(request.name):
        arguments = delegate_tool.arguments_for(arguments["input"])
    asked = ToolCall(request.name, arguments)
    if wait := request.wait:
        left = request.unfinished and request.unfinished.call.tool_wait
        if left and left.kind == "sleep" and not left.is_bounded:
            wait = replace(wait, seconds=None, until=left.expires_at)
        vetted = f.VettedCall(Call(WAIT), wait=wait, wait_is_checked=must_be_checked(work, wait))
    elif not isinstance(arguments, dict):
        error = RunError("INVALID_INPUT", "Invalid input: give the agent an object.")
        vetted = f.VettedCall(Call(request.name), error=error)
    elif request.unfinished:
        vetted = vet_unfinished(work, step, asked, request.unfinished)
    else:
        vetted = vet(work, asked)
        if earlier := replay.earlier.lookalike_of(request):
            made = f"{in_words(earlier.name, earlier.arguments)} in step {earlier.step}"
            warning = f"It may repeat a call that was made before the resume: {made}."
            vetted = replace(vetted, needs_approval=True, warning=warning)
    call = replace(vetted.call, is_withdrawn=request.is_cancelled)
    return f.NewCall(step, arguments, replace(vetted, call=call))
