"""What a tool, guard or hook may know of the run that it serves."""

from collections.abc import Awaitable, Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TypeVar

from stepwell_shared.cancellation import Cancellation
from stepwell_shared.errors import invalid_config
from stepwell_shared.money import check_micros


@dataclass(kw_only=True)
class Context:
    """Filled in by the worker. Tests may build one, and pass it to `tool.execute`."""

    run_id: str = ""
    """The run that this step belongs to."""
    call_id: str = ""
    """The call to a tool or a delegate that is under way. Empty outside one."""
    idempotency_key: str = ""
    """The same in every try of one call. Pass it on to the system that you write to."""
    session_id: str | None = None
    """As submitted. None without a session, as in a delegate's run."""
    user_id: str | None = None
    """As submitted, also in a delegate's run. None if none was given."""
    tenant: str | None = None
    """As submitted, also in a delegate's run. None if none was given."""
    tags: Mapping[str, str] = field(default_factory=dict)
    """As submitted, also in a delegate's run."""
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    """As submitted, also in a delegate's run. Empty once the run has ended."""

    @property
    def cancelled(self) -> bool:
        """Whether the run is ending or the call has timed out. Long tools should check it."""
        return False

    def report_cost(self, micros: int) -> None:
        """Say what this call cost, in place of its ceiling. Several reports add up."""
        check_micros("report_cost", micros)


T = TypeVar("T")
# A setting that is worked out for each run, by a function that is sync or async.
ByRun = Callable[[Context], T | Awaitable[T]]


@dataclass(kw_only=True)
class StepContext(Context):
    """The context of a step on a worker."""

    cancellation: Cancellation = field(repr=False)
    ceiling: int = field(default=0, repr=False)
    reported: int | None = field(default=None, repr=False)

    @property
    def cancelled(self) -> bool:
        return self.cancellation.cancelled

    def report_cost(self, micros: int) -> None:
        super().report_cost(micros)
        if not self.ceiling:
            raise invalid_config(
                "report_cost", "only a tool with max_call_cost_micros above 0 can report a cost."
            )
        self.reported = (self.reported or 0) + micros


current_context: ContextVar[Context | None] = ContextVar("stepwell_context", default=None)
in_a_workflow: ContextVar[bool] = ContextVar("stepwell_in_a_workflow", default=False)
