"""The one exception that Stepwell raises, and the wording that its messages share."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import Literal

Code = Literal[
    "BUDGET_EXCEEDED",
    "CANCELLED",
    "CONFLICT",
    "DEFINITION_CHANGED",
    "GUARD_BLOCKED",
    "GUARD_UNAVAILABLE",
    "INTERNAL_ERROR",
    "INVALID_CONFIG",
    "INVALID_INPUT",
    "INVALID_OUTPUT",
    "LIMIT_EXCEEDED",
    "MODEL_FAILED",
    "NOT_FOUND",
    "OUTCOME_UNKNOWN",
    "PERMISSION_DENIED",
    "TIMEOUT",
    "TOOL_FAILED",
    "UNAVAILABLE",
    "UNSUPPORTED_FORMAT",
    "WORKFLOW_FAILED",
]


class StepwellError(Exception):
    """Misuse, or Redis out of reach. What happens inside a run comes back as its outcome."""

    def __init__(self, code: Code, message: str) -> None:
        super().__init__(code, message)
        self.code: Code = code
        """The kind of error, for a program to match, such as "NOT_FOUND"."""
        self.message = message
        """What went wrong and how to cure it, without the code."""

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"


class NoRoom(StepwellError):
    """A LIMIT_EXCEEDED that is no fault of the request's, and that passes as runs end."""


class ToolError(Exception):
    """Raised by a tool to tell the model that the call failed and changed nothing."""


def invalid_config(place: str, problem: str) -> StepwellError:
    return StepwellError("INVALID_CONFIG", f"{place}: {problem}")


def invalid_input(place: str, problem: str) -> StepwellError:
    return StepwellError("INVALID_INPUT", f"{place}: {problem}")


def suggest(name: str, known: Iterable[str]) -> str:
    """Return a sentence, led by a space, that offers the nearest known name or lists a few."""
    names = sorted(known)
    if nearest := get_close_matches(name, names, n=1):
        return f" Did you mean {nearest[0]!r}?"
    if not names:
        return ""
    return f" Known: {', '.join(names[:12])}{', ...' if len(names) > 12 else ''}."
