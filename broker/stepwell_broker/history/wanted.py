"""Which runs a list or a report is about, wherever they are."""

from msgspec import Struct

from stepwell_shared.records.outcomes import Status


class WantedRuns(Struct, frozen=True, kw_only=True):
    """A run must match every field that is set."""

    agent: str | None = None
    status: Status | None = None
    tenant: str | None = None
    user_id: str | None = None
    batch: str | None = None
    forked_from: str | None = None
