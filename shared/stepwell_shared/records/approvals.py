"""A call that waits for a person, and what the person decided."""

from datetime import datetime
from typing import Any, Literal

from msgspec import Struct

Action = Literal["approve", "reject", "result", "retry", "end", "expire", "withdraw"]


class Approval(Struct, frozen=True):
    """A call that needs approval (`kind="approval"`), or one that is in doubt (`"doubt"`).

    `error` says why a call is in doubt, or why it is listed again. `late_result` is what a call in
    doubt returned after all.
    """

    id: str
    kind: Literal["approval", "doubt"]
    run_id: str
    root_run_id: str
    agent: str
    call_id: str
    tool: str
    tool_version: str
    requested_at: datetime
    expires_at: datetime
    input: Any = None
    error: str | None = None
    late_result: str | None = None


class Decision(Struct, frozen=True):
    """The one decision on an approval. `input` is the approver's edit, if there was one."""

    approval_id: str
    action: Action
    actor: str
    at: datetime
    reason: str = ""
    input: Any = None


PAST_TENSE: dict[Action, str] = {
    "approve": "approved",
    "reject": "rejected",
    "result": "resolved with a result",
    "retry": "resolved with a retry",
    "end": "resolved by ending the run",
    "expire": "left to expire",
    "withdraw": "withdrawn, as its run ended,",
}
