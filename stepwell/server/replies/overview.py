"""A run for a screen, with one page of a workflow's calls."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, Field

from stepwell.server.replies.runs import Run, RunSummary
from stepwell.server.replies.waits import Awaited
from stepwell_broker.runs.reports.calls import CallState


class Call(BaseModel):
    """One call of a workflow, with all of its tries."""

    step: str
    branch: str
    kind: Literal["tool", "delegate", "wait"]
    name: str
    state: CallState
    arguments: str = Field(description="The start of their JSON.")
    result: str | None = Field(description="Its start. Null until the call is over.")
    started_at: datetime | None
    ended_at: datetime | None
    cost_micros: int
    child_run_id: str | None
    awaited: Awaited | None
    is_inherited: bool = Field(description="The run that this resumes or forks made it.")


class Calls(BaseModel):
    """A page of a workflow's calls, branch by branch."""

    items: list[Call]
    offset: int = Field(description="As asked, or that of the last page if that was beyond it.")
    matching: int = Field(description="How many pass the filters.")
    counts: dict[CallState, int] = Field(description="Of the calls in `branch`, or of all.")
    total: int
    branches: int = Field(description="How many tasks have made a call.")


class Overview(Run):
    """A workflow's `messages`, `steps`, `decisions` and `pending_approvals` are those of `step`."""

    children: list["Overview"]  # type: ignore[assignment]
    ended_at: datetime | None = None
    forks: list[RunSummary] = Field([], description="The newest 20.")
    calls: Calls | None = Field(None, description="Null for an agent.")
    live_children: list[RunSummary] = Field(
        [], description="Of a workflow: some that wait, and one for each need of a worker."
    )
    left_out: list[Literal["input", "output"]] = Field(
        [], description="What is null only because it is large."
    )
