"""Calls that are parked until something settles them. They hold no step, and so no worker.

`parking` has what all waits share. Each kind has a module that begins and settles it, and is told
from here of the two ends that any wait can come to.
"""

from typing import Protocol

from stepwell_shared.machine.draft import Draft
from stepwell_shared.machine.facts import WaitExpired
from stepwell_shared.machine.state import Wait, WaitKind
from stepwell_shared.machine.waits import approvals, parking


class Kind(Protocol):
    def expire(self, draft: Draft, name: str, wait: Wait) -> None:
        """The deadline came first: unpark the call, and say how it goes on."""

    def withdraw(self, draft: Draft, name: str, wait: Wait) -> None:
        """The run is ending: unpark the call, which is then closed."""


KINDS: dict[WaitKind, Kind] = {"approval": approvals, "doubt": approvals}


def expire(draft: Draft, signal: WaitExpired) -> None:
    if wait := parking.open_wait(draft, signal.step, signal.wait_id):
        KINDS[wait.kind].expire(draft, signal.step, wait)


def withdraw(draft: Draft, name: str) -> None:
    if wait := draft.run.calls[name].wait:
        KINDS[wait.kind].withdraw(draft, name, wait)
