"""What came of a request. A decision is only the start: a worker may yet refuse it, or fail."""

from typing import Literal

from msgspec import Struct

from stepwell_broker.redis.store import Store
from stepwell_broker.runs.records import decode_message, no_such_run, read_run, read_transcript
from stepwell_broker.waits.approvals import get_approval, next_listing, read_approvals
from stepwell_shared import ids
from stepwell_shared.machine.state import Phase
from stepwell_shared.machine.waits.approvals import NOBODY_KNOWS
from stepwell_shared.records.approvals import Approval, Decision
from stepwell_shared.records.messages import Message
from stepwell_shared.records.outcomes import RunError

Stage = Literal["pending", "queued", "running", "waiting", "done", "error", "in_doubt", "not_run"]


class Progress(Struct, frozen=True):
    """`request` is the call's latest listing, and `decision` the one on that."""

    request: Approval
    decision: Decision | None
    stage: Stage
    result: str | None = None
    run_error: RunError | None = None


def read_progress(store: Store, approval_id: str) -> Progress:
    request, decision = get_approval(store, approval_id)
    if decision is None:
        return Progress(request, None, "pending")
    place = ids.place_of_approval(approval_id)
    assert place
    # Before the listings, so that a call that is over here has no later one.
    run = read_run(store, request.run_id, place[1])
    while later := read_approvals(store, [next_listing(request.id)]):
        request, decision = later[0]
    if decision is None:
        return Progress(request, None, "pending")
    if call := run.calls.get(place[1]):
        if call.wait:
            return Progress(request, decision, "waiting")
        return Progress(request, decision, "running" if call.phase == Phase.STARTED else "queued")
    result = _result_of(store, request)
    if not result.is_error:
        return Progress(request, decision, "done", result.content)
    stage: Stage = "error"
    if result.content == NOBODY_KNOWS:
        stage = "in_doubt"
    elif decision.action in ("reject", "expire", "withdraw"):
        stage = "not_run"
    error = run.ending.error if run.ending else None
    return Progress(request, decision, stage, result.content, error)


def _result_of(store: Store, request: Approval) -> Message:
    for message in map(decode_message, reversed(read_transcript(store, request.run_id))):
        if message.call_id == request.call_id:
            return message
    raise no_such_run(request.run_id)
