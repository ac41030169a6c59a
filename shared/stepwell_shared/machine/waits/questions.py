"""A call that waits for a person's answer."""

from msgspec.structs import replace

from stepwell_shared.machine.draft import Draft
from stepwell_shared.machine.facts import Decided
from stepwell_shared.machine.state import OpenWait
from stepwell_shared.machine.waits import pending, results
from stepwell_shared.records.waits import WaitRequest


def begin(
    draft: Draft, name: str, wait: OpenWait, request: WaitRequest, problem: str | None
) -> None:
    schema = {"type": "string"} if request.output_schema is None else request.output_schema
    pending.add(
        draft,
        name,
        "question",
        replace(wait, id=pending.next_id(draft, name)),
        again=problem is not None,
        error=problem and f"That answer is invalid: {problem}",
        question=request.subject,
        options=request.options or None,
        answer_schema={**schema, "enum": request.options} if request.options else schema,
    )


def decide(draft: Draft, wait: OpenWait, fact: Decided) -> None:
    pending.remove(draft, wait, fact)
    if fact.action == "answer":
        results.settle(draft, fact.step, wait, "ok", fact.result)
    else:
        reason = f" Reason: {fact.reason}" if fact.reason else ""
        results.settle(draft, fact.step, wait, "rejected", f"The question was declined.{reason}")


def expire(draft: Draft, name: str, wait: OpenWait) -> None:
    pending.remove(draft, wait, pending.by_the_engine(name, wait, "expire"))
    results.time_out(draft, name, wait)


def withdraw(draft: Draft, name: str, wait: OpenWait) -> None:
    pending.remove(draft, wait, pending.by_the_engine(name, wait, "withdraw"))
