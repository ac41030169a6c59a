"""A call that waits for a notification on a topic."""

from stepwell_shared.machine import effects as e
from stepwell_shared.machine.draft import Draft
from stepwell_shared.machine.facts import Notified
from stepwell_shared.machine.state import OpenWait
from stepwell_shared.machine.waits import parking, results
from stepwell_shared.records.waits import WaitRequest


def begin(
    draft: Draft, name: str, wait: OpenWait, request: WaitRequest, problem: str | None
) -> None:
    parking.park(draft, name, wait)
    draft.do(e.JoinTopic(name, wait))


def receive(draft: Draft, signal: Notified) -> None:
    # Its sender has checked the deadline, and has taken the wait off the topic.
    if wait := parking.open_wait(draft, signal.step, signal.wait_id):
        parking.unpark(draft, signal.step, wait)
        results.settle(draft, signal.step, wait, "ok", signal.data)


def expire(draft: Draft, name: str, wait: OpenWait) -> None:
    withdraw(draft, name, wait)
    results.time_out(draft, name, wait)


def withdraw(draft: Draft, name: str, wait: OpenWait) -> None:
    parking.unpark(draft, name, wait)
    draft.do(e.LeaveTopic(name, wait))
