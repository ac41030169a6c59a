"""What every wait has: a parked call, a deadline, and one settlement."""

from stepwell_shared.machine import effects as e
from stepwell_shared.machine.draft import Draft
from stepwell_shared.machine.facts import WaitExpired
from stepwell_shared.machine.state import OpenWait, Phase


def park(draft: Draft, name: str, wait: OpenWait) -> None:
    """Take a call's step away, and set the timer that ends its wait."""
    draft.drop(name)
    begun = draft.run.calls[name].waits_begun + 1
    draft.set_call(name, phase=Phase.WAITING, wait=wait, waits_begun=begun)
    set_timer(draft, name, wait)


def set_timer(draft: Draft, name: str, wait: OpenWait) -> None:
    draft.do(e.SendSignal(draft.id, wait.id, WaitExpired(wait.id, name), wait.expires_at))


def open_wait(draft: Draft, name: str, wait_id: str) -> OpenWait | None:
    """Return a wait unless it is settled: whatever settles one may come late, or twice."""
    call = draft.run.calls.get(name)
    return call.wait if call and call.wait and call.wait.id == wait_id else None


def unpark(draft: Draft, name: str, wait: OpenWait) -> None:
    """End a wait. The caller says how the call goes on."""
    draft.set_call(name, wait=None)
    draft.do(e.CancelSignal(wait.id))
