"""The replies that end users get. A field that is not spelt out here doesn't reach them."""

from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from stepwell.server.replies.common import Error
from stepwell.server.replies.messages import Message
from stepwell_shared.records.approvals import Action
from stepwell_shared.records.outcomes import FinalStatus, Status
from stepwell_shared.records.waits import AwaitedKind


def either(full: type[BaseModel], own: type[BaseModel]) -> Any:
    """Return the reply of a route that end users reach too."""
    return Annotated[full | own, Field(union_mode="left_to_right")]


class _Own(BaseModel):
    model_config = ConfigDict(extra="forbid", from_attributes=True)


class OwnOutcome(_Own):
    """For an end user. An error has its code, and a sentence that is fixed for that code."""

    status: FinalStatus
    output: Any
    error: Error | None
    agent: str


class OwnWaited(_Own):
    id: str
    status: Status
    outcome: OwnOutcome | None


class OwnAwaited(_Own):
    kind: AwaitedKind
    id: str | None = Field(description="That of a question. Otherwise null.")


class OwnRunSummary(_Own):
    """A run, for its end user."""

    id: str
    agent: str
    current_agent: str
    status: Status
    created_at: datetime
    session_id: str | None
    user_id: str | None
    waiting_for: list[OwnAwaited]


class OwnRun(OwnRunSummary):
    """A hidden tool's `arguments` and its result's `content` are empty."""

    input: Any
    outcome: OwnOutcome | None
    messages: list[Message]


class OwnRunPage(_Own):
    items: list[OwnRunSummary]
    next: str | None


class OwnQuestion(_Own):
    """A question, for the end user who is asked."""

    id: str
    kind: Literal["question"]
    root_run_id: str
    call_id: str
    tool: str
    question: str | None
    options: list[str] | None
    answer_schema: dict[str, Any] | None
    error: str | None
    requested_at: datetime
    expires_at: datetime


class OwnQuestionPage(_Own):
    items: list[OwnQuestion]
    next: str | None
    previous: str | None


class OwnDecision(_Own):
    approval_id: str
    action: Action
    at: datetime
