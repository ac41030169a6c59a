"""What can happen to a run."""

from typing import Any, Literal

from msgspec import Struct

from stepwell_shared.definitions.models import Reason
from stepwell_shared.errors import Code
from stepwell_shared.machine.state import Call, Hazard, Rules
from stepwell_shared.records.approvals import Action
from stepwell_shared.records.messages import Message
from stepwell_shared.records.outcomes import Outcome, RunError
from stepwell_shared.records.usage import Usage


class Tagged(Struct, frozen=True, tag=True):
    """Signals are stored under their class's name."""


class Bill(Struct, frozen=True):
    """What a call cost. None says that nobody knows, so its ceiling is charged, unconfirmed."""

    cost: int | None = 0
    usage: Usage = Usage()


class Opened(Tagged, frozen=True):
    rules: Rules


class InputAccepted(Tagged, frozen=True):
    """The input as the guards left it."""

    value: Any
    rewritten: bool = False


class ModelStarted(Tagged, frozen=True):
    step: str
    model: str
    ceiling: int = 0


class ModelReplied(Tagged, frozen=True):
    """Goes before the fact that says what came of the reply."""

    step: str
    bill: Bill


class ModelFailed(Tagged, frozen=True):
    """`jitter` is a random number from 0 to 1, which a pure function can't draw."""

    step: str
    reason: Reason
    message: str
    bill: Bill
    retryable: bool
    has_fallback: bool
    retry_after: float | None = None
    jitter: float = 0
    cure: str = ""


class ModelSkipped(Tagged, frozen=True):
    step: str


class Answered(Tagged, frozen=True):
    message: Message
    output: Any


class AnswerInvalid(Tagged, frozen=True):
    message: Message
    problem: str


class VettedCall(Struct, frozen=True):
    call: Call
    gated: bool = False
    error: RunError | None = None


class BatchVetted(Tagged, frozen=True):
    """The model's message, and one verdict for each of its calls."""

    message: Message
    calls: tuple[VettedCall, ...]


class ToolStarted(Tagged, frozen=True):
    step: str
    hazard: Hazard
    version: str = "1"
    ceiling: int = 0


class CallReturned(Tagged, frozen=True):
    """A call whose effect is known. `code` marks a tool error; `is_error` is the model's view."""

    step: str
    content: str
    bill: Bill = Bill()
    code: Code | None = None
    is_error: bool = False
    trace: str | None = None


class ToolBroke(Tagged, frozen=True):
    """A tool raised something other than ToolError, or timed out."""

    step: str
    how: Literal["raised", "timed out"]
    message: str
    bill: Bill
    trace: str | None = None


class LateResult(Tagged, frozen=True):
    """What a call returned after the run had stopped waiting for it."""

    step: str
    content: str


class AskAgain(Tagged, frozen=True):
    """The worker can't act on what was approved or supplied, or the tool now needs approval."""

    step: str
    error: str | None
    version: str | None = None


class Decided(Tagged, frozen=True):
    approval_id: str
    step: str
    action: Action
    actor: str
    request_id: str = ""
    reason: str = ""
    input: Any = None
    result: Any = None


class Delegated(Tagged, frozen=True):
    step: str
    input: Any
    limits: dict[str, Any]
    grants: tuple[str, ...] | None


class Deferred(Tagged, frozen=True):
    """A step that can't begin yet goes back, for `delay` seconds or onto a waitlist."""

    step: str
    delay: float = 0
    waitlist: str | None = None
    need: int = 0
    unserved_since: int | None = None
    waits_for: str = ""


class ChoreDone(Tagged, frozen=True):
    step: str


class ChoreFailed(Tagged, frozen=True):
    step: str


class Halt(Tagged, frozen=True):
    code: Code
    message: str


class Orphaned(Tagged, frozen=True):
    """A step's lease ran out."""

    step: str


class DeadlineDue(Tagged, frozen=True):
    pass


class ApprovalDue(Tagged, frozen=True):
    approval_id: str
    step: str


class ChildWaits(Tagged, frozen=True):
    step: str
    for_a_person: bool


class ChildEnded(Tagged, frozen=True):
    step: str
    outcome: Outcome[Any]
    overran: bool = False


Signal = Halt | Orphaned | DeadlineDue | ApprovalDue | ChildWaits | ChildEnded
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
    | ToolBroke
    | LateResult
    | AskAgain
    | Decided
    | Delegated
    | Deferred
    | ChoreDone
    | ChoreFailed
)
