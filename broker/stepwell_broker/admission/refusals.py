"""Why a call may not start."""

from msgspec import Struct

from stepwell_shared.records.waitlists import Account, Waitlist


class MustWait(Struct, frozen=True):
    """There is no room now. A step that joins the waitlist is woken when there is."""

    waitlist: Waitlist


class OverBudget(Struct, frozen=True):
    """An account could not pay even if every call in flight turned out free."""

    account: Account
    limit: int
    spent: int
