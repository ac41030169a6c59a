"""What a call's result says of its effect, and so whether a resume may go on with the call."""

from msgspec.structs import replace

from stepwell_shared import ids
from stepwell_shared.machine.facts import CallReturned
from stepwell_shared.machine.history import CallStatus, Unfinished
from stepwell_shared.machine.state import Call, Phase


def status_of(result: CallReturned) -> CallStatus:
    return result.status or ("error" if result.is_error or result.code else "ok")


def took_effect(call: Call, result: CallReturned) -> bool:
    """Whether the call changed something, or may have."""
    if call.delegate:
        return call.child_wrote
    if result.code == "TOOL_FAILED" and not result.broke:
        return False
    return call.retry_safety != "harmless" and (call.tries > 0 or call.uncertain)


def left_by(run_id: str, call: Call, result: CallReturned) -> Unfinished | None:
    """Return the call as a resume would find it, unless its result must stand."""
    status = status_of(result)
    if status in ("ok", "rejected") or (result.outcome and result.outcome.status == "stopped"):
        return None
    if call.delegate:
        has_a_child = call.phase in (Phase.DELEGATED, Phase.COLLECTING)
        child = ids.child_id(run_id, result.step) if has_a_child else call.resumes
        return Unfinished(run_id, replace(call, resumes=child))
    if call.tool_wait:
        return Unfinished(run_id, call)
    # An operator's result that no worker checked is not kept, so they are asked again.
    if status == "unfinished" and (call.uncertain or call.phase == Phase.COLLECTING):
        return Unfinished(run_id, replace(call, uncertain=True))
    if took_effect(call, result):
        return None
    return Unfinished(run_id, replace(call, uncertain=False))
