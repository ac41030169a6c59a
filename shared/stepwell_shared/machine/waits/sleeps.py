"""A call that waits for a time."""

from stepwell_shared.machine.draft import Draft
from stepwell_shared.machine.state import OpenWait
from stepwell_shared.machine.waits import parking, results
from stepwell_shared.records.outcomes import moment
from stepwell_shared.records.waits import WaitRequest


def begin(
    draft: Draft, name: str, wait: OpenWait, request: WaitRequest, problem: str | None
) -> None:
    parking.park(draft, name, wait)


def expire(draft: Draft, name: str, wait: OpenWait) -> None:
    withdraw(draft, name, wait)
    if wait.is_bounded:
        results.time_out(draft, name, wait)
    else:
        words = f"The wait is over. It is now {moment(draft.now):%Y-%m-%d %H:%M:%S} UTC."
        results.settle(draft, name, wait, "over", words)


def withdraw(draft: Draft, name: str, wait: OpenWait) -> None:
    parking.unpark(draft, name, wait)
