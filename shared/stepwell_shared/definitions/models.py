"""What an agent says about its model, and the protocol that a model adapter speaks."""

import re
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal, Protocol

from msgspec import Struct
from pydantic import SecretStr

from stepwell_shared.cancellation import Cancellation
from stepwell_shared.checks import Options, check_name, check_seconds, check_text
from stepwell_shared.definitions.context import ByRun
from stepwell_shared.errors import invalid_config
from stepwell_shared.money import check_micros
from stepwell_shared.records.messages import Message, Opaque, ToolCall
from stepwell_shared.records.usage import Usage
from stepwell_shared.values import BadValue, plain

DEFAULT_MODEL_TIMEOUT = 120.0
_KEY = re.compile(r"[!-~]{1,8192}")

Reason = Literal[
    "authentication", "rate limit", "unavailable", "timeout", "rejected", "refused", "invalid reply"
]
PASSING_REASONS: frozenset[Reason] = frozenset(
    {"rate limit", "unavailable", "timeout", "invalid reply"}
)


@dataclass(frozen=True)
class Model(Options):
    """A model at a provider, with its options."""

    id: str
    """The provider's name for the model, such as "gpt-6-luna"."""
    _: KW_ONLY
    auth: str
    """The provider's alias: "openai", "anthropic", or one under `[providers]`."""
    max_call_cost_micros: int | None = None
    """Reserved before each call. None works it out from the request and the model's prices."""
    timeout: float = DEFAULT_MODEL_TIMEOUT
    """Seconds for one try, from connecting to the last byte."""
    settings: Mapping[str, Any] = field(default_factory=dict)
    """Fields put into each request as given, such as `reasoning` or `output_config`."""
    api_key: str | SecretStr | None = field(default=None, repr=False)
    """Sent in place of the provider's key, and held as a `SecretStr`. None uses the provider's."""

    def __post_init__(self) -> None:
        place = f"model {self.id!r}"
        check_text(f"{place}: id", self.id)
        check_name(f"{place}: auth", self.auth)
        check_seconds(f"{place}: timeout", self.timeout)
        if self.max_call_cost_micros is not None:
            check_micros(f"{place}: max_call_cost_micros", self.max_call_cost_micros)
        if not isinstance(self.settings, Mapping):
            raise invalid_config(f"{place}: settings", "give a dict of the request's fields.")
        try:
            object.__setattr__(self, "settings", plain(dict(self.settings)))
        except BadValue as problem:
            raise invalid_config(f"{place}: settings", str(problem)) from None
        if self.api_key is not None:
            object.__setattr__(self, "api_key", _checked_key(f"{place}: api_key", self.api_key))


def _checked_key(place: str, given: object) -> SecretStr:
    key = given.get_secret_value() if isinstance(given, SecretStr) else given
    # An empty key must not pass for None, which would have the project pay.
    if not isinstance(key, str) or not _KEY.fullmatch(key := str.strip(key)):
        raise invalid_config(place, "give the key as text: 1 to 8,192 ASCII characters, no spaces.")
    return SecretStr(key)


def key_of(model: object) -> str:
    """Return the key that a model brings with it, or ""."""
    key = model.api_key if isinstance(model, Model) else None
    return key.get_secret_value() if isinstance(key, SecretStr) else ""


class ToolSpec(Struct, frozen=True):
    """A tool as the model is told of it."""

    name: str
    """What a `ToolCall` names to call it."""
    description: str
    """What the tool does, for the model to read."""
    input_schema: dict[str, Any]
    """The JSON schema of a call's arguments."""


class ModelRequest(Struct, frozen=True):
    """One call to a model."""

    instructions: str
    """The agent's system prompt."""
    messages: Sequence[Message]
    """The conversation, oldest first, with as many of the session's earlier turns as fit."""
    tools: Sequence[ToolSpec]
    """What the model may call, delegates included."""
    output_schema: dict[str, Any] | None
    """The JSON schema that the text of a final reply must fit. None asks for plain text."""
    max_output_tokens: int
    """The cap on the reply's length."""
    cancellation: Cancellation
    """Its `cancelled` turns true on a cancel or a timeout. A sync adapter should watch it."""
    files: Mapping[str, bytes] = {}
    """The bytes of the images and PDFs that the messages refer to, by id."""


class ModelReply(Struct, frozen=True):
    """Tool calls, or with none the final answer."""

    text: str = ""
    """The answer, or what the model wrote beside its calls."""
    calls: Sequence[ToolCall] = ()
    """The calls that the model asks for, in its order."""
    usage: Usage | None = None
    """The tokens that the call took. None if they are not known."""
    cost_micros: int | None = None
    """For an adapter that knows its price. With None it is charged its `max_call_cost_micros`."""
    truncated: bool = False
    """Whether the output cap cut it short, so that neither text nor calls may be used."""
    opaque: Opaque | None = None
    """What the provider wants back unchanged, such as signed reasoning."""


class ModelError(Exception):
    """A failed model call.

    Args:
        retryable: Whether to try the same model again. None is true for "rate limit",
            "unavailable", "timeout" and "invalid reply".
        retry_after: The least seconds to wait before a retry.
        billed: False says that the provider surely charged nothing.
        usage: The tokens that the call took. With None, a billed call costs its ceiling.
        cost_micros: What the call cost, if that is known.
        overflow: True says that the request was too large for the model, so less is sent.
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
        cost_micros: int | None = None,
        overflow: bool = False,
    ) -> None:
        super().__init__(f"{reason}: {message}")
        self.reason: Reason = reason
        """The kind of failure, such as "rate limit"."""
        self.message = message
        """What went wrong, without the reason."""
        self.retryable = reason in PASSING_REASONS if retryable is None else retryable
        """Whether the same model may be tried again."""
        self.retry_after = retry_after
        """The least seconds to wait before a retry. None leaves it to the usual backoff."""
        self.billed = billed
        """False if the provider surely charged nothing."""
        self.usage = usage
        """The tokens that the call took. With None, a billed call costs its ceiling."""
        self.cost_micros = cost_micros
        """What the call cost, if that is known."""
        self.overflow = overflow
        """Whether the request was too large for the model."""


OnText = Callable[[str], None]


class ModelAdapter(Protocol):
    """A user's own model. It may also have `stream(request, on_text)`, which returns the same."""

    @property
    def id(self) -> str:
        """Its name in events, and in the permission `model:<id>`."""

    @property
    def capabilities(self) -> Collection[str]:
        """Holds "tools" if the model can call them, and "images" and "pdfs" if it takes those."""

    @property
    def max_call_cost_micros(self) -> int:
        """Reserved before each call, and charged unless the reply gives its cost. 0 is free."""

    def generate(self, request: ModelRequest) -> ModelReply | Awaitable[ModelReply]:
        """Make one try, sync or async, or raise `ModelError`. Many threads call this at once."""


ModelFunction = ByRun[Model | ModelAdapter | str]


@dataclass(frozen=True)
class ModelChoice:
    """A function that chooses a model for each run. An id that it returns is at `auth`.

    With `other_id`, that model is called in place of the chosen one, at its provider and key.
    """

    function: ModelFunction
    auth: str | None = None
    other_id: str | None = None


AgentModel = Model | ModelAdapter | ModelChoice
