"""Which runs a list is about, wherever they are."""

from msgspec import Struct

from stepwell_shared.records.outcomes import Status


class WantedRuns(Struct, frozen=True, kw_only=True):
    """A run must match every field that is set. `since` and `until` bound its creation, in ms."""

    agent: str | None = None
    status: Status | None = None
    tenant: str | None = None
    user_id: str | None = None
    batch: str | None = None
    forked_from: str | None = None
    session_id: str | None = None
    tags: dict[str, str] = {}
    error_code: str | None = None
    since: int | None = None
    until: int | None = None
    words: tuple[str, ...] = ()
