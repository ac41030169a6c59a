"""What the waits that tools return share: a bound, and a settlement that is the call's result."""

from typing import Any, Literal

from stepwell_shared import ids
from stepwell_shared.machine import effects as e
from stepwell_shared.machine import facts as f
from stepwell_shared.machine.draft import Draft
from stepwell_shared.machine.history import CallStatus
from stepwell_shared.machine.state import OpenWait, Phase, Rules, Step, StepKind
from stepwell_shared.records.outcomes import moment
from stepwell_shared.values import size_of

# "over" is the end of a sleep. "ok" has a value from outside, and "rejected" a person's reason.
Settled = Literal["ok", "over", "rejected", "expired"]

RUN_ENDED = "This call was carried out, but the run ended while it waited."
_QUESTION_SHOWN = 200
# In ms. A deploy since a longer wait began may have given the agent its first guard.
_LONG_WAIT = 60_000


def new_wait(draft: Draft, fact: f.WaitReturned) -> OpenWait:
    name, request, call = fact.step, fact.request, draft.run.calls[fact.step]
    bound = draft.now + round(draft.rules.bounds.max_wait * 1000)
    if request.seconds is not None:
        wanted = draft.now + round(request.seconds * 1000)
    else:
        wanted = bound + 1 if request.until is None else max(request.until, draft.now)
    wait = OpenWait(
        ids.wait_id(name, call.waits_begun + 1),
        request.kind,
        min(wanted, bound),
        draft.now,
        request.subject[: _QUESTION_SHOWN if request.kind == "question" else None],
        request.topic_id,
        is_bounded=wanted > bound,
        is_checked=fact.is_checked,
    )
    if request.kind == "question" or request.output_schema is not None:
        draft.do(e.Keep("wait", name, request))
    draft.set(tool_waits=draft.run.tool_waits + 1)
    until = moment(wait.expires_at)
    _emit(draft, "wait.started", name, kind=wait.kind, subject=wait.subject, until=until)
    return wait


def settle(draft: Draft, name: str, wait: OpenWait, status: Settled, value: Any) -> None:
    """Give an unparked call its result, at once unless a worker must see it first."""
    call = draft.set_call(name, settling=wait)
    is_large = size_of(value) > draft.rules.bounds.max_output_bytes
    needs_a_look = wait.is_checked or is_large or draft.now - wait.began > _LONG_WAIT
    if call.edited or (status in ("ok", "rejected") and needs_a_look):
        draft.do(e.Keep("result", name, {"status": status, "value": value}))
        draft.set_call(name, phase=Phase.COLLECTING)
        draft.enqueue(name, Step(StepKind.COLLECT, call.tool))
    else:
        close(draft, result_of(draft.rules, name, status, value))


def result_of(
    rules: Rules, name: str, status: Settled, value: Any, preface: str = ""
) -> f.CallReturned:
    if status == "ok" or status == "over":
        is_wordless = status == "over" and rules.is_workflow
        return f.CallReturned(name, preface + rules.content_of(None if is_wordless else value))
    code: Literal["TIMEOUT"] | None = "TIMEOUT" if status == "expired" else None
    return f.CallReturned(name, preface + value, code=code, is_error=True, status=status)


def time_out(draft: Draft, name: str, wait: OpenWait) -> None:
    limit = f"{(wait.expires_at - wait.began) / 1000:,.10g} s"
    if wait.is_bounded:
        limit += " (Limits.max_wait)"
    problem = {
        "notification": f"No notification came in {limit}.",
        "question": f"Nobody answered in {limit}.",
        "sleep": f"The wait was cut short after {limit}.",
    }[wait.kind]
    if draft.run.calls[name].retry_safety != "harmless":
        problem += " The call itself was carried out, so don't repeat it."
    settle(draft, name, wait, "expired", f"The wait timed out. {problem}")


def reopen(draft: Draft, fact: f.WaitResultRefused) -> OpenWait | None:
    """Return the wait to go on with, unless its time ran out while the worker checked."""
    name, wait = fact.step, draft.run.calls[fact.step].settling
    assert wait
    _emit(draft, "wait.refused", name, error=fact.problem)
    draft.do(e.Discard("result", name))
    draft.set_call(name, settling=None)
    # A notification that came in time may have been kept meanwhile.
    if draft.now < wait.expires_at or wait.kind == "notification":
        return wait
    time_out(draft, name, wait)
    return None


def close(draft: Draft, result: f.CallReturned) -> None:
    status = result.status or "ok"
    is_cut_short = status in ("withdrawn", "unfinished")
    _emit(draft, "wait.completed", result.step, status="cancelled" if is_cut_short else status)
    # A resume may reopen any other.
    if status in ("ok", "rejected"):
        draft.do(e.Discard("wait", result.step))
    draft.close_call(result)


def abandon(draft: Draft, name: str, wait: OpenWait, status: CallStatus = "unfinished") -> None:
    draft.set_call(name, settling=wait)
    words = RUN_ENDED if status == "unfinished" else "The workflow gave up this wait."
    close(draft, f.CallReturned(name, words, is_error=True, status=status))


def _emit(draft: Draft, type: str, name: str, **data: object) -> None:
    call_id, tool = draft.run.spec.call_id(name), draft.run.calls[name].tool
    draft.emit(type, step=name, call_id=call_id, tool=tool, **data)
