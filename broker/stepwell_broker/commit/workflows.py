"""What a commit checks and writes for a workflow, or for a run below one."""

from collections.abc import Sequence

from stepwell_broker.redis.batch import Check, Write


class WakeFlow(Write, frozen=True, tag="wake_flow"):
    """Count a move, and enqueue the workflow's step if it sleeps."""


class SleepStep(Write, frozen=True, tag="sleep_step"):
    """Store a step for `WakeFlow` to enqueue. If there have been more `moves`, enqueue it now."""

    step: str
    record: str
    moves: int


class OpenBranch(Write, frozen=True, tag="open_branch"):
    """`activity` is empty for one that has its result."""

    step: str
    state: str
    activity: str


class MoveBranch(Write, frozen=True, tag="move_branch"):
    """It wakes the workflow for a result, or if its status or its clock must change."""

    step: str
    activity: str


class LacksField(Check, frozen=True, tag="lacks_field"):
    """None of these runs has this field in its hash."""

    runs: Sequence[str]
    field: str


class AddToRuns(Write, frozen=True, tag="add_to_runs"):
    runs: Sequence[str]
    field: str
    amount: str
