"""The API's replies. They are spelt out here, so that a change inside the engine can't alter them.

Each is filled from the client's object of the same name, and always has all of its fields.
"""

from datetime import date, datetime
from typing import Any, Literal

from pydantic import BaseModel, Field

from stepwell_broker.audit.acts import AuditAction
from stepwell_broker.waits.progress import Stage
from stepwell_shared.definitions.tools import Effects
from stepwell_shared.errors import Code
from stepwell_shared.records.approvals import Action, ApprovalKind
from stepwell_shared.records.labels import Priority
from stepwell_shared.records.outcomes import FinalStatus, Status
from stepwell_shared.records.waits import AwaitedKind
from stepwell_shared.settings import Role


class Error(BaseModel):
    code: Code
    message: str


class Failure(BaseModel):
    error: Error


class Page(BaseModel):
    next: str | None = Field(description="The `cursor` of the next page. Null on the last.")


class TwoWayPage(Page):
    previous: str | None = Field(description="The `cursor` of the page before. Null on the first.")


class Usage(BaseModel):
    """The first four counts don't overlap: `input_tokens` leaves out cached ones."""

    input_tokens: int
    output_tokens: int
    cache_read_tokens: int
    cache_write_tokens: int
    long_cache_write_tokens: int = Field(
        description="The part of `cache_write_tokens` that is kept for an hour or more."
    )


class Outcome(BaseModel):
    status: FinalStatus
    output: Any
    error: Error | None
    cost_micros: int
    unconfirmed_micros: int
    usage: Usage
    agent: str = Field("", description="The agent that had the run at its end.")


class ToolCall(BaseModel):
    id: str
    name: str
    arguments: Any


class Summary(BaseModel):
    """What the model was sent in place of all but the `kept` messages before this reply."""

    text: str
    kept: int


class File(BaseModel):
    """`width` and `height` are 0 but for an image, and `pages` but for a PDF."""

    id: str
    media_type: str
    size: int
    name: str | None
    width: int
    height: int
    pages: int


class Message(BaseModel):
    """A tool message answers the call `call_id`, made to the tool `name`."""

    role: Literal["user", "assistant", "tool"]
    content: str
    calls: list[ToolCall]
    call_id: str
    name: str
    is_error: bool
    is_steering: bool = False
    agent: str = Field("", description="Who had taken over, after a handoff.")
    summary: Summary | None = None
    files: list[File]


class Event(BaseModel):
    number: int
    type: str
    data: dict[str, Any]
    at: datetime


class Approvers(BaseModel):
    """Who must approve a call. With `depends_on_input`, an edit is judged by a rule of its own."""

    count: int
    group: str | None
    editable: bool
    allow_submitter: bool
    depends_on_input: bool


class Vote(BaseModel):
    actor: str
    at: datetime
    reason: str
    groups: list[str]


class Decision(BaseModel):
    """`input` is the approver's edit, if there was one."""

    approval_id: str
    action: Action
    actor: str
    at: datetime
    reason: str
    input: Any
    tool: str
    approved_input: Any = Field(description="What `approve` or `retry` let run, edited or not.")
    votes: list[Vote]
    votes_missing: int = Field(description="Above 0, this was a vote and the request is pending.")


class RunDecision(Decision):
    is_refused: bool = Field(
        False, description="A worker refused the edit, result or answer, and listed the call again."
    )


class Approval(BaseModel):
    """A call that waits for a person. `error` says why it is in doubt, or is listed again."""

    id: str
    kind: ApprovalKind
    run_id: str
    root_run_id: str
    agent: str
    call_id: str
    tool: str
    tool_version: str
    input: Any
    error: str | None
    late_result: str | None
    requested_at: datetime
    expires_at: datetime
    user_id: str | None
    earlier_decisions: list[Decision] = Field(description="Those on this call's earlier listings.")
    fingerprint: str = Field(description="Send it as `seen` with a decision.")
    approvers: Approvers | None
    votes: list[Vote]
    question: str | None
    options: list[str] | None
    answer_schema: dict[str, Any] | None
    tenant: str | None
    tags: dict[str, str]
    priority: Priority


class Progress(BaseModel):
    """What came of a request."""

    request: Approval = Field(description="The call's latest listing, which may be a later one.")
    decision: Decision | None = Field(description="The one on `request`. Null while it is pending.")
    stage: Stage
    result: str | None = Field(description="What the model was told, once the call is over.")
    run_error: Error | None = Field(description="Why the run ended, if the call did not succeed.")


class Awaited(BaseModel):
    """Something that a run waits for. `id` is that of a pending request or a delegate's run."""

    kind: AwaitedKind
    subject: str
    until: datetime | None
    step: str
    id: str | None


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


class Added(BaseModel):
    added: int


class ChatHistory(BaseModel):
    messages: list[dict[str, Any]] = Field(description="The AI SDK's UIMessages, oldest first.")
    run_id: str | None = Field(description="The live turn, whose reply follows. Null if none.")


class Deleted(BaseModel):
    deleted: bool = Field(description="False if there was none.")


class Session(BaseModel):
    id: str
    agent: str
    user_id: str | None
    message_count: int
    created_at: datetime
    updated_at: datetime
    tenant: str | None


class Budget(BaseModel):
    """A budget in its current period."""

    name: str
    limit_micros: int
    spent_micros: int
    reserved_micros: int
    period: Literal["day", "month"] | None
    when_spent: Literal["block", "wait"]
    waiting: int = Field(description="How many calls are paused because it is spent.")


class Tenant(BaseModel):
    """Its entry, or the defaults if it has none, and how its runs stand. Children count as runs."""

    name: str
    weight: float
    max_running: int | None
    max_queued: int | None
    budgets: list[str]
    has_entry: bool
    queued: int
    running: int
    waiting: int
    oldest_wait: float = Field(description="Seconds for which its longest queued run has been so.")
    cost_micros: int = Field(description="Of its runs that are still kept.")


class Receipt(BaseModel):
    """Whether a notification went to a run's wait, or is kept for the next."""

    status: Literal["delivered", "kept"]
    run_id: str | None
    duplicate: bool = Field(description="Its key had been used, so this tells of the first time.")


class ScheduledRun(BaseModel):
    id: str
    at: datetime
    status: Status | None


class Schedule(BaseModel):
    name: str
    agent: str
    input: Any
    cron: str | None
    every: float | None
    timezone: str
    overlap: Literal["skip", "queue", "allow"]
    paused: bool
    next_times: list[datetime]
    last_runs: list[ScheduledRun]
    skipped: int
    user_id: str | None
    session_id: str | None
    budgets: list[str]
    limits: dict[str, Any]
    permissions: list[str] | None
    tenant: str | None
    tags: dict[str, str]
    priority: Priority


class Refusal(BaseModel):
    """A call that a budget refused, and would refuse again."""

    run_id: str
    ceiling_micros: int


class Tool(BaseModel):
    name: str
    description: str
    version: str
    effects: Effects | None
    queue: str
    input_schema: dict[str, Any]


class Agent(BaseModel):
    """An agent as the last worker to start saw it. `grants` are the permissions that it needs."""

    name: str
    description: str
    version: str
    models: list[str]
    tools: list[Tool]
    delegates: list[str]
    grants: list[str]
    input_schema: dict[str, Any]
    output_schema: dict[str, Any]
    limits: dict[str, Any]
    session_scope: Literal["project", "user"]
    session_ttl: float | None
    is_workflow: bool
    handoffs: list[str]


class Queue(BaseModel):
    """`depth` counts the steps that are ready and unclaimed. A tied token gets only `workers`."""

    name: str
    depth: int | None
    oldest_seconds: float | None
    workers: int


class Worker(BaseModel):
    id: str
    queues: list[str]
    concurrency: int


class CostRow(BaseModel):
    """What one group of runs spent. A label is null if they lack it, or it is not in `by`."""

    tenant: str | None
    model: str | None
    day: date | None
    agent: str | None
    user: str | None
    tool: str | None
    batch: str | None
    tags: dict[str, str | None]
    cost_micros: int
    unconfirmed_micros: int
    usage: Usage
    runs: int = Field(description="Children included. One with two models counts under each.")


class CostReport(BaseModel):
    items: list[CostRow]


class HistoryBacklog(BaseModel):
    """The finished trees that are not in the history database yet."""

    trees: int
    oldest_seconds: float
    error: str | None = Field(description="Why the last try at copying failed, if it did.")


class Fleet(BaseModel):
    """A token that is tied to a tenant gets its own counts, and no workers, steps or Flower."""

    queues: list[Queue]
    workers: list[Worker]
    runs: dict[Status, int]
    running_steps: int | None
    pending_approvals: int
    served_agents: list[str] = Field(description="The agents that a live worker has.")
    flower_url: str | None
    runs_have_moved: bool = Field(description="If so, `runs` lacks some that have ended.")
    history: HistoryBacklog | None = Field(description="Null if it is off, or for a tied token.")


class Caller(BaseModel):
    name: str
    roles: list[Role]
    groups: list[str]
    tenant: str | None = Field(description="The tenant that it is tied to.")


class Health(BaseModel):
    status: Literal["ok"]


class RunPage(Page):
    items: list[RunSummary]


class BatchPage(Page):
    items: list[Batch]


class ApprovalPage(TwoWayPage):
    items: list[Approval]


class SessionPage(Page):
    items: list[Session]


class RecentSessionPage(TwoWayPage):
    items: list[Session]


class MessagePage(Page):
    items: list[Message]
    owner: str | None = Field(description="The session's user. Null if it is shared.")
    live_turns: list[str] = Field(description="The first runs whose messages are yet to join it.")


class SchedulePage(Page):
    items: list[Schedule]


class BudgetPage(Page):
    items: list[Budget]
    refusals: dict[str, Refusal] = Field(description="By the name of a budget on this page.")


class TenantPage(Page):
    items: list[Tenant]


class AgentPage(Page):
    items: list[Agent]


class AuditEntry(BaseModel):
    """One act. A field that doesn't apply, or was erased, is null."""

    id: str
    at: datetime
    action: AuditAction
    actor: str | None
    tenant: str | None
    user_id: str | None
    run_id: str | None
    root_run_id: str | None
    agent: str | None
    subject: str | None = Field(description="The approval, budget, schedule or tenant.")
    tool: str | None
    input: Any = Field(description="The call's arguments after any edit, or a schedule's input.")
    details: dict[str, Any]
    is_erased: bool = Field(description="Whether only the fact of it is left.")


class AuditPage(Page):
    items: list[AuditEntry]


class CallInDoubt(BaseModel):
    """It may or may not have taken effect. The tool was given `call_id` as its idempotency key."""

    call_id: str
    tool: str
    agent: str
    run_id: str


class Erasure(BaseModel):
    """How many of each were removed."""

    runs: int
    cancelled: int = Field(description="The submitted runs that had not ended.")
    sessions: int
    turns: int = Field(description="Those taken out of sessions that other users share.")
    files: int
    schedules: int
    notifications: int
    in_doubt: list[CallInDoubt]


class Erased(BaseModel):
    erasure: Erasure | None = Field(description="Null if it is not finished yet.")
    waits_for: str | None = Field(description="Then, what it waits for.")
