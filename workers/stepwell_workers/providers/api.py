"""What the three APIs have in common, and what is known of particular servers."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from hashlib import sha256
from typing import ClassVar, Literal

import httpx2

from stepwell_shared.definitions.models import Model, ModelRequest, OnText, ToolSpec
from stepwell_shared.errors import invalid_config
from stepwell_shared.settings import BUILT_IN_PROVIDERS, Provider
from stepwell_workers.providers.clouds.addresses import (
    default_base_url,
    path_at_a_host,
    vertex_path,
)
from stepwell_workers.providers.names import ToolNames
from stepwell_workers.providers.parts import Completion, Json

Vendor = Literal["openai", "anthropic", "deepseek", "gemini", "groq", "mistral", "openrouter"]

_VENDORS: dict[str, Vendor] = {
    "api.openai.com": "openai",
    "openai.azure.com": "openai",
    "api.anthropic.com": "anthropic",
    "api.deepseek.com": "deepseek",
    "generativelanguage.googleapis.com": "gemini",
    "api.groq.com": "groq",
    "mistral.ai": "mistral",
    "openrouter.ai": "openrouter",
}

# A gateway or a cloud hides the vendor's host, and a model's id still tells who made it.
Family = Literal["claude", "deepseek", "gemini", "gpt", "mistral"]

_FAMILIES: dict[Family, str] = {
    "claude": r"claude",
    "deepseek": r"deepseek",
    "gemini": r"gemini",
    "gpt": r"(^|[/.])(gpt-[4-9]|o\d)",
    "mistral": r"stral",
}
_ONLY_FAMILY: dict[Vendor | None, Family] = {
    "anthropic": "claude",
    "deepseek": "deepseek",
    "gemini": "gemini",
    "mistral": "mistral",
}
_CLAUDE_VERSION = re.compile(r"claude-(?:[a-z]+-)?(\d{1,2})(?:[-.](\d{1,2})(?!\d))?")

# Given a streamed call's position, its name on the wire and a piece of its arguments.
OnArguments = Callable[[int, str, str], None]


def base_url(model: Model, provider: Provider) -> httpx2.URL:
    place = f"providers.{model.auth}.base_url"
    is_another_s = model.auth in BUILT_IN_PROVIDERS.keys() - {"openai", "anthropic"}
    if is_another_s and not (provider.base_url or provider.cloud):
        # The default would send this vendor's key, and the prompt, to OpenAI or Anthropic.
        raise invalid_config(
            place, "give it, or remove api: a table that sets api inherits no address and no key."
        )
    try:
        url = httpx2.URL(provider.base_url or default_base_url(provider))
        url.host.encode("idna")
    except (httpx2.InvalidURL, UnicodeError):
        url = httpx2.URL()
    if not url.host or not 0 < (80 if url.port is None else url.port) < 65536:
        raise invalid_config(place, "give a URL such as http://localhost:11434/v1.")
    if url.userinfo:
        raise invalid_config(place, "keep the password out of it, and set api_key_env instead.")
    if provider.cloud and url.path == "/":
        url = url.copy_with(path=path_at_a_host(provider, url.host))
    if provider.cloud == "vertex" and "/projects/" not in url.path:
        return url.copy_with(path=url.path.rstrip("/") + vertex_path(provider))
    return url


def _vendor(provider: Provider, url: httpx2.URL) -> Vendor | None:
    if provider.cloud and provider.api == "anthropic":
        return "anthropic"
    if provider.cloud == "azure":
        return "openai"
    return next((v for name, v in _VENDORS.items() if f".{url.host}".endswith(f".{name}")), None)


def family_of(model: Model) -> Family | None:
    return next((f for f, mark in _FAMILIES.items() if re.search(mark, model.id.lower())), None)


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
        self.vendor = _vendor(provider, self.base_url)
        self.family = _ONLY_FAMILY.get(self.vendor) or family_of(model)
        version = _CLAUDE_VERSION.search(model.id.lower())
        self.claude_version = (int(version[1]), int(version[2] or 0)) if version else (0, 0)
        self.keeps_cache_long = keeps_cache_long(model)
        # Signed reasoning holds only for the account and the model that made it.
        server = sha256(f"{provider.api} {self.base_url}".encode()).hexdigest()[:8]
        self.origin = f"{model.auth}/{model.id}@{server}"

    @property
    def url(self) -> httpx2.URL:
        stem = self.base_url.path.rstrip("/").removesuffix(self.path)
        return self.base_url.copy_with(path=stem + self.path)

    @property
    def stream_url(self) -> httpx2.URL:
        return self.url

    @property
    def model_fields(self) -> Json:
        """The request fields that say what is called."""
        return {"model": self.model.id}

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
