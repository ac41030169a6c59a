"""How far a run may go."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from msgspec import Struct

from stepwell_shared.checks import Options, check_count, check_seconds, check_text
from stepwell_shared.errors import invalid_config
from stepwell_shared.money import check_micros
from stepwell_shared.values import MAX_VALUE_BYTES

# The limits that somebody set, by name.
SetLimits = Mapping[str, Any]

MAX_BATCH = 128
WORKFLOW_DEFAULTS = {"max_tool_calls": 10_000, "max_descendants": 10_000, "max_duration": 86_400}
_MAY_BE_ZERO = ("max_tool_calls", "max_depth", "max_descendants")


@dataclass(frozen=True, kw_only=True)
class Limits(Options):
    """Limits for a project, an agent, a delegate or one submit.

    None leaves a limit unset. The lowest of those set wins, and the default holds where none is.
    """

    max_iterations: int | None = None
    """Model replies in a run. The default is 25."""
    max_tool_calls: int | None = None
    """Calls in a run, delegates included. The default is 50, and 10,000 for a workflow."""
    max_cost_micros: int | None = None
    """Millionths of a dollar, descendants included. A paid call needs this or a named budget."""
    max_duration: float | None = None
    """Seconds from the first step, not counting a wait for a person, a tool's `Wait`, a spent
    budget or the first permit of a provider. The default is 900, and a day for a workflow."""
    max_output_tokens: int | None = None
    """Tokens of each model reply. One that is cut off fails the run. The default is 4,096."""
    max_input_bytes: int | None = None
    """The size of the input. The default is 1 MiB, and the most is 16 MiB."""
    max_output_bytes: int | None = None
    """The size of each model reply and tool result. The default is 1 MiB, and the most 16 MiB."""
    max_context_bytes: int | None = None
    """The size of the instructions and messages of one model call. The default is 4 MiB."""
    max_depth: int | None = None
    """Levels of delegation below the run. With 0 it can't delegate. The default is 3."""
    max_descendants: int | None = None
    """Runs ever started below the run, in all branches together. The default is 64, and 10,000 for
    a workflow."""
    approval_timeout: float | None = None
    """Seconds that a call waits for a person's decision. The default is 7 days."""
    max_wait: float | None = None
    """Seconds of each `Wait`, and of all of a run's pauses at spent budgets. The default is 30
    days."""

    def __post_init__(self) -> None:
        for name, value in set_in(self).items():
            place = f"Limits.{name}"
            if name == "max_cost_micros":
                check_micros(place, value)
            elif name in ("max_duration", "approval_timeout", "max_wait"):
                check_seconds(place, value)
            else:
                check_count(place, value, 0 if name in _MAY_BE_ZERO else 1)
            if name in ("max_input_bytes", "max_output_bytes") and value > MAX_VALUE_BYTES:
                raise invalid_config(place, f"the most is {MAX_VALUE_BYTES:,} bytes.")


class Bounds(Struct, frozen=True, omit_defaults=True, gc=False):
    """The limits of a started run: those set, and the defaults for the rest."""

    max_iterations: int = 25
    max_tool_calls: int = 50
    max_cost_micros: int | None = None
    max_duration: float = 900
    max_output_tokens: int = 4096
    max_input_bytes: int = 1024 * 1024
    max_output_bytes: int = 1024 * 1024
    max_context_bytes: int = 4 * 1024 * 1024
    max_depth: int = 3
    max_descendants: int = 64
    approval_timeout: float = 7 * 86_400
    max_wait: float = 30 * 86_400


def set_in(limits: Limits | None) -> dict[str, Any]:
    given = vars(limits) if limits else {}
    return {name: value for name, value in given.items() if value is not None}


def lowest(*layers: SetLimits) -> dict[str, Any]:
    merged: dict[str, Any] = {}
    for layer in layers:
        for name, value in layer.items():
            merged[name] = min(value, merged[name]) if name in merged else value
    return merged


class StopCondition(Struct, frozen=True):
    """Ends a run as `stopped` once a batch of tool calls is over and the condition holds."""

    kind: Literal["tool_calls", "steps", "tool"]
    """What it watches: the count of tool calls, the count of model replies, or one tool."""
    value: int | str
    """The count to reach, or the tool's name."""


def total_tool_calls_is(count: int) -> StopCondition:
    """Stop once the run has made at least `count` tool calls."""
    check_count("total_tool_calls_is", count, 1)
    return StopCondition("tool_calls", count)


def step_count_is(count: int) -> StopCondition:
    """Stop once the model has replied `count` times and its tool calls are done."""
    check_count("step_count_is", count, 1)
    return StopCondition("steps", count)


def has_tool_call(name: str) -> StopCondition:
    """Stop once the tool `name` has returned a result."""
    check_text("has_tool_call", name)
    return StopCondition("tool", name)
