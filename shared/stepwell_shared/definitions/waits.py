"""What a call may wait for once its tool has returned, and who may approve it before it starts."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from stepwell_shared.checks import (
    Options,
    check_choice,
    check_count,
    check_seconds,
    checked_items,
    checking_types,
)
from stepwell_shared.errors import invalid_config
from stepwell_shared.values import Shape, printable

MAX_NAME = 512
MAX_QUESTION = 4000
MAX_OPTIONS = 100
MAX_APPROVERS = 20


@dataclass(frozen=True, kw_only=True)
class Wait(Options):
    """Returned by a tool, it keeps the call open, holding no worker, until something settles it.

    Give one of `topic`, `question`, `seconds` and `until`. `Limits.max_wait` bounds every wait.
    """

    topic: str | None = None
    """Wait for `client.notify` on this topic. The notification's data is the call's result."""
    question: str | None = None
    """Ask a person, through the pending queue. The answer is the call's result."""
    seconds: float | None = None
    """Sleep for so long."""
    until: datetime | None = None
    """Sleep until this time, which must have a time zone. One that has passed ends at once."""
    options: Sequence[str] | None = None
    """The only answers that a question takes."""
    output: Any = None
    """The type of a notification's data or of an answer. None takes any data, and a text answer."""
    timeout: float | None = None
    """Seconds after which the model is told that no notification or answer came."""

    def __post_init__(self) -> None:
        kinds = ("topic", "question", "seconds", "until")
        if sum(getattr(self, kind) is not None for kind in kinds) != 1:
            raise invalid_config("Wait", "give exactly one of topic, question, seconds and until.")
        if self.topic is not None:
            _check_text("Wait.topic", self.topic, MAX_NAME)
        elif self.question is not None:
            _check_text("Wait.question", self.question, MAX_QUESTION)
        else:
            self._check_sleep()
        if self.timeout is not None:
            check_seconds("Wait.timeout", self.timeout)
        if self.options is not None:
            object.__setattr__(self, "options", self._checked_options())
        if self.output is not None:
            with checking_types("Wait.output"):
                Shape(self.output).schema  # noqa: B018 - raises now if the type has no JSON schema

    def _check_sleep(self) -> None:
        seconds: Any = self.seconds
        if self.timeout is not None or self.output is not None:
            raise invalid_config("Wait", "timeout and output go with a topic or a question.")
        if self.until is not None:
            if not isinstance(self.until, datetime) or self.until.utcoffset() is None:
                raise invalid_config("Wait.until", "give a datetime that has a time zone.")
        elif type(seconds) not in (int, float) or not 0 <= seconds < math.inf:
            raise invalid_config("Wait.seconds", f"give a number from 0 up, not {seconds!r:.80}.")

    def _checked_options(self) -> tuple[str, ...]:
        if self.question is None or self.output is not None:
            raise invalid_config("Wait.options", "they go with a question that has no output.")
        options = tuple(dict.fromkeys(checked_items("Wait.options", self.options, str, "strings")))
        if not 0 < len(options) <= MAX_OPTIONS:
            raise invalid_config("Wait.options", f"give 1 to {MAX_OPTIONS}.")
        for option in options:
            _check_text("Wait.options", option, MAX_NAME)
        return options


@dataclass(frozen=True, kw_only=True)
class Approvers(Options):
    """Who must approve a call."""

    count: int = 1
    """How many different people."""
    group: str | None = None
    """The group that they, and whoever rejects the call, must be in. None is anybody."""
    editable: bool = True
    """Whether an approver may change the call's input."""
    allow_submitter: bool = True
    """Whether the run's own user, or the token that submitted it, may be one of them."""

    def __post_init__(self) -> None:
        check_count("Approvers.count", self.count, 1)
        if self.count > MAX_APPROVERS:
            raise invalid_config("Approvers.count", f"the most is {MAX_APPROVERS}.")
        if self.group is not None:
            _check_text("Approvers.group", self.group, MAX_NAME)
        check_choice("Approvers.editable", self.editable, (True, False))
        check_choice("Approvers.allow_submitter", self.allow_submitter, (True, False))


def _check_text(place: str, text: object, most: int) -> None:
    if not isinstance(text, str) or not text.strip() or len(text) > most or printable(text) != text:
        raise invalid_config(place, f"give valid text of 1 to {most:,} characters.")
