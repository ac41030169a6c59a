"""Runs and batches."""

from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel, Field

from stepwell.server.replies.common import Error, Page, Usage
from stepwell.server.replies.messages import Message
from stepwell.server.replies.waits import Awaited, RunDecision
from stepwell_shared.records.labels import Priority
from stepwell_shared.records.outcomes import FinalStatus, Status


class Outcome(BaseModel):
    status: FinalStatus
    output: Any
    error: Error | None
    cost_micros: int
    unconfirmed_micros: int
    usage: Usage
    agent: str = Field("", description="The agent that had the run at its end.")


class Event(BaseModel):
    number: int
    type: str
    data: dict[str, Any]
    at: datetime


class Step(BaseModel):
    """One try at a model call, a tool call or a delegate, or a wait that a tool returned."""

    id: str
    kind: Literal["model", "tool", "delegate", "wait"]
    name: str
    status: str
    started_at: datetime
    ended_at: datetime | None
    call_id: str | None
    child_run_id: str | None
    cost_micros: int
    unconfirmed: bool
    usage: Usage
    error: str | None
    traceback: str | None
    late_result: str | None
    awaited: Awaited | None
    refusals: int
    branch: str = Field(description="The task of a workflow that made the call, such as `2.1`.")


class RunSummary(BaseModel):
    """Cost and usage include its descendants'."""

    id: str
    agent: str
    version: str | None
    status: Status
    created_at: datetime
    root_run_id: str
    parent_run_id: str | None
    session_id: str | None
    user_id: str | None
    budgets: list[str]
    cost_micros: int
    usage: Usage
    queues: list[str] = Field(description="The queues whose workers it needs now.")
    is_ending: bool = Field(description="It must end, and waits for a started write or a child.")
    waiting_for: list[Awaited]
    schedule: str | None
    is_workflow: bool = Field(description="False until it has started.")
    current_agent: str = Field(description="Who has it now: `agent`, until a handoff.")
    unread_steering: int
    resumed_from: str | None
    resumed_as: str | None
    forked_from: str | None
    batch: str | None
    tenant: str | None
    tags: dict[str, str]
    priority: Priority


class Run(RunSummary):
    """A run in full."""

    input: Any
    outcome: Outcome | None
    messages: list[Message]
    steps: list[Step]
    pending_approvals: list[str]
    held_up_by: list[str] = Field(description="What the steps that were put off wait for.")
    decisions: list[RunDecision]
    children: list["Run"]
    traceback: str | None = Field(description="Of the exception that ended a workflow.")


class Accepted(BaseModel):
    id: str


class AcceptedRuns(BaseModel):
    ids: list[str] = Field(description="In the order of the inputs.")


class Batch(BaseModel):
    """A resume replaces its run, and delegates' runs count only towards the cost."""

    name: str
    created_at: datetime
    total: int
    ended: int
    counts: dict[Status, int]
    cost_micros: int
    tenant: str | None


class BatchChange(BaseModel):
    changed: int = Field(description="How many runs were cancelled, or resumed.")
    skipped: int = Field(description="How many had no need of it.")
    refused: int
    reasons: dict[str, str] = Field(description="By run id, for the first 100 that were refused.")


class Waited(BaseModel):
    id: str
    status: Status
    outcome: Outcome | None = Field(description="Null if the run has not ended. It goes on.")


class Cancelled(BaseModel):
    cancelled: bool = Field(description="False if the run had ended already.")


class RunPage(Page):
    items: list[RunSummary]


class BatchPage(Page):
    items: list[Batch]
