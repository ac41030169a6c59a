"""What must be written along with a run's new state."""

from typing import Any, Literal

from msgspec import Struct

from stepwell_shared.machine.facts import Signal
from stepwell_shared.machine.state import Activity, OpenWait, Run, RunSpec, Step
from stepwell_shared.records.approvals import Approval, Decision
from stepwell_shared.records.messages import Message
from stepwell_shared.records.outcomes import Outcome
from stepwell_shared.records.waitlists import Waitlist

# Values that are kept beside the state, because they can be large.
Kept = Literal[
    "input",
    "unaccepted",
    "unedited",
    "reply",
    "result",
    "late",
    "trace",
    "wait",
    "votes",
    "steering",
    "summary",
    "instructions",
]


class Append(Struct, frozen=True):
    message: Message


class Emit(Struct, frozen=True):
    run_id: str
    type: str
    data: dict[str, Any]


class Keep(Struct, frozen=True):
    """Store a value of a step or, with `step=""`, of the run."""

    what: Kept
    step: str
    value: Any


class DropFiles(Struct, frozen=True):
    ids: tuple[str, ...]


class Discard(Struct, frozen=True):
    what: Kept
    step: str


class Move(Struct, frozen=True):
    """Keep a step's value under another name, in place of whatever is there."""

    what: Kept
    to: Kept
    step: str


class Enqueue(Struct, frozen=True):
    """Have a step done: now, after `delay` ms, or when `waitlist` has room for `need`."""

    name: str
    step: Step
    delay: int = 0
    waitlist: Waitlist | None = None
    need: int = 0


class Sleep(Struct, frozen=True):
    """Have a workflow's step done at its next move, or now if it has made more than `moves`."""

    name: str
    step: Step
    moves: int


class Wake(Struct, frozen=True):
    """Count a move of the workflow's, and have its step done if that sleeps."""


class OpenBranch(Struct, frozen=True):
    """Store a new branch's state. With no `activity` it has its result already."""

    branch: Run
    activity: Activity | None


class MoveBranch(Struct, frozen=True):
    """Note what this branch does now, or with None that it has its result."""

    activity: Activity | None


class RequireLive(Struct, frozen=True):
    """If the run or an ancestor is ending, nothing is written. Else note on all if it `writes`."""

    writes: bool


class RequireNoWrites(Struct, frozen=True):
    """If a write has started in the run or below it, nothing is written."""


class Inherit(Struct, frozen=True):
    """Count what was spent and spawned before the run had its present limits."""

    cost: int
    descendants: int | None = None


class Drop(Struct, frozen=True):
    """Forget a step, and void its lease."""

    name: str


class SendSignal(Struct, frozen=True):
    """Have a signal delivered, at once or when `due`. It replaces an unread one of its name."""

    run_id: str
    name: str
    signal: Signal
    due: int | None = None


class CancelSignal(Struct, frozen=True):
    name: str


class Reserve(Struct, frozen=True):
    """Hold money on the run, its ancestors and budgets. If it doesn't fit, nothing is written."""

    step: str
    amount: int


class Settle(Struct, frozen=True):
    step: str
    cost: int


class Spawn(Struct, frozen=True):
    """Create a child. If an ancestor has all the descendants that it may, nothing is written."""

    spec: RunSpec
    input: Any


class AddApproval(Struct, frozen=True):
    """List a request last or, with `keeps_place`, where its call's last one was."""

    approval: Approval
    keeps_place: bool = False


class ResolveApproval(Struct, frozen=True):
    decision: Decision
    request_id: str


class JoinTopic(Struct, frozen=True):
    """Wait in line for a notification, or take the oldest that is kept."""

    step: str
    wait: OpenWait


class LeaveTopic(Struct, frozen=True):
    step: str
    wait: OpenWait


class TakeTurn(Struct, frozen=True):
    """Queue the first step of a run whose start was put off, behind its session's live turns."""

    step: Step


class LeaveScheduleLine(Struct, frozen=True):
    """Let the schedule's next run begin."""


class Interrupt(Struct, frozen=True):
    """Tell the tools that are still running that the run is ending."""


class Finish(Struct, frozen=True):
    outcome: Outcome[Any]


class EndTurn(Struct, frozen=True):
    """Let the session's next turn begin, after adding this one's messages if `copy`."""

    copy: bool


class Retire(Struct, frozen=True):
    """No step is left. A branch goes now, and a tree `retention` s after its root is retired."""

    retention: float | None


Effect = (
    Append
    | Emit
    | Keep
    | Discard
    | DropFiles
    | Move
    | Enqueue
    | Sleep
    | Wake
    | OpenBranch
    | MoveBranch
    | RequireLive
    | RequireNoWrites
    | Inherit
    | Drop
    | SendSignal
    | CancelSignal
    | Reserve
    | Settle
    | Spawn
    | AddApproval
    | ResolveApproval
    | JoinTopic
    | LeaveTopic
    | TakeTurn
    | LeaveScheduleLine
    | Interrupt
    | Finish
    | EndTurn
    | Retire
)
