"""One way to call and to price a model, whether a provider's or a user's adapter."""

import copy
import hashlib
import inspect
import logging
from collections.abc import Callable, Collection, Sequence
from typing import Any, Protocol, get_args

import msgspec

from stepwell_shared.cancellation import Cancellation
from stepwell_shared.checks import check_choice, check_seconds
from stepwell_shared.definitions.models import (
    DEFAULT_MODEL_TIMEOUT,
    AgentModel,
    Model,
    ModelAdapter,
    ModelChoice,
    ModelError,
    ModelReply,
    ModelRequest,
    OnText,
    Reason,
    ToolSpec,
    key_of,
)
from stepwell_shared.errors import StepwellError, invalid_config, suggest
from stepwell_shared.machine.facts import Bill
from stepwell_shared.money import check_micros
from stepwell_shared.records.messages import Message, Opaque, ToolCall
from stepwell_shared.records.usage import Usage
from stepwell_shared.settings import PROJECT_FILE, Provider, Settings
from stepwell_shared.values import check_json
from stepwell_workers.models.prices import most_prompt_tokens, pricing
from stepwell_workers.providers.failures.errors import (
    names_an_empty_account,
    names_an_unknown_model,
)
from stepwell_workers.providers.failures.overflow import says_too_large
from stepwell_workers.providers.http_model import connect
from stepwell_workers.user_code import threads

log = logging.getLogger(__name__)

_TOO_MANY_TOKENS = 10**12
BYTES_IN_A_TOKEN = 4
_UNFIT = (TypeError, ValueError, RecursionError, msgspec.MsgspecError, StepwellError)
_decode_mutable = msgspec.json.Decoder(tuple[tuple[ToolCall, ...], Opaque | None]).decode


class Backend(Protocol):
    """`alias` is what the permission `model:` names. An adapter has no `provider`.

    `key_digest` stands for the model's own `api_key`, if it has one, and may be stored.
    """

    id: str
    alias: str
    key_digest: str
    provider: Provider | None
    file_kinds: Collection[str]

    def ceiling(self, request: ModelRequest) -> int: ...

    def most_tokens(self, request: ModelRequest) -> int:
        """Return a count that the call's tokens, sent and written, can't exceed."""

    def bytes_in_a_minute(self, empty: ModelRequest) -> int | None:
        """Return about how many bytes of messages `tokens_per_minute` lets one call add."""

    def call(self, request: ModelRequest, on_text: OnText | None) -> ModelReply:
        """Return the reply, or raise ModelError."""

    def bill(self, usage: Usage | None, reported: int | None = None) -> Bill: ...

    def cure(self, error: ModelError) -> str:
        """What to do about a failure."""


def alias_of(model: AgentModel) -> str | None:
    """Return None if only a run can tell."""
    return model.auth if isinstance(model, Model | ModelChoice) else model.id


def provider_of(alias: str, settings: Settings) -> Provider:
    if alias not in settings.providers:
        raise invalid_config(
            "auth",
            f"there is no provider {alias!r}.{suggest(alias, settings.providers)} "
            f"Add [providers.{alias}] to {PROJECT_FILE}.",
        )
    return settings.providers[alias]


def open_backend(
    model: Model | ModelAdapter,
    settings: Settings,
    tools: Sequence[ToolSpec],
    output_schema: dict[str, Any] | None,
    max_output_tokens: int | None = None,
    short_lived: bool = False,
) -> Backend:
    if not isinstance(model, Model):
        return _Adapter(model)
    backend = _Hosted(model, settings, short_lived)
    backend.http.check(tools, output_schema, max_output_tokens)
    return backend


def with_key(backend: Backend, key: str) -> Backend:
    """Return the backend of the same `Model` with another `api_key`, at next to no cost."""
    assert isinstance(backend, _Hosted)
    other = copy.copy(backend)
    other.http, other.key_digest = backend.http.with_key(key), _digest_of(key)
    return other


def _digest_of(key: str) -> str:
    # With a label, so that it matches no hash of the key that is kept elsewhere.
    return hashlib.sha256(f"stepwell rate limit {key}".encode()).hexdigest()[:24] if key else ""


class _Hosted:
    def __init__(self, model: Model, settings: Settings, short_lived: bool) -> None:
        self.id, self.alias, self.key_digest = model.id, model.auth, _digest_of(key_of(model))
        provider = provider_of(model.auth, settings)
        self._table = settings.reword(f"[providers.{self.alias}]")
        self.provider: Provider | None = provider
        self._model = model
        self.file_kinds: Collection[str] = provider.file_kinds
        self.http = connect(model, provider, short_lived)
        self._pricing = pricing(model, provider)
        self._ceiling = model.max_call_cost_micros
        if self._pricing and self._ceiling == 0:
            raise invalid_config(
                f"model {model.id!r}: max_call_cost_micros",
                "0 would reserve nothing for a paid call. Raise it, or leave it out.",
            )

    def ceiling(self, request: ModelRequest) -> int:
        if self._pricing is None:
            return 0
        return self._pricing.ceiling(request) if self._ceiling is None else self._ceiling

    def most_tokens(self, request: ModelRequest) -> int:
        return most_prompt_tokens(self._model, request) + request.max_output_tokens

    def bytes_in_a_minute(self, empty: ModelRequest) -> int | None:
        if not (self.provider and (limit := self.provider.tokens_per_minute)):
            return None
        for_the_prompt = (limit - empty.max_output_tokens) * BYTES_IN_A_TOKEN
        return for_the_prompt - most_prompt_tokens(self._model, empty)

    def call(self, request: ModelRequest, on_text: OnText | None) -> ModelReply:
        return self.http.stream(request, on_text) if on_text else self.http.generate(request)

    def bill(self, usage: Usage | None, reported: int | None = None) -> Bill:
        if self._pricing is None:
            return Bill(0, usage or Usage())
        if reported is not None:
            return Bill(reported, usage or Usage())
        return Bill(self._pricing.cost(usage), usage) if usage else Bill(None)

    def cure(self, error: ModelError) -> str:
        table = self._table
        if names_an_unknown_model(error):
            return (
                f"Provider {self.alias!r} doesn't know this model: it may be retired, misspelt or "
                "closed to your account. Name one from the provider's list."
            )
        if names_an_empty_account(error):
            whose = "the account of its api_key" if self.key_digest else "your account"
            return f"Add credit to {whose} at {self.alias!r}, or add a fallback."
        if error.message.startswith("HTTP 404"):
            return f"Check the model's id, and api and base_url in {table}."
        assert self.provider
        key, cloud = self.provider.api_key_env, self.provider.cloud
        keyless = f"Set api_key_env in {table}."
        if cloud:
            keyless = f"Check the worker's credentials for {cloud}, and what they may call."
        counted = "tokens" if "token" in error.message.lower() else "requests"
        cures: dict[Reason, str] = {
            "authentication": f"Check the key in {key}." if key else keyless,
            "rate limit": f"Set {counted}_per_minute in {table}, or add a fallback.",
            "unavailable": f"Check the server and base_url in {table}, or add a fallback.",
            "timeout": "Raise the Model's timeout, or add a fallback.",
            "rejected": "Check the model's id and settings.",
            "refused": "Change the input or the instructions, or add a fallback.",
            "invalid reply": f"Check api and base_url in {table}, or add a fallback.",
        }
        if self.key_digest:
            cures["authentication"] = "Check the api_key that this run's Model was given."
        return cures[error.reason]


class _Adapter:
    def __init__(self, adapter: ModelAdapter) -> None:
        self.id = self.alias = adapter.id
        self.key_digest = ""
        self.provider: Provider | None = None
        self._adapter = adapter
        self.file_kinds = adapter.capabilities
        self._stream: Callable[..., Any] | None = getattr(adapter, "stream", None)
        self._timeout: float = getattr(adapter, "timeout", DEFAULT_MODEL_TIMEOUT)
        check_seconds(f"model {self.id!r}: timeout", self._timeout)
        self._last_ceiling = adapter.max_call_cost_micros
        declared = inspect.getattr_static(adapter, "max_call_cost_micros", None)
        self._computes_its_ceiling = not isinstance(declared, int)

    def ceiling(self, request: ModelRequest) -> int:
        if not self._computes_its_ceiling:
            return self._adapter.max_call_cost_micros
        what = f"max_call_cost_micros of model {self.id!r}"
        try:
            ceiling = threads.call_briefly(lambda: self._adapter.max_call_cost_micros, what)
            check_micros(what, ceiling)
            self._last_ceiling = ceiling
        except Exception:
            log.exception("The %s failed or took too long, so its last value stands", what)
        return self._last_ceiling

    def most_tokens(self, request: ModelRequest) -> int:
        return 0

    def bytes_in_a_minute(self, empty: ModelRequest) -> int | None:
        return None

    def call(self, request: ModelRequest, on_text: OnText | None) -> ModelReply:
        # Its own flag, so that a timeout can stop the adapter without voiding the lease.
        own = msgspec.structs.replace(
            request, messages=[*map(_unshared, request.messages)], cancellation=Cancellation()
        )

        def attempt() -> Any:
            if self._stream and on_text:
                return self._stream(own, on_text)
            return self._adapter.generate(own)

        try:
            reply = threads.call(attempt, self._timeout, request.cancellation, f"model {self.id!r}")
        except threads.Overdue:
            own.cancellation.cancel()
            raise ModelError("timeout", f"no reply in {self._timeout:g} s") from None
        except ModelError as error:
            raise _checked_error(error) from error.__cause__
        except Exception as error:
            raise ModelError("unavailable", f"its adapter raised {error!r}") from error
        return _checked(reply)

    def bill(self, usage: Usage | None, reported: int | None = None) -> Bill:
        return Bill(reported, usage or Usage())

    def cure(self, error: ModelError) -> str:
        return "See the worker's log, or add a fallback."


def _unshared(message: Message) -> Message:
    """Copy what an adapter could change, since the worker keeps a message for later steps."""
    if not (message.calls or message.opaque):
        return message
    calls, opaque = _decode_mutable(msgspec.json.encode((message.calls, message.opaque)))
    return msgspec.structs.replace(message, calls=calls, opaque=opaque)


def _checked(reply: object) -> ModelReply:
    try:
        if not isinstance(reply, ModelReply):
            raise TypeError(f"it is a {type(reply).__name__}")
        stored = msgspec.json.decode(msgspec.json.encode(reply))
        check_json(stored)
        check_micros("cost_micros", reply.cost_micros or 0)
        reply = msgspec.convert(stored, ModelReply)
        _check_usage(reply.usage)
    except _UNFIT as problem:
        message = f"its adapter must return a ModelReply of plain JSON: {problem}"
        raise ModelError("invalid reply", message, retryable=False) from None
    return reply


def _checked_error(error: ModelError) -> ModelError:
    """What an adapter puts in an error is stored, and decides what the run does next."""
    try:
        check_choice("reason", error.reason, get_args(Reason))
        if error.retry_after:
            check_seconds("retry_after", error.retry_after)
        _check_usage(error.usage)
        if error.cost_micros is not None:
            check_micros("cost_micros", error.cost_micros)
    except _UNFIT as problem:
        why = problem.message if isinstance(problem, StepwellError) else problem
        message = f"its adapter raised a ModelError ({error.message}) with a bad {why}"
        return ModelError("invalid reply", message, retryable=False, billed=error.billed)
    if error.reason == "rejected" and says_too_large(str(error.message)):
        error.overflow = True
    return error


def _check_usage(usage: object) -> None:
    if usage is None:
        return
    counts = msgspec.structs.astuple(usage) if isinstance(usage, Usage) else [None]
    if not all(type(count) is int and 0 <= count < _TOO_MANY_TOKENS for count in counts):
        raise ValueError("usage: give a Usage of whole numbers, 0 or more.")
