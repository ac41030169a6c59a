"""What the three APIs have in common, and what is known of particular servers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from hashlib import sha256
from typing import ClassVar, Literal

import httpx2

from stepwell_shared.definitions.models import Model, ModelRequest, OnText, ToolSpec
from stepwell_shared.errors import invalid_config
from stepwell_shared.settings import Provider
from stepwell_workers.providers.names import ToolNames
from stepwell_workers.providers.parts import Completion, Json

Vendor = Literal["openai", "anthropic", "deepseek", "gemini", "groq", "mistral", "openrouter"]

_VENDORS: dict[str, Vendor] = {
    "api.openai.com": "openai",
    "openai.azure.com": "openai",
    "api.anthropic.com": "anthropic",
    "api.deepseek.com": "deepseek",
    "googleapis.com": "gemini",
    "api.groq.com": "groq",
    "mistral.ai": "mistral",
    "openrouter.ai": "openrouter",
}

# Given a streamed call's position, its name on the wire and a piece of its arguments.
OnArguments = Callable[[int, str, str], None]


def base_url(model: Model, provider: Provider) -> httpx2.URL:
    official = "api.anthropic.com" if provider.api == "anthropic" else "api.openai.com"
    place = f"providers.{model.auth}.base_url"
    try:
        url = httpx2.URL(provider.base_url or f"https://{official}/v1")
        url.host.encode("idna")
    except (httpx2.InvalidURL, UnicodeError):
        url = httpx2.URL()
    if not url.host or not 0 < (80 if url.port is None else url.port) < 65536:
        raise invalid_config(place, "give a URL such as http://localhost:11434/v1.")
    if url.userinfo:
        raise invalid_config(place, "keep the password out of it, and set api_key_env instead.")
    return url


def keeps_cache_long(model: Model) -> bool:
    """Say whether the settings ask for a cache of an hour or more, whose writes cost more."""
    options = [model.settings.get(name) for name in ("cache_control", "prompt_cache_options")]
    return any(isinstance(one, dict) and str(one.get("ttl")).endswith("h") for one in options)


class Api(ABC):
    """Translates between Stepwell's messages and one API's JSON. It does no I/O."""

    path: ClassVar[str]
    # Where a response schema goes in a request.
    schema_field: ClassVar[tuple[str, ...]]

    def __init__(self, model: Model, provider: Provider) -> None:
        self.model = model
        self.provider = provider
        self.base_url = base_url(model, provider)
        host = f".{self.base_url.host}"
        self.vendor = next((v for name, v in _VENDORS.items() if host.endswith(f".{name}")), None)
        self.keeps_cache_long = keeps_cache_long(model)
        # Signed reasoning holds only for the account and the model that made it.
        server = sha256(f"{provider.api} {self.base_url}".encode()).hexdigest()[:8]
        self.origin = f"{model.auth}/{model.id}@{server}"

    @property
    def url(self) -> httpx2.URL:
        stem = self.base_url.path.rstrip("/").removesuffix(self.path)
        return self.base_url.copy_with(path=stem + self.path)

    def headers(self, key: str) -> dict[str, str]:
        return {"authorization": f"Bearer {key}"} if key else {}

    @abstractmethod
    def tool_fields(self, tools: Sequence[ToolSpec]) -> Json:
        """Return the request fields that offer `tools`."""

    @abstractmethod
    def schema_format(self, schema: Json) -> Json | None:
        """Return the value of `schema_field`, or None if this API's schema mode can't take it."""

    @abstractmethod
    def conversation(self, request: ModelRequest, names: ToolNames, stream: bool) -> Json:
        """Return the request fields that change from call to call."""

    @abstractmethod
    def read(self, body: str) -> Completion: ...

    @abstractmethod
    def read_stream(
        self, events: Iterable[str], on_text: OnText, on_arguments: OnArguments
    ) -> Completion:
        """Read events up to the last one, and no further."""
