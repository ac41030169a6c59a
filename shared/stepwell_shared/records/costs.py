"""A report of costs: what is asked, and its rows."""

from datetime import date

from msgspec import Struct

from stepwell_shared.records.usage import Usage

GROUPS = ("tenant", "model", "day", "agent", "user", "tool", "batch")
# Before the name of a tag, it makes a group too.
TAG = "tag:"
MOST_GROUPS = 8
MOST_ROWS = 100_000


class CostQuestion(Struct, frozen=True):
    """`labels` are by column. `since` and `until` bound the runs' ends, in ms."""

    by: tuple[str, ...]
    labels: dict[str, str]
    tags: dict[str, str]
    since: int | None
    until: int | None


class CostRow(Struct, frozen=True, kw_only=True):
    """What one group of runs spent. A label is None if they lack it, or it is not in `by`."""

    tenant: str | None = None
    """The tenant that the runs were submitted for."""
    model: str | None = None
    """The model that was called. None for what tools cost."""
    day: date | None = None
    """The day on which the runs ended, in UTC."""
    agent: str | None = None
    """The agent that the runs were submitted or delegated to."""
    user: str | None = None
    """The `user_id` that the runs were submitted for."""
    tool: str | None = None
    """The tool that cost money. None for what models cost."""
    batch: str | None = None
    """The batch that the runs, or their roots, were submitted in."""
    tags: dict[str, str | None] = {}
    """The value of each tag in `by`."""
    cost_micros: int
    """Millionths of a US dollar that the runs spent themselves, without their children."""
    unconfirmed_micros: int
    """The part of `cost_micros` that was charged for calls whose real cost is not known."""
    usage: Usage
    """The tokens of their own model calls."""
    runs: int
    """How many runs, children included. One that called two models counts under each."""
