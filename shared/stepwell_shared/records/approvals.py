"""A call that waits for a person, and what the person decided."""

from datetime import datetime
from typing import Any, Literal

from msgspec import Struct

Action = Literal["approve", "reject", "result", "retry", "end", "expire", "withdraw"]
ApprovalKind = Literal["approval", "doubt"]


class Decision(Struct, frozen=True):
    """The one decision on an approval."""

    approval_id: str
    """The `Approval` that it settled."""
    action: Action
    """What was decided. "expire" and "withdraw" are Stepwell's own doing."""
    actor: str
    """Who decided: the name given to the client, or that of the HTTP API's token."""
    at: datetime
    """When it was decided, in UTC."""
    reason: str = ""
    """Why the call was rejected, as the model is told. Empty if none was given."""
    input: Any = None
    """The approver's edit of the call's arguments. None if there was none."""


class Approval(Struct, frozen=True):
    """A call that waits for a person."""

    id: str
    """What a decision names. A call that is listed again has a new one."""
    kind: ApprovalKind
    """An "approval" has not run: approve or reject it. A "doubt" may have run: resolve it."""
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
    """When it expires undecided, in UTC. `Limits.approval_timeout` sets this."""
    input: Any = None
    """The call's arguments, as plain JSON."""
    error: str | None = None
    """Why the call is in doubt, or why it is listed again. Otherwise None."""
    late_result: str | None = None
    """What a call in doubt returned after all, if it did. It settles nothing by itself."""
    user_id: str | None = None
    """The user that the run was submitted for. None if none was given."""
    earlier_decisions: tuple[Decision, ...] = ()
    """The decisions on this call before it was listed again: the latest 20, oldest first."""
    fingerprint: str = ""
    """Give it to a decision as `seen`. It changes when the request does, as by a late result."""


PAST_TENSE: dict[Action, str] = {
    "approve": "approved",
    "reject": "rejected",
    "result": "resolved with a result",
    "retry": "resolved with a retry",
    "end": "resolved by ending the run",
    "expire": "left to expire",
    "withdraw": "withdrawn, as its run ended,",
}
