"""The servers of models, and what they charge: `[providers]`."""

import os
import re
from decimal import Decimal
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from stepwell_shared.settings.tables import Count, Table, VariableName

Rate = Annotated[Decimal, Field(ge=0, le=1_000_000)]
HeaderName = Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]+$")]
HeaderValue = Annotated[str, Field(pattern=r"^[!-~]([ -~]*[!-~])?$")]


class Price(Table):
    """What a model charges: `[providers.ALIAS.prices."ID"]`."""

    input: Rate
    """US dollars for a million input tokens."""
    output: Rate
    """US dollars for a million output tokens."""
    cache_read: Rate | None = None
    """US dollars for a million tokens read from the prompt cache. None is the input rate."""
    cache_write: Rate | None = None
    """US dollars for a million tokens written to the prompt cache. None is the input rate."""


class Provider(Table):
    """A server of models: `[providers.ALIAS]`. An agent names the alias as `auth`."""

    api: Literal["openai-chat", "openai-responses", "anthropic"]
    """The HTTP API that the server speaks."""
    base_url: str | None = Field(None, pattern=r"^https?://[^\s/]+\S*$")
    """Where the API is. None is its cloud's or its maker's. Redirects are not followed."""
    api_key_env: VariableName | None = None
    """The worker's variable that holds the key. With None, no key is sent."""
    cloud: Literal["azure", "bedrock", "vertex"] | None = None
    """The cloud that serves it. Without `api_key_env`, the cloud's own credentials are used."""
    region: str | None = Field(None, pattern=r"^[a-z0-9-]+$")
    """The region at Bedrock, or the location at Vertex AI, such as "global". Both require it."""
    project: str | None = Field(None, pattern=r"^[A-Za-z0-9][A-Za-z0-9_.:-]*$")
    """The Google Cloud project, which Vertex AI requires."""
    free: bool = False
    """Whether calls cost nothing, and so need no budget."""
    prices: dict[str, Price] = Field(default_factory=dict)
    """Prices by model id. A model that is left out is looked up in `genai-prices`."""
    max_concurrency: Count | None = None
    """The most calls at once, over all its models and all workers. None is no limit."""
    requests_per_minute: Count | None = None
    """The most calls in a sliding minute, over all its models and workers. None is no limit."""
    tokens_per_minute: Count | None = None
    """The most tokens, sent and written, in a sliding minute over all workers. None is no limit."""
    headers: dict[HeaderName, HeaderValue] = Field(default_factory=dict)
    """More HTTP headers for each request. Keep keys out of them."""
    prompt_cache: bool = False
    """Whether to cache the tools, instructions and conversation so far. Only for "anthropic"."""
    output_cap_field: Literal["max_tokens", "max_completion_tokens"] | None = None
    """The request field for the output cap. Only for "openai-chat". None chooses by server."""
    file_kinds: frozenset[Literal["images", "pdfs"]] = frozenset({"images", "pdfs"})
    """The kinds of file that its models take, beside text."""
    typed_answers: Literal["schema", "tool"] | None = None
    """Ask for a typed answer in JSON schema mode, or as a tool call. None chooses by server."""

    @model_validator(mode="after")
    def _free_or_priced(self) -> Self:
        if self.free and self.prices:
            raise ValueError("give free = true or prices, not both")
        return self

    @model_validator(mode="after")
    def _fits_its_api(self) -> Self:
        if self.prompt_cache and self.api != "anthropic":
            raise ValueError('prompt_cache needs api = "anthropic"; the others cache unasked')
        if self.output_cap_field and self.api != "openai-chat":
            raise ValueError('output_cap_field needs api = "openai-chat"')
        return self

    @model_validator(mode="after")
    def _fits_its_cloud(self) -> Self:
        if self.cloud == "azure" and not self.base_url:
            raise ValueError(
                'cloud = "azure" needs base_url, such as https://NAME.openai.azure.com/openai/v1'
            )
        if (self.cloud in ("bedrock", "vertex")) != bool(self.region):
            raise ValueError('region goes with cloud = "bedrock" or "vertex": give both or neither')
        if (self.cloud == "vertex") != bool(self.project):
            raise ValueError('project goes with cloud = "vertex": give both or neither')
        return self


def _chat(base_url: str, api_key_env: str) -> dict[str, Any]:
    return {"api": "openai-chat", "base_url": base_url, "api_key_env": api_key_env}


BUILT_IN_PROVIDERS: dict[str, dict[str, Any]] = {
    "openai": {"api": "openai-responses", "api_key_env": "OPENAI_API_KEY"},
    "anthropic": {"api": "anthropic", "api_key_env": "ANTHROPIC_API_KEY"},
    "gemini": _chat("https://generativelanguage.googleapis.com/v1beta/openai", "GEMINI_API_KEY"),
    "openrouter": _chat("https://openrouter.ai/api/v1", "OPENROUTER_API_KEY"),
    "groq": _chat("https://api.groq.com/openai/v1", "GROQ_API_KEY"),
    "mistral": _chat("https://api.mistral.ai/v1", "MISTRAL_API_KEY"),
    "deepseek": _chat("https://api.deepseek.com", "DEEPSEEK_API_KEY"),
    "ollama": {"api": "openai-chat", "free": True},
}


def with_built_in_aliases(given: Any) -> Any:
    """Return `[providers]` as written, with what the built-in aliases need no entry for."""
    if not isinstance(given, dict):
        return given
    merged = dict(given)
    for alias in BUILT_IN_PROVIDERS:
        if isinstance(entry := given.get(alias, {}), dict):
            merged[alias] = _inherited(alias, entry) | entry
    return merged


def _inherited(alias: str, entry: dict[str, Any]) -> dict[str, Any]:
    usual = BUILT_IN_PROVIDERS[alias]
    if "cloud" in entry:
        return {"api": usual["api"]}
    # A table with `api` is the project's own server, which must not be sent the vendor's key.
    # OpenAI has two APIs, and the first release let either of these two tables name one.
    if "api" in entry and alias not in ("openai", "anthropic"):
        return {}
    if alias == "ollama":
        return usual | {"base_url": _ollama_url(), "free": "prices" not in entry}
    return usual


def _ollama_url() -> str:
    """Read OLLAMA_HOST as Ollama does: the scheme, the host and the port may each be left out."""
    given = "".join(os.environ.get("OLLAMA_HOST", "").split()).strip("/\"'")
    if not re.match(r"https?://[^/]", given):
        host, _, path = given.partition("/")
        host = f"localhost{host}" if host[:1] in ("", ":") else host
        given = f"http://{host}{'' if re.search(r':[0-9]+$', host) else ':11434'}/{path}"
    return f"{given.rstrip('/').removesuffix('/v1')}/v1"
