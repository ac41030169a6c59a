"""What is stored of a run. It holds no message, input or result, so its size doesn't grow."""

from typing import Any, Literal

from msgspec import Struct

from stepwell_shared.definitions.limits import Bounds, StopCondition
from stepwell_shared.ids import FIRST_STEP
from stepwell_shared.records.outcomes import FinalStatus, RunError, Status
from stepwell_shared.records.usage import Usage
from stepwell_shared.settings import DEFAULT_QUEUE

MAX_TRIES = 3

StepKind = Literal["model", "tool", "delegate", "collect", "notify", "archive"]
# The rows of the failure table: what repeating a tool could do.
Hazard = Literal["harmless", "idempotent", "undeclared", "write"]
Phase = Literal["planned", "asking", "owed", "started", "delegated", "collecting"]


class Record(Struct, frozen=True, omit_defaults=True):
    """A default is not written, so changing one changes the stored format."""


class Session(Record, frozen=True):
    """A session's address. `owner` is set only under user scope."""

    agent: str
    id: str
    owner: str | None = None
    ttl: float | None = None
    external: bool = False


class Ancestor(Record, frozen=True):
    run_id: str
    agent: str
    max_cost_micros: int | None = None
    max_descendants: int | None = None


class Order(Record, frozen=True):
    """What was asked for, by a producer or a parent. It never changes."""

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


class Step(Record, frozen=True):
    """A Celery task that is owed or under way. `held` is its reservation, `began` its start."""

    kind: StepKind
    subject: str = ""
    queue: str = DEFAULT_QUEUE
    deaths: int = 0
    failures: int = 0
    started: bool = False
    began: int = 0
    held: int = 0
    waiting: bool = False
    waits_for: str = ""
    unserved_since: int | None = None


class Question(Record, frozen=True):
    approval_id: str
    kind: Literal["approval", "doubt"]
    expires_at: int


class Call(Record, frozen=True):
    """An unfinished call of the current batch. `uncertain`: an earlier try may have had effect."""

    tool: str
    version: str = "1"
    delegate: str | None = None
    queue: str = DEFAULT_QUEUE
    side_by_side: bool = False
    phase: Phase = "planned"
    hazard: Hazard = "harmless"
    tries: int = 0
    uncertain: bool = False
    question: Question | None = None
    askings: int = 0
    approved: bool = False
    edited: bool = False
    child_waits: bool = False


class Ending(Record, frozen=True):
    """How the run will end, once its started writes and its children have."""

    status: FinalStatus
    error: RunError | None = None


class Run(Record, frozen=True):
    order: Order
    rules: Rules | None = None
    steps: dict[str, Step] = {}
    calls: dict[str, Call] = {}
    # Replies so far, and the model of the chain that the next one is asked of.
    iterations: int = 0
    model_index: int = 0
    tool_calls: int = 0
    invalid_answers: int = 0
    saw_stop_tool: bool = False
    has_input: bool = False
    cost: int = 0
    unconfirmed: int = 0
    usage: Usage = Usage()
    overran: bool = False
    # The clock runs towards `deadline`, or stands with `time_left` while a person is awaited.
    deadline: int | None = None
    time_left: int | None = None
    ending: Ending | None = None
    children_told: bool = False
    ended: bool = False

    @property
    def status(self) -> Status:
        if self.ending and self.ended:
            return self.ending.status
        if self.rules is None:
            return "queued"
        for step in self.steps.values():
            if not step.waiting and step.kind != "notify":
                return "running"
        return "waiting"

    @property
    def waits_for_a_person(self) -> bool:
        return any(call.phase == "asking" or call.child_waits for call in self.calls.values())


def new_run(order: Order) -> Run:
    return Run(order, steps={FIRST_STEP: Step("model")})
