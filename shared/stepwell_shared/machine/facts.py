"""What can happen to a run."""

from typing import Any, Literal

from msgspec import Struct, field

from stepwell_shared.definitions.models import Reason
from stepwell_shared.errors import Code
from stepwell_shared.machine.state import Call, RetrySafety, Rules
from stepwell_shared.records.approvals import Action, ApprovalRule
from stepwell_shared.records.messages import Message
from stepwell_shared.records.outcomes import Outcome, RunError
from stepwell_shared.records.usage import Usage
from stepwell_shared.records.waitlists import Waitlist
from stepwell_shared.records.waits import WaitRequest


class Bill(Struct, frozen=True):
    """What a call cost. None says that nobody knows, so its ceiling is charged, unconfirmed."""

    cost: int | None = 0
    usage: Usage = Usage()


class Opened(Struct, frozen=True):
    rules: Rules


class InputAccepted(Struct, frozen=True):
    """The input as the guards left it."""

    value: Any
    rewritten: bool = False


class ModelStarted(Struct, frozen=True):
    step: str
    model: str
    ceiling: int = 0


class ModelReplied(Struct, frozen=True):
    """Goes before the fact that says what came of the reply."""

    step: str
    bill: Bill


class ModelFailed(Struct, frozen=True):
    """`jitter` is a random number from 0 to 1, which a pure function can't draw.

    `window_bytes` is set if the request was too large, and may be tried with fewer earlier turns.
    """

    step: str
    reason: Reason
    message: str
    bill: Bill
    retryable: bool
    has_fallback: bool
    retry_after: float | None = None
    jitter: float = 0
    cure: str = ""
    window_bytes: int | None = None


class ModelSkipped(Struct, frozen=True):
    step: str


class Answered(Struct, frozen=True):
    message: Message
    output: Any


class AnswerInvalid(Struct, frozen=True):
    message: Message
    problem: str


class VettedCall(Struct, frozen=True):
    call: Call
    needs_approval: bool = False
    error: RunError | None = None


class BatchVetted(Struct, frozen=True):
    """The model's message, and one verdict for each of its calls."""

    message: Message
    calls: tuple[VettedCall, ...]


class ToolStarted(Struct, frozen=True):
    step: str
    retry_safety: RetrySafety
    version: str = "1"
    ceiling: int = 0
    approvers: ApprovalRule | None = None


class CallReturned(Struct, frozen=True):
    """A call whose effect is known. `code` marks a tool error; `is_error` is the model's view."""

    step: str
    content: str
    bill: Bill = Bill()
    code: Code | None = None
    is_error: bool = False
    trace: str | None = None


class WaitReturned(Struct, frozen=True):
    """A tool is done, and its call stays open. `is_checked`: as in `OpenWait`."""

    step: str
    request: WaitRequest
    bill: Bill = Bill()
    is_checked: bool = False


class WaitResultRefused(Struct, frozen=True):
    """A notification or an answer doesn't fit, so the wait goes on."""

    step: str
    request: WaitRequest
    problem: str


class ToolBroke(Struct, frozen=True):
    """A tool raised something other than ToolError, timed out, or ended its own process."""

    step: str
    how: Literal["raised", "timed out", "lost its worker"]
    message: str
    bill: Bill
    trace: str | None = None
    stalls_its_worker: bool = False


class NotStarted(Struct, frozen=True):
    """A call's start was committed, and the worker knows that it never made the call.

    That is neither a try nor a doubt, and costs nothing. The step goes back for `delay` seconds.
    """

    step: str
    waits_for: str
    delay: float = 0


class LateResult(Struct, frozen=True):
    """What a call returned after the run had stopped waiting for it."""

    step: str
    content: str


class AskAgain(Struct, frozen=True):
    """The worker can't act on what was approved or supplied, or the tool now needs approval.

    `approvers` is the rule for the input that is listed. `standing_votes` still count under it.
    `is_retry`: what fell short were the votes for a doubt's retry.
    """

    step: str
    error: str | None
    version: str | None = None
    approvers: ApprovalRule | None = None
    standing_votes: tuple[str, ...] = ()
    is_retry: bool = False


class Decided(Struct, frozen=True):
    """A person's decision or vote. `input` is their edit, and `listed_input` what they saw."""

    approval_id: str
    step: str
    action: Action
    actor: str
    request_id: str = ""
    reason: str = ""
    input: Any = None
    result: Any = None
    groups: tuple[str, ...] = ()
    listed_input: Any = None


class Delegated(Struct, frozen=True):
    step: str
    input: Any
    limits: dict[str, Any]
    grants: tuple[str, ...] | None


class Deferred(Struct, frozen=True):
    """A step that can't begin yet goes back, for `delay` seconds or onto a waitlist."""

    step: str
    delay: float = 0
    waitlist: Waitlist | None = None
    need: int = 0
    unserved_since: int | None = None
    waits_for: str = ""


class FollowUpDone(Struct, frozen=True):
    step: str


class FollowUpFailed(Struct, frozen=True):
    step: str


class InternalError(Struct, frozen=True):
    """Stepwell's own code raised in a step. `error` names the exception and where it came from."""

    step: str
    error: str


# Signals are stored until they are delivered, so their tags are spelt out and never change.


class Halt(Struct, frozen=True, tag="Halt"):
    code: Code
    message: str


class Orphaned(Struct, frozen=True, tag="Orphaned"):
    """A step's lease ran out."""

    step: str


class DeadlineDue(Struct, frozen=True, tag="DeadlineDue"):
    pass


class WaitExpired(Struct, frozen=True, tag="ApprovalDue"):
    wait_id: str = field(name="approval_id")
    step: str


class Notified(Struct, frozen=True, tag="Notified"):
    """It takes the place of its wait's `WaitExpired`, so that only one of them can come."""

    step: str
    wait_id: str
    data: Any


class BudgetWaitOver(Struct, frozen=True, tag="BudgetWaitOver"):
    pass


class StartDue(Struct, frozen=True, tag="StartDue"):
    pass


class ChildWaits(Struct, frozen=True, tag="ChildWaits"):
    step: str
    is_parked: bool = field(name="for_a_person")


class ChildEnded(Struct, frozen=True, tag="ChildEnded"):
    step: str
    outcome: Outcome[Any]
    overran: bool = False


Signal = (
    Halt
    | Orphaned
    | DeadlineDue
    | WaitExpired
    | Notified
    | BudgetWaitOver
    | StartDue
    | ChildWaits
    | ChildEnded
)
Fact = (
    Signal
    | Opened
    | InputAccepted
    | ModelStarted
    | ModelReplied
    | ModelFailed
    | ModelSkipped
    | Answered
    | AnswerInvalid
    | BatchVetted
    | ToolStarted
    | CallReturned
    | WaitReturned
    | WaitResultRefused
    | ToolBroke
    | NotStarted
    | LateResult
    | AskAgain
    | Decided
    | Delegated
    | Deferred
    | FollowUpDone
    | FollowUpFailed
    | InternalError
)
