"""What is stored of a run. It holds no message, input or result, so its size doesn't grow."""

from enum import IntEnum, StrEnum
from typing import Any, Literal

from msgspec import Struct, field
from msgspec.structs import astuple

from stepwell_shared.definitions.limits import Bounds, StopCondition
from stepwell_shared.ids import FIRST_STEP, call_id
from stepwell_shared.records.approvals import ApprovalRule, Vote
from stepwell_shared.records.labels import Priority
from stepwell_shared.records.outcomes import FinalStatus, RunError, Status
from stepwell_shared.records.usage import Usage
from stepwell_shared.records.waits import ToolWaitKind
from stepwell_shared.settings import DEFAULT_QUEUE
from stepwell_shared.values import as_text, to_json

MAX_TRIES = 3
MOST_STEERING = 100
A_BUDGET = "budget"

# The rows of the failure table: what repeating a tool could do.
RetrySafety = Literal["harmless", "idempotent", "undeclared", "write"]
WaitKind = Literal["approval", "doubt", ToolWaitKind]


class StepKind(StrEnum):
    """The values are what is stored, and what Flower shows."""

    MODEL = "model"
    FLOW = "flow"
    SUMMARY = "summary"
    TOOL = "tool"
    DELEGATE = "delegate"
    COLLECT = "collect"
    HOOK = "notify"
    SAVE_TURN = "archive"
    PROBE = "probe"


# Steps that can't change a run's outcome, and so may come after it.
FOLLOW_UPS = (StepKind.HOOK, StepKind.SAVE_TURN)


class Phase(StrEnum):
    """Where an unfinished call stands. The values are what is stored."""

    PLANNED = "planned"
    WAITING = "asking"
    QUEUED = "owed"
    STARTED = "started"
    DELEGATED = "delegated"
    COLLECTING = "collecting"


class Record(Struct, frozen=True, omit_defaults=True):
    """A default is not written, so changing one changes the stored format.

    A field that is renamed keeps its stored spelling, with `field(name=...)`.
    """


class Session(Record, frozen=True):
    """A session's address. `owner` is set only under user scope."""

    agent: str
    id: str
    owner: str | None = None
    ttl: float | None = None
    external: bool = False
    tenant: str | None = None


class Ancestor(Record, frozen=True):
    run_id: str
    agent: str
    max_cost_micros: int | None = None
    max_descendants: int | None = None
    is_workflow: bool = False


class Spending(Record, frozen=True):
    cost: int = 0
    unconfirmed: int = 0
    usage: Usage = Usage()

    def __add__(self, other: "Spending") -> "Spending":
        unconfirmed = self.unconfirmed + other.unconfirmed
        return Spending(self.cost + other.cost, unconfirmed, self.usage + other.usage)

    def __neg__(self) -> "Spending":
        return Spending(-self.cost, -self.unconfirmed, Usage(*(-n for n in astuple(self.usage))))


class Predecessor(Record, frozen=True):
    """The run that another resumes. `origin` is the first of their line, whose call ids all use."""

    run_id: str
    origin: str
    spent: Spending = Spending()


class NewSummary(Record, frozen=True):
    """A summary that no reply carries yet. `start` is of what it leaves, from the run's input."""

    text: str
    start: int


class ForkPoint(Record, frozen=True):
    run_id: str
    step: str


class RunSpec(Record, frozen=True):
    """What was asked for, by a producer, a schedule or a parent. It never changes.

    `submitter` is the HTTP API's token. `start_at` is in ms. `in_schedule_line` says that the run
    is among those of its schedule that may not overlap. `in_a_fork` holds for a fork, its
    descendants and their resumes. A descendant has its root's `batch`, to add to its cost, and its
    other labels. `bulk` names the one `submit_many` that made runs with no `batch`.
    """

    id: str
    agent: str
    user_id: str | None = None
    session: Session | None = None
    budgets: tuple[str, ...] = ()
    limits: dict[str, Any] = {}
    grants: tuple[str, ...] | None = None
    ancestors: tuple[Ancestor, ...] = ()
    parent_step: str = ""
    trace: dict[str, str] = {}
    submitter: str | None = None
    start_at: int | None = None
    schedule: str | None = None
    in_schedule_line: bool = False
    resumes: Predecessor | None = None
    forks: ForkPoint | None = None
    in_a_fork: bool = False
    batch: str | None = None
    # The ids of the files that are attached to its input.
    files: tuple[str, ...] = ()
    tenant: str | None = None
    tags: dict[str, str] = {}
    priority: Priority = "normal"
    bulk: str = ""

    def call_id(self, step: str) -> str:
        """Return a call's id, which is also its idempotency key."""
        return call_id(self.resumes.origin if self.resumes else self.id, step)

    @property
    def root_id(self) -> str:
        return self.ancestors[0].run_id if self.ancestors else self.id

    @property
    def parent_id(self) -> str | None:
        return self.ancestors[-1].run_id if self.ancestors else None


class Rules(Record, frozen=True):
    """What the machine needs of the agent and the project, fixed at the first step."""

    version: str = "1"
    bounds: Bounds = Bounds()
    caps_descendants: bool = True
    stop_when: tuple[StopCondition, ...] = ()
    output_retries: int = 0
    fails_on_tool_error: bool = False
    asks_on_doubt: bool = False
    guards_results: bool = False
    streams: bool = False
    tells_of_approvals: bool = False
    tells_of_finish: bool = False
    retry_delay: float = 0.5
    retention: float = 7 * 86_400
    is_workflow: bool = False
    # Whose they are, as in `Run.agent`. After a handoff, the next model step brings the new ones.
    agent: str = ""

    def content_of(self, result: Any) -> str:
        """Return a call's result as its driver reads it: code must tell text from a number."""
        return to_json(result) if self.is_workflow else as_text(result)


class Step(Record, frozen=True):
    """A Celery task that is queued or under way. `held` is its reservation, `began` its start.

    `lost_tries` counts the tries that reported nothing. `internal_error` is set if an exception in
    Stepwell's own code was the cause of one. `rate_limited` lasts from a wait for a permit until
    the step starts, or waits for something else. So does `spent_budget`, the name of one.
    """

    kind: StepKind
    subject: str = ""
    queue: str = DEFAULT_QUEUE
    lost_tries: int = field(default=0, name="deaths")
    internal_error: str = ""
    failures: int = 0
    started: bool = False
    began: int = 0
    held: int = 0
    waiting: bool = False
    waits_for: str = ""
    rate_limited: bool = False
    spent_budget: str = ""
    unserved_since: int | None = None


class OpenWait(Record, frozen=True):
    """What a parked call waits for. `kind` says what may settle it.

    The rest is of a tool's `Wait`. `subject` is its topic, or its question's start. `is_bounded`:
    it expires at `Limits.max_wait`. `is_checked`: a worker must check what settles it.
    """

    id: str = field(name="approval_id")
    kind: WaitKind
    expires_at: int
    began: int = 0
    subject: str = ""
    topic_id: str = ""
    is_bounded: bool = False
    is_checked: bool = False


class Call(Record, frozen=True):
    """An unfinished call. `uncertain`: an earlier try may have had effect.

    `asked_at` is when a person was asked, which a request keeps if their answer is refused.
    `settling` is the wait whose result a worker is checking. `votes` are by the id of the request
    that cast each. `resumes` is the run of a delegate that an earlier run left unfinished.
    `is_withdrawn`: its workflow no longer wants it.
    """

    tool: str
    version: str = "1"
    delegate: str | None = None
    queue: str = DEFAULT_QUEUE
    side_by_side: bool = False
    handoff: str | None = None
    phase: Phase = Phase.PLANNED
    retry_safety: RetrySafety = field(default="harmless", name="hazard")
    tries: int = 0
    uncertain: bool = False
    wait: OpenWait | None = field(default=None, name="question")
    settling: OpenWait | None = None
    waits_begun: int = field(default=0, name="askings")
    approved: bool = False
    edited: bool = False
    asked_at: int = 0
    approvers: ApprovalRule | None = None
    votes: dict[str, Vote] = {}
    child_waits: bool = False
    child_wrote: bool = False
    resumes: str = ""
    is_withdrawn: bool = False

    @property
    def may_be_withdrawn(self) -> bool:
        """Whether it is unwanted, and nothing would be lost or done twice if it were asked anew."""
        if not self.is_withdrawn or self.uncertain or self.child_wrote:
            return False
        is_settling = self.phase == Phase.COLLECTING
        return not is_settling and (self.retry_safety == "harmless" or not self.tries)

    @property
    def tool_wait(self) -> OpenWait | None:
        """The wait that the tool returned, if it has: then its own work is done."""
        wait = self.wait or self.settling
        return wait if wait and wait.kind not in ("approval", "doubt") else None


class Ending(Record, frozen=True):
    """How the run will end, once its started writes and its children have.

    `spent_by` is set if money ran out: to the run whose limit that was, or to `A_BUDGET`.
    """

    status: FinalStatus
    error: RunError | None = None
    spent_by: str = ""


class Activity(IntEnum):
    """What a branch is doing. The values are what is stored."""

    BUSY = 0
    HELD_UP = 1
    PARKED = 2
    ENDING = 3


class Workflow(Record, frozen=True):
    """Where a workflow stood at its last step. Its calls are branches, with states of their own.

    Of its history, `read` entries are counted in its cost, and its code has been given `fed`.
    `has_more`: its code has asked for calls that are not issued yet. `wake_at` is its next timer.
    """

    read: int = 0
    fed: int = 0
    branches: int = 0
    open_branches: int = 0
    is_busy: bool = False
    is_parked: bool = False
    has_more: bool = False
    wake_at: int | None = None
    timer_due: int | None = None


class Run(Record, frozen=True):
    """A run or, if `branch` names a step, that one call of a workflow."""

    spec: RunSpec = field(name="order")
    rules: Rules | None = None
    steps: dict[str, Step] = {}
    calls: dict[str, Call] = {}
    # Replies so far, and the model of the chain that the next one is asked of.
    iterations: int = 0
    model_index: int = 0
    tool_calls: int = 0
    tool_waits: int = 0
    invalid_answers: int = 0
    saw_stop_tool: bool = False
    has_input: bool = False
    # Those during whose call a process died or stuck. They now get one of their own.
    isolated_tools: tuple[str, ...] = ()
    # Of a session's turn alone: whether its first call may have reached a model though no reply
    # came, the size of its messages, and the size to which a provider's rejection cut its window.
    reached_model: bool = False
    turn_bytes: int = 0
    window_bytes: int | None = None
    # How many of its session's last messages are those of the turn that it resumes.
    replaced_messages: int = 0
    # The agent that it was handed over to, unless that is the submitted one.
    agent: str = ""
    # The ids of the user's messages that no model has been sent, how many came in all, and how many
    # answers were not final because of one.
    steering: tuple[str, ...] = ()
    times_steered: int = 0
    overtaken_answers: int = 0
    # The model call before which a summary was last tried, and whether that gave one.
    summarized_for: int = 0
    has_new_summary: bool = False
    workflow: Workflow | None = None
    branch: str = ""
    # Whether a write took effect here or below. Only a workflow above needs to know.
    has_written: bool = False
    cost: int = 0
    unconfirmed: int = 0
    usage: Usage = Usage()
    overran: bool = False
    # The clock runs towards `deadline`, or stands with `time_left`: see `clocks`.
    deadline: int | None = None
    time_left: int | None = None
    # The same for `Limits.max_wait`, whose clock runs only at a spent budget.
    budget_deadline: int | None = None
    budget_time_left: int | None = None
    awaits_its_start: bool = False
    ending: Ending | None = None
    children_told: bool = False
    ended: bool = False

    @property
    def status(self) -> Status:
        if self.ending and self.ended:
            return self.ending.status
        if self.rules is None:
            return "waiting" if self.awaits_its_start else "queued"
        if self.workflow and self.workflow.is_busy:
            return "running"
        for step in self.steps.values():
            if not step.waiting and step.kind != StepKind.HOOK:
                return "running"
        return "waiting"

    @property
    def is_parked(self) -> bool:
        """Whether it, or a descendant, is in a wait that has a deadline of its own."""
        if flow := self.workflow:
            return flow.is_parked or (flow.timer_due is not None and not flow.open_branches)
        for call in self.calls.values():
            if call.wait or call.child_waits:
                return True
        return self.budget_deadline is not None

    @property
    def current_agent(self) -> str:
        return self.agent or self.spec.agent

    @property
    def spending(self) -> Spending:
        return Spending(self.cost, self.unconfirmed, self.usage)

    @property
    def is_under_a_workflow(self) -> bool:
        return any(one.is_workflow for one in self.spec.ancestors)

    @property
    def waits_for_its_first_permit(self) -> bool:
        step = self.steps.get(FIRST_STEP)
        return step is not None and step.rate_limited


def new_run(spec: RunSpec) -> Run:
    spent = spec.resumes.spent if spec.resumes else Spending()
    is_put_off = spec.start_at is not None
    return Run(
        spec,
        steps={} if is_put_off else {FIRST_STEP: Step(StepKind.MODEL)},
        cost=spent.cost,
        unconfirmed=spent.unconfirmed,
        usage=spent.usage,
        awaits_its_start=is_put_off,
    )
