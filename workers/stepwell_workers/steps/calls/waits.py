"""The two ends of a wait that a tool returns: parking the call, and checking what settles it."""

from typing import Any

from msgspec.structs import replace

from stepwell_broker.runs.records import read_wait_request
from stepwell_shared.json_schemas import misfit
from stepwell_shared.machine import facts as f
from stepwell_shared.machine.waits.results import result_of
from stepwell_shared.records.waits import WaitRequest
from stepwell_shared.values import BadValue
from stepwell_workers.steps.calls import results
from stepwell_workers.steps.work import Work
from stepwell_workers.telemetry.secrets import scrub
from stepwell_workers.user_code.threads import run_validators
from stepwell_workers.user_code.wait_requests import output_shape


def wait_returned(work: Work, request: WaitRequest, bill: f.Bill) -> f.WaitReturned:
    shown = replace(
        request, subject=scrub(request.subject), options=tuple(map(scrub, request.options))
    )
    return f.WaitReturned(work.name, shown, bill, must_be_checked(work, request))


def must_be_checked(work: Work, request: WaitRequest) -> bool:
    # What comes back may quote a header, which only a worker can take out.
    return request.output_schema is not None or bool(work.agent.output_guards or work.lease.headers)


def in_words(request: WaitRequest) -> str:
    awaited = {
        "notification": f"a notification on {request.subject!r}",
        "question": f"an answer to {request.subject!r}",
        "sleep": "a later time",
    }[request.kind]
    return f"The call was carried out, and would have waited for {awaited}."


def check_settlement(work: Work) -> f.Fact:
    given, preface = work.lease.result(), results.edit_notice(work)
    if (status := given["status"]) != "ok":
        words = results.guarded(work, given["value"]) if status == "rejected" else given["value"]
        return result_of(work.rules, work.name, status, words, preface)
    request = read_wait_request(work.store, work.spec.id, work.name) or WaitRequest("notification")
    shape = output_shape(request) if request.output_type else None
    try:
        value = shape.load(given["value"]) if shape else _fitting(work, request, given["value"])
        content = results.content_of(work, shape or results.ANYTHING, value)
    except BadValue as problem:
        fault = results.fault_in(work, shape or results.ANYTHING, problem)
        return f.WaitResultRefused(work.name, request, fault)
    return f.CallReturned(work.name, preface + content)


def _fitting(work: Work, request: WaitRequest, value: Any) -> Any:
    """Check a value against the schema alone, since this worker can't name the type behind it."""
    schema = request.output_schema
    if schema is not None and (problem := run_validators(lambda: misfit(schema, value))):
        # These words quote a piece of the value, which may be a piece of a secret.
        may_be_quoted = not (work.agent.output_guards or work.lease.headers)
        raise BadValue(problem if may_be_quoted else "it doesn't fit the schema.")
    return value
