"""What can happen to a run."""

from typing import Any, Literal

from msgspec import Struct, field

from stepwell_shared.definitions.models import Reason
from stepwell_shared.errors import Code
from stepwell_shared.machine.history import CallStatus, Entry
from stepwell_shared.machine.state import (
    Call,
    NewSummary,
    Predecessor,
    RetrySafety,
    Rules,
    Spending,
)
from stepwell_shared.records.approvals import Action, ApprovalRule
from stepwell_shared.records.files import FileInfo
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


class HandedOver(Struct, frozen=True):
    """The rules of the agent that has taken the run over."""

    rules: Rules


class Instructed(Struct, frozen=True):
    """What an agent's function wrote as its instructions, which stand for the rest of the run."""

    agent: str
    text: str


class Steered(Struct, frozen=True):
    """A user's message for the next model call. No guard has seen it yet.

    One that `is_inherited` came for a run that this one resumes, and so goes before this one's own.
    """

    id: str
    text: str
    is_inherited: bool = False


class SteeringVetted(Struct, frozen=True):
    """`text` is as the guards left it, or None if they refused it."""

    id: str
    text: str | None
    files: tuple[FileInfo, ...] = ()


class SummaryDue(Struct, frozen=True):
    step: str


class Summarized(Struct, frozen=True):
    """With no `summary` the run goes on without one. `failure` is a model's reason and message."""

    step: str
    summary: NewSummary | None = None
    bill: Bill = Bill()
    failure: tuple[str, str] | None = None


class FilesRefused(Struct, frozen=True):
    """The input guards blocked these files, or wrote others in their place."""

    ids: tuple[str, ...]


class InputAccepted(Struct, frozen=True):
    """The input as the guards left it. A workflow's comes with the first entry of its history."""

    value: Any
    rewritten: bool = False
    entry: Message | None = None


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
    """`warning` is for its approver. A call with `wait` begins there. A resume gives the rest."""

    call: Call
    needs_approval: bool = False
    error: RunError | None = None
    warning: str | None = None
    wait: WaitRequest | None = None
    wait_is_checked: bool = False
    edit: Any = None
    late_result: str | None = None


class NewCall(Struct, frozen=True):
    step: str
    input: Any
    vetted: VettedCall


class ReplyKept(Struct, frozen=True):
    """A paid reply, whose calls a limit or a permission forbids. A resume may yet make them."""

    message: Message


class TakenOver(Struct, frozen=True):
    """A resume or a fork has its history. `calls` are those of an agent's unfinished batch."""

    iterations: int = 0
    tool_calls: int = 0
    descendants: int = 0
    saw_stop_tool: bool = False
    has_written: bool = False
    turn_bytes: int = 0
    replaced_messages: int = 0
    calls: tuple[NewCall, ...] = ()
    summary: NewSummary | None = None
    # Of a workflow: its history's length and its code's place in that, and its last branch.
    read: int = 0
    fed: int = 0
    branches: int = 0


class Branches(Struct, frozen=True):
    """A workflow's open branches, at one instant. `moves` counts what would have woken it."""

    moves: int = 0
    open: int = 0
    busy: int = 0
    parked: int = 0


class FlowAdvanced(Struct, frozen=True):
    """A workflow's step has read its history, and may have given its code more of that.

    `entry` records `calls`. `to_halt` are branches that don't know yet that the run is ending.
    """

    step: str
    branches: Branches
    read: int
    fed: int
    spent: Spending = Spending()
    overran: bool = False
    has_written: bool = False
    entry: Entry | None = None
    calls: tuple[NewCall, ...] = ()
    has_more: bool = False
    wake_at: int | None = None
    to_halt: tuple[str, ...] = ()
    has_returned: bool = False
    output: Any = None
    trace: str | None = None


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
    """A call whose effect is known. `code` marks a tool error; `is_error` is the model's view.

    `status` is set where those don't tell it. `broke`: the error is no refusal of the tool's.
    """

    step: str
    content: str
    bill: Bill = Bill()
    code: Code | None = None
    is_error: bool = False
    trace: str | None = None
    status: CallStatus | None = None
    broke: bool = False
    outcome: Outcome[Any] | None = None
    files: tuple[FileInfo, ...] = ()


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


Failure = Literal["raised", "timed out", "lost its worker"]


class ToolBroke(Struct, frozen=True):
    """A tool raised something other than ToolError, timed out, or ended its own process."""

    step: str
    how: Failure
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
    resumes: Predecessor | None = None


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


class Halt(Struct, frozen=True, tag="Halt", omit_defaults=True):
    """`spent_by` is as in `Ending`."""

    code: Code
    message: str
    spent_by: str = ""


class Withdrawn(Struct, frozen=True, tag="Withdrawn"):
    """A workflow no longer wants this branch, or this child, unless it has begun to write."""


class TimerDue(Struct, frozen=True, tag="TimerDue"):
    pass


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


class ChildEnded(Struct, frozen=True, tag="ChildEnded", omit_defaults=True):
    step: str
    outcome: Outcome[Any]
    overran: bool = False
    has_written: bool = False
    spent_by: str = ""


Signal = (
    Halt
    | Withdrawn
    | TimerDue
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
    | HandedOver
    | Instructed
    | Steered
    | SteeringVetted
    | SummaryDue
    | Summarized
    | FilesRefused
    | InputAccepted
    | ModelStarted
    | ModelReplied
    | ModelFailed
    | ModelSkipped
    | Answered
    | AnswerInvalid
    | BatchVetted
    | ReplyKept
    | TakenOver
    | FlowAdvanced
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
