"""What an erasure tells its caller. None of it says whose it was."""

from typing import Literal

from msgspec import Struct

Counted = Literal["runs", "cancelled", "sessions", "turns", "files", "schedules", "notifications"]


class CallInDoubt(Struct, frozen=True):
    """A call that an erasure's cancel cut short, which may or may not have taken effect."""

    call_id: str
    """Its id, which the tool was given as its idempotency key."""
    tool: str
    """The name of the tool."""
    agent: str
    """The agent of the run that made it."""
    run_id: str
    """The run that made it, which no longer exists."""


class Erasure(Struct, frozen=True, kw_only=True):
    """What an erasure removed."""

    runs: int = 0
    """How many runs, children included."""
    cancelled: int = 0
    """How many of the submitted ones had not ended."""
    sessions: int = 0
    """How many whole sessions."""
    turns: int = 0
    """How many turns, from sessions that are shared with other users."""
    files: int = 0
    """How many files."""
    schedules: int = 0
    """How many schedules."""
    notifications: int = 0
    """How many notifications that no wait had taken."""
    in_doubt: tuple[CallInDoubt, ...] = ()
    """The calls that the cancel left in doubt. Check the systems that they touch."""
