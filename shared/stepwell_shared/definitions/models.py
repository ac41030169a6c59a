"""What an agent says about its model, and the protocol that a model adapter speaks."""

from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal, Protocol

from msgspec import Struct

from stepwell_shared.cancellation import Cancellation
from stepwell_shared.checks import Options, check_name, check_seconds, check_text
from stepwell_shared.errors import invalid_config
from stepwell_shared.money import check_micros
from stepwell_shared.records.messages import Message, Opaque, ToolCall
from stepwell_shared.records.usage import Usage
from stepwell_shared.values import BadValue, plain

DEFAULT_MODEL_TIMEOUT = 120.0

Reason = Literal[
    "authentication", "rate limit", "unavailable", "timeout", "rejected", "refused", "invalid reply"
]
PASSING_REASONS: frozenset[Reason] = frozenset(
    {"rate limit", "unavailable", "timeout", "invalid reply"}
)


@dataclass(frozen=True)
class Model(Options):
    """A model at the provider whose alias is `auth`. `settings` go into each request as given."""

    id: str
    _: KW_ONLY
    auth: str
    max_call_cost_micros: int | None = None
    timeout: float = DEFAULT_MODEL_TIMEOUT
    settings: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        place = f"model {self.id!r}"
        check_text(f"{place}: id", self.id)
        check_name(f"{place}: auth", self.auth)
        check_seconds(f"{place}: timeout", self.timeout)
        if self.max_call_cost_micros is not None:
            check_micros(f"{place}: max_call_cost_micros", self.max_call_cost_micros)
        if not isinstance(self.settings, Mapping):
            raise invalid_config(f"{place}: settings", 'give a dict, such as {"temperature": 0}.')
        try:
            object.__setattr__(self, "settings", plain(dict(self.settings)))
        except BadValue as problem:
            raise invalid_config(f"{place}: settings", str(problem)) from None


class ToolSpec(Struct, frozen=True):
    """A tool as the model is told of it."""

    name: str
    description: str
    input_schema: dict[str, Any]


class ModelRequest(Struct, frozen=True):
    """One call. With an `output_schema`, the text of a final reply is JSON that fits it."""

    instructions: str
    messages: Sequence[Message]
    tools: Sequence[ToolSpec]
    output_schema: dict[str, Any] | None
    max_output_tokens: int
    cancellation: Cancellation


class ModelReply(Struct, frozen=True):
    """Tool calls, or with none the final answer.

    `truncated` says that the output cap cut it short, so that neither may be used. `cost_micros`
    is for adapters that know their price; without it they are charged their ceiling.
    """

    text: str = ""
    calls: Sequence[ToolCall] = ()
    usage: Usage | None = None
    cost_micros: int | None = None
    truncated: bool = False
    opaque: Opaque | None = None


class ModelError(Exception):
    """A failed model call.

    `retryable` defaults by the reason. `billed=False` says that the provider surely charged
    nothing; otherwise the call costs what `usage` comes to or, with none, its ceiling.
    """

    def __init__(
        self,
        reason: Reason,
        message: str,
        *,
        retryable: bool | None = None,
        retry_after: float | None = None,
        billed: bool = True,
        usage: Usage | None = None,
    ) -> None:
        super().__init__(f"{reason}: {message}")
        self.reason: Reason = reason
        self.message = message
        self.retryable = reason in PASSING_REASONS if retryable is None else retryable
        self.retry_after = retry_after
        self.billed = billed
        self.usage = usage


OnText = Callable[[str], None]


class ModelAdapter(Protocol):
    """A user's own model. It may also have `stream(request, on_text)`, which returns the same."""

    @property
    def id(self) -> str: ...

    @property
    def capabilities(self) -> Collection[str]:
        """Holds "tools" if the model can call them."""

    @property
    def max_call_cost_micros(self) -> int: ...

    def generate(self, request: ModelRequest) -> ModelReply | Awaitable[ModelReply]: ...
