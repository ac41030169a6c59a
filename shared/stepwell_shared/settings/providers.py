"""The servers of models, and what they charge: `[providers]`."""

from decimal import Decimal
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from stepwell_shared.settings.tables import Count, Table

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
    """Where the API is. None is OpenAI's or Anthropic's own. Redirects are not followed."""
    api_key_env: str | None = Field(None, pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")
    """The worker's variable that holds the key. With None, no key is sent."""
    free: bool = False
    """Whether calls cost nothing, and so need no budget."""
    prices: dict[str, Price] = Field(default_factory=dict)
    """Prices by model id. A model that is left out is looked up in `genai-prices`."""
    max_concurrency: Count | None = None
    """The most calls at once, over all its models and all workers. None is no limit."""
    requests_per_minute: Count | None = None
    """The most calls in a sliding minute, over all its models and workers. None is no limit."""
    headers: dict[HeaderName, HeaderValue] = Field(default_factory=dict)
    """More HTTP headers for each request. Keep keys out of them."""
    prompt_cache: bool = False
    """Whether to cache the tools, instructions and conversation so far. Only for "anthropic"."""
    output_cap_field: Literal["max_tokens", "max_completion_tokens"] | None = None
    """The request field for the output cap. Only for "openai-chat". None chooses by server."""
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


BUILT_IN_PROVIDERS = {
    "openai": {"api": "openai-responses", "api_key_env": "OPENAI_API_KEY"},
    "anthropic": {"api": "anthropic", "api_key_env": "ANTHROPIC_API_KEY"},
}


def with_built_in_aliases(given: Any) -> Any:
    """Return `[providers]` as written, with what the built-in aliases need no entry for."""
    if not isinstance(given, dict):
        return given
    merged = dict(given)
    for alias, usual in BUILT_IN_PROVIDERS.items():
        if isinstance(entry := given.get(alias, {}), dict):
            merged[alias] = usual | entry
    return merged
