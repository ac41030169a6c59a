"""Calls that are parked until something settles them. They hold no step, and so no worker.

`parking` has what all waits share, `pending` what those for a person do, and `results` what those
that a tool returns do. Each kind has a module that begins and settles it, and is told from here of
the two ends that any wait can come to.
"""

from typing import Protocol

from stepwell_shared.machine import facts as f
from stepwell_shared.machine.draft import Draft
from stepwell_shared.machine.state import OpenWait, Phase, WaitKind
from stepwell_shared.machine.waits import (
    approvals,
    notifications,
    parking,
    questions,
    results,
    sleeps,
)
from stepwell_shared.records.waits import ToolWaitKind, WaitRequest


class Kind(Protocol):
    def expire(self, draft: Draft, name: str, wait: OpenWait) -> None:
        """The deadline came first: unpark the call, and say how it goes on."""

    def withdraw(self, draft: Draft, name: str, wait: OpenWait) -> None:
        """The run is ending: unpark the call, which is then closed."""


class ToolKind(Kind, Protocol):
    def begin(
        self, draft: Draft, name: str, wait: OpenWait, request: WaitRequest, problem: str | None
    ) -> None:
        """Park the call. `problem` says why, if it is parked again."""


TOOL_KINDS: dict[ToolWaitKind, ToolKind] = {
    "notification": notifications,
    "question": questions,
    "sleep": sleeps,
}
KINDS: dict[WaitKind, Kind] = {"approval": approvals, "doubt": approvals}
KINDS.update(TOOL_KINDS.items())


def begin(draft: Draft, fact: f.WaitReturned) -> None:
    draft.emit_call_end(fact.step, "ok", fact.bill)
    draft.set_call(fact.step, uncertain=False)
    park(draft, fact)


def park(draft: Draft, fact: f.WaitReturned) -> None:
    wait = results.new_wait(draft, fact)
    if draft.run.ending:
        # Or it would use up a notification that it can't act on.
        results.abandon(draft, fact.step, wait)
    else:
        TOOL_KINDS[fact.request.kind].begin(draft, fact.step, wait, fact.request, None)


def go_on(draft: Draft, fact: f.WaitResultRefused) -> None:
    if (wait := results.reopen(draft, fact)) is None:
        return
    if draft.set_call(fact.step, phase=Phase.WAITING).may_be_withdrawn:
        results.abandon(draft, fact.step, wait, "withdrawn")
    else:
        TOOL_KINDS[fact.request.kind].begin(draft, fact.step, wait, fact.request, fact.problem)


def decide(draft: Draft, fact: f.Decided) -> None:
    if (wait := parking.open_wait(draft, fact.step, fact.approval_id)) is None:
        return
    if draft.now >= wait.expires_at:
        # The timer may be late, with no dispatcher running. The wait is over all the same.
        KINDS[wait.kind].expire(draft, fact.step, wait)
    else:
        (questions if wait.kind == "question" else approvals).decide(draft, wait, fact)


def expire(draft: Draft, signal: f.WaitExpired) -> None:
    if (wait := parking.open_wait(draft, signal.step, signal.wait_id)) is None:
        return
    if draft.now < wait.expires_at:
        # Whoever came to deliver a notification may find the timer that followed it.
        parking.set_timer(draft, signal.step, wait)
    else:
        KINDS[wait.kind].expire(draft, signal.step, wait)


def withdraw(draft: Draft, name: str) -> None:
    if wait := draft.run.calls[name].wait:
        KINDS[wait.kind].withdraw(draft, name, wait)
