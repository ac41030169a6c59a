"""Functions that a worker calls at points of a run."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any

from stepwell_shared.checks import Options, check_takes_two
from stepwell_shared.definitions.context import Context
from stepwell_shared.records.approvals import Approval
from stepwell_shared.records.messages import Message
from stepwell_shared.records.outcomes import Outcome


@dataclass(frozen=True, kw_only=True)
class HookEvent:
    """What a hook is told. `type` is the hook's name; fields that don't apply to it are None."""

    type: str
    agent: str
    run_id: str
    input: Any = None
    output: Any = None
    model: str | None = None
    messages: Sequence[Message] | None = None
    tool: str | None = None
    delegate: str | None = None
    approval: Approval | None = None
    outcome: Outcome[Any] | None = None


Hook = Callable[[HookEvent, Context], object | Awaitable[object]]


@dataclass(frozen=True, kw_only=True)
class Hooks(Options):
    """The `before_` hooks may return `Block(reason)`. The `on_` hooks only observe."""

    before_run: Hook | None = None
    before_model_call: Hook | None = None
    before_tool_call: Hook | None = None
    before_delegate: Hook | None = None
    before_output: Hook | None = None
    on_approval_requested: Hook | None = None
    on_finish: Hook | None = None

    def __post_init__(self) -> None:
        for name, hook in vars(self).items():
            if hook is not None:
                check_takes_two(f"Hooks.{name}", hook, "(event, ctx)")
