"""Functions that a worker calls at points of a run."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from stepwell_shared.checks import Options, check_takes_two
from stepwell_shared.definitions.context import Context
from stepwell_shared.records.approvals import Approval
from stepwell_shared.records.messages import Message
from stepwell_shared.records.outcomes import Outcome


@dataclass(frozen=True, kw_only=True)
class HookEvent:
    """What a hook is told. Fields that don't apply to that hook are None."""

    type: str
    """The hook's name, such as "before_run"."""
    agent: str
    """The name of the run's agent."""
    run_id: str
    """The run that the hook is called for."""
    tenant: str | None = None
    """The run's tenant. None if it has none."""
    tags: Mapping[str, str] = field(default_factory=dict)
    """The run's tags."""
    input: Any = None
    """The input of the run, tool or delegate. An `on_` hook gets it as plain JSON."""
    output: Any = None
    """The answer: typed in `before_output`, and plain JSON in `on_finish`."""
    model: str | None = None
    """The model's id, in `before_model_call`."""
    messages: Sequence[Message] | None = None
    """What the model is about to be sent, in `before_model_call`."""
    tool: str | None = None
    """The tool's name, in `before_tool_call` and `on_approval_requested`."""
    delegate: str | None = None
    """The name of the child's agent, in `before_delegate`."""
    approval: Approval | None = None
    """The call that waits for a person, in `on_approval_requested`."""
    outcome: Outcome[Any] | None = None
    """How the run ended, in `on_finish`."""


Hook = Callable[[HookEvent, Context], object | Awaitable[object]]


@dataclass(frozen=True, kw_only=True)
class Hooks(Options):
    """Functions `(event, ctx)`. A `before_` hook may return `Block`. An `on_` one only observes."""

    before_run: Hook | None = None
    """Called after the input guards."""
    before_model_call: Hook | None = None
    """Called before each try at a model, and before money is reserved."""
    before_tool_call: Hook | None = None
    """Called before each try at a tool, after any approval."""
    before_delegate: Hook | None = None
    """Called before a child run is made."""
    before_output: Hook | None = None
    """Called after the output guards have passed the answer."""
    on_approval_requested: Hook | None = None
    """Called at least once when a call is listed for approval, or is in doubt."""
    on_finish: Hook | None = None
    """Called at least once when the run has ended, in any way."""

    def __post_init__(self) -> None:
        for name, hook in vars(self).items():
            if hook is not None:
                check_takes_two(f"Hooks.{name}", hook, "(event, ctx)")
