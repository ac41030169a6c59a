"""A call that waits for a person, and what the person decided."""

from datetime import datetime
from typing import Any, Literal, get_args

from msgspec import Struct

from stepwell_shared.records.labels import Priority

Action = Literal["approve", "reject", "answer", "result", "retry", "end", "expire", "withdraw"]
ApprovalKind = Literal["approval", "doubt", "question"]
PENDING_KINDS: tuple[ApprovalKind, ...] = get_args(ApprovalKind)


class ApprovalRule(Struct, frozen=True):
    """A tool's `Approvers`, for one call's input."""

    count: int = 1
    """How many different people must approve."""
    group: str | None = None
    """The group that they, and whoever rejects the call, must be in. None is anybody."""
    editable: bool = True
    """Whether an approver may change the call's input."""
    allow_submitter: bool = True
    """Whether the run's own user, or the token that submitted it, may be one of them."""
    depends_on_input: bool = False
    """Whether a function gave it, so that a worker finds the rule anew after an edit."""


class Vote(Struct, frozen=True):
    """One person's yes, to a call that has `Approvers`."""

    actor: str
    """Who voted."""
    at: datetime
    """When, in UTC."""
    reason: str = ""
    """What they gave as their reason. The model is not told it."""
    groups: tuple[str, ...] = ()
    """The groups that they were in."""


class Decision(Struct, frozen=True):
    """The one decision on an approval, or a vote towards it if `votes_missing` is above 0."""

    approval_id: str
    """The `Approval` that it settled."""
    action: Action
    """What was decided. "expire" and "withdraw" are Stepwell's own doing."""
    actor: str
    """Who decided: the name given to the client, or that of the HTTP API's token."""
    at: datetime
    """When it was decided, in UTC."""
    reason: str = ""
    """The actor's reason. The model is told only that of a rejection. Empty if none was given."""
    input: Any = None
    """The approver's edit of the call's arguments. None if there was none."""
    tool: str = ""
    """The name of the tool whose call it settled. Empty if it was stored in format 1."""
    approved_input: Any = None
    """The arguments, edited or not, that "approve" or "retry" let run. Otherwise None."""
    votes: tuple[Vote, ...] = ()
    """The votes that stood with it, oldest first. Empty unless the tool has `Approvers`."""
    votes_missing: int = 0
    """How many more people must vote. Above 0, the call is still pending: under a new id if this
    was an edit."""


class Approval(Struct, frozen=True):
    """A call that waits for a person."""

    id: str
    """What a decision names. A call that is listed again has a new one."""
    kind: ApprovalKind
    """Approve or reject an "approval", which has not run. Resolve a "doubt", which may have run.
    Answer or reject a "question"."""
    run_id: str
    """The run that made the call."""
    root_run_id: str
    """The submitted run at the top of that run's tree."""
    agent: str
    """The name of the agent that made the call."""
    call_id: str
    """The call's id in messages and events. It stays the same if the call is listed again."""
    tool: str
    """The name of the tool that is called."""
    tool_version: str
    """The one version of the tool that an approval holds for."""
    requested_at: datetime
    """When it was listed, in UTC. A refused edit or result doesn't change it."""
    expires_at: datetime
    """When it expires undecided, in UTC. `Limits.approval_timeout` or the `Wait` sets this."""
    input: Any = None
    """The call's arguments, as plain JSON."""
    error: str | None = None
    """Why the call is in doubt, is listed again, or may be a repeat. Otherwise None."""
    late_result: str | None = None
    """What a call in doubt returned after all, if it did. It settles nothing by itself."""
    user_id: str | None = None
    """The user that the run was submitted for. None if none was given."""
    earlier_decisions: tuple[Decision, ...] = ()
    """The decisions on this call before it was listed again: the latest 20, oldest first."""
    fingerprint: str = ""
    """Give it to a decision as `seen`. It changes when the request does, as by a late result."""
    approvers: ApprovalRule | None = None
    """Who must approve it, or have it retried. None is any one person."""
    votes: tuple[Vote, ...] = ()
    """The votes so far, oldest first."""
    question: str | None = None
    """What is asked, if it is a question."""
    options: tuple[str, ...] | None = None
    """The only answers that the question takes. None if it takes any that fit `answer_schema`."""
    answer_schema: dict[str, Any] | None = None
    """The JSON schema of an answer, if it is a question."""
    tenant: str | None = None
    """The tenant that the run was submitted for. None if none was given."""
    tags: dict[str, str] = {}
    """The tags that the run was submitted with."""
    priority: Priority = "normal"
    """The priority that the run was submitted with."""


PAST_TENSE: dict[Action, str] = {
    "approve": "approved",
    "reject": "rejected",
    "answer": "answered",
    "result": "resolved with a result",
    "retry": "resolved with a retry",
    "end": "resolved by ending the run",
    "expire": "left to expire",
    "withdraw": "withdrawn, as its run ended,",
}
