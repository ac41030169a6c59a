"""The pending queue, decisions, and notifications."""

from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel, Field

from stepwell.server.replies.common import Error, TwoWayPage
from stepwell_broker.waits.progress import Stage
from stepwell_shared.records.approvals import Action, ApprovalKind
from stepwell_shared.records.labels import Priority
from stepwell_shared.records.waits import AwaitedKind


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


class Receipt(BaseModel):
    """Whether a notification went to a run's wait, or is kept for the next."""

    status: Literal["delivered", "kept"]
    run_id: str | None
    duplicate: bool = Field(description="Its key had been used, so this tells of the first time.")


class ApprovalPage(TwoWayPage):
    items: list[Approval]
