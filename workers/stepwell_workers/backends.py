"""One way to call and to price a model, whether a provider's or a user's adapter."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from queue import SimpleQueue
from typing import Any, Protocol

import msgspec

from stepwell_shared.cancellation import Cancellation
from stepwell_shared.errors import StepwellError, invalid_config, suggest
from stepwell_shared.machine.facts import Bill
from stepwell_shared.models import (
    DEFAULT_MODEL_TIMEOUT,
    Model,
    ModelAdapter,
    ModelError,
    ModelReply,
    ModelRequest,
    OnText,
    ToolSpec,
    Usage,
)
from stepwell_shared.money import check_micros
from stepwell_shared.settings import PROJECT_FILE, Provider, Settings
from stepwell_shared.values import check_json
from stepwell_workers import user_code
from stepwell_workers.prices import pricing
from stepwell_workers.providers import connect


class Backend(Protocol):
    """`alias` is what the permission `model:` names. An adapter has no `provider`."""

    id: str
    alias: str
    provider: Provider | None

    def ceiling(self, request: ModelRequest) -> int: ...

    def call(self, request: ModelRequest, on_text: OnText | None) -> ModelReply:
        """Return the reply, or raise ModelError."""

    def bill(self, usage: Usage | None, reported: int | None = None) -> Bill: ...


def alias_of(model: Model | ModelAdapter) -> str:
    return model.auth if isinstance(model, Model) else model.id


def open_backend(
    model: Model | ModelAdapter,
    settings: Settings,
    tools: Sequence[ToolSpec],
    output_schema: dict[str, Any] | None,
) -> Backend:
    if not isinstance(model, Model):
        return _Adapter(model)
    if model.auth not in settings.providers:
        raise invalid_config(
            "auth",
            f"there is no provider {model.auth!r}.{suggest(model.auth, settings.providers)} "
            f"Add [providers.{model.auth}] to {PROJECT_FILE}.",
        )
    backend = _Hosted(model, settings.providers[model.auth])
    backend.http.check(tools, output_schema)
    return backend


class _Hosted:
    def __init__(self, model: Model, provider: Provider) -> None:
        self.id, self.alias = model.id, model.auth
        self.provider: Provider | None = provider
        self.http = connect(model, provider)
        self._pricing = pricing(model, provider)
        self._ceiling = model.max_call_cost_micros

    def ceiling(self, request: ModelRequest) -> int:
        if self._pricing is None:
            return 0
        return self._pricing.ceiling(request) if self._ceiling is None else self._ceiling

    def call(self, request: ModelRequest, on_text: OnText | None) -> ModelReply:
        return self.http.stream(request, on_text) if on_text else self.http.generate(request)

    def bill(self, usage: Usage | None, reported: int | None = None) -> Bill:
        if self._pricing is None:
            return Bill(0, usage or Usage())
        return Bill(self._pricing.cost(usage), usage) if usage else Bill(None)


class _Adapter:
    def __init__(self, adapter: ModelAdapter) -> None:
        self.id = self.alias = adapter.id
        self.provider: Provider | None = None
        self._adapter = adapter
        self._timeout: float = getattr(adapter, "timeout", DEFAULT_MODEL_TIMEOUT)

    def ceiling(self, request: ModelRequest) -> int:
        return self._adapter.max_call_cost_micros

    def call(self, request: ModelRequest, on_text: OnText | None) -> ModelReply:
        # Its own flag, so that a timeout can stop the adapter without voiding the lease.
        own = msgspec.structs.replace(request, cancellation=Cancellation())
        stream: Callable[..., Any] | None = getattr(self._adapter, "stream", None)
        try:
            if stream and on_text:
                with _relayed(on_text, request.cancellation) as relay:
                    reply = self._wait_for(lambda: stream(own, relay), request)
            else:
                reply = self._wait_for(lambda: self._adapter.generate(own), request)
        except user_code.Overdue:
            own.cancellation.cancel()
            raise ModelError("timeout", f"no reply in {self._timeout:g} s") from None
        except ModelError:
            raise
        except Exception as error:
            raise ModelError("unavailable", f"its adapter raised {error!r}") from error
        return _checked(reply)

    def bill(self, usage: Usage | None, reported: int | None = None) -> Bill:
        return Bill(reported, usage or Usage())

    def _wait_for(self, function: Callable[[], Any], request: ModelRequest) -> Any:
        return user_code.call(function, self._timeout, request.cancellation)


@contextmanager
def _relayed(on_text: OnText, abandon: Cancellation) -> Iterator[OnText]:
    """Take text on another thread: an async adapter's own loop must be free to run guards."""
    chunks: SimpleQueue[str | None] = SimpleQueue()

    def pump() -> None:
        for chunk in iter(chunks.get, None):
            on_text(str(chunk))

    pumping = user_code.Errand(pump)
    try:
        yield chunks.put
    finally:
        chunks.put(None)
        pumping.wait(DEFAULT_MODEL_TIMEOUT, abandon)


def _checked(reply: object) -> ModelReply:
    try:
        if not isinstance(reply, ModelReply):
            raise TypeError(f"it is a {type(reply).__name__}")
        stored = msgspec.json.decode(msgspec.json.encode(reply))
        check_json(stored)
        check_micros("cost_micros", reply.cost_micros or 0)
        return msgspec.convert(stored, ModelReply)
    except (TypeError, ValueError, RecursionError, msgspec.MsgspecError, StepwellError) as problem:
        message = f"its adapter must return a ModelReply of plain JSON: {problem}"
        raise ModelError("invalid reply", message, retryable=False) from None
