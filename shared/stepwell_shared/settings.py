"""`stepwell.toml`, and the `STEPWELL_*` variables that override it."""

import os
import re
import tomllib
from collections.abc import Mapping
from dataclasses import fields
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PrivateAttr,
    SecretStr,
    ValidationError,
    field_validator,
    model_validator,
)
from pydantic_settings import (
    BaseSettings,
    PydanticBaseSettingsSource,
    SettingsConfigDict,
    SettingsError,
)

from stepwell_shared.checks import MAX_SECONDS
from stepwell_shared.definitions.limits import Limits
from stepwell_shared.errors import StepwellError, invalid_config, suggest
from stepwell_shared.redis_urls import check_redis_url

PROJECT_FILE = "stepwell.toml"
AGENTS_FOLDER = "agents"
DEFAULT_QUEUE = "stepwell"
_NAMESPACE = r"^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$"

Seconds = Annotated[float, Field(gt=0, le=MAX_SECONDS)]
Count = Annotated[int, Field(gt=0)]
Rate = Annotated[Decimal, Field(ge=0, le=1_000_000)]
HeaderName = Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]+$")]
HeaderValue = Annotated[str, Field(pattern=r"^[!-~]([ -~]*[!-~])?$")]


class Table(BaseModel):
    """A table of `stepwell.toml`. An unknown key is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True)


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
    prices: dict[str, Price] = {}
    """Prices by model id. A model that is left out is looked up in `genai-prices`."""
    max_concurrency: Count | None = None
    """The most calls at once, over all its models and all workers. None is no limit."""
    requests_per_minute: Count | None = None
    """The most calls in a sliding minute, over all its models and workers. None is no limit."""
    headers: dict[HeaderName, HeaderValue] = {}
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


class AgentSessions(Table):
    """Where the messages of sessions are kept: `[agent_sessions]`."""

    store: Literal["managed", "dynamodb"] = "managed"
    """In Redis ("managed"), or in a DynamoDB table of your own."""
    auth: str | None = None
    """The AWS profile to reach DynamoDB by. None is boto3's usual credentials."""
    table: str | None = None
    """The DynamoDB table's name, which that store requires."""
    region: str | None = None
    """The table's AWS region, which that store requires."""
    endpoint_url: str | None = None
    """Another address for DynamoDB, such as a local one. None is AWS's own."""

    @model_validator(mode="after")
    def _fits_its_store(self) -> Self:
        if self.store == "dynamodb" and not (self.table and self.region):
            raise ValueError('store = "dynamodb" needs table and region')
        if self.store == "managed" and any((self.auth, self.table, self.region, self.endpoint_url)):
            raise ValueError('auth, table, region and endpoint_url need store = "dynamodb"')
        return self


class Timing(Table):
    """The engine's clocks: `[timing]`."""

    lease: Seconds = 10
    """Seconds that a silent worker keeps a step. Less recovers sooner, but may mistake a pause."""
    resend_grace: Seconds = 2
    """Seconds that a step may seem lost before it is published again."""
    deploy_grace: Seconds = 60
    """Seconds that a run waits for a worker that has its agent or tool."""
    retry_delay: Seconds = 0.5
    """Seconds before the first retry. Each further pause doubles."""
    breaker_cooldown: Seconds = 30
    """Seconds that a failing model is left alone, once its circuit breaker opens."""
    replica_grace: Seconds = 60
    """Seconds that one of `replicas` is waited for once gone. More than a failover takes."""


Role = Literal["read", "submit", "approve", "admin"]


class Token(Table):
    """A bearer token of the HTTP API: `[server.tokens.NAME]`. The file never holds its secret."""

    roles: frozenset[Role]
    """What its holder may do."""
    secret_env: str | None = Field(None, pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")
    """The server's variable that holds the secret. Give this or `sha256`."""
    sha256: str | None = Field(None, pattern=r"^[0-9a-fA-F]{64}$")
    """The secret's SHA-256 digest, in hexadecimal. Give this or `secret_env`."""

    @model_validator(mode="after")
    def _has_one_secret(self) -> Self:
        if (self.secret_env is None) == (self.sha256 is None):
            raise ValueError("give exactly one of secret_env and sha256")
        return self


class Server(Table):
    """The HTTP API: `[server]`."""

    token: SecretStr | None = None
    """The secret of a token named admin, for STEPWELL_SERVER__TOKEN to set."""
    tokens: dict[Annotated[str, Field(min_length=1, max_length=128)], Token] = {}
    """Tokens by name. The name is recorded as the actor of its holder's decisions."""
    max_body_bytes: Count = 2 * 1024 * 1024
    """The largest request body that is accepted."""


def limits_from(given: object) -> object:
    if not isinstance(given, Mapping):
        return given
    known = [limit.name for limit in fields(Limits)]
    for key in given.keys() - known:
        raise ValueError(f"unknown key {key!r}.{suggest(key, known)}")
    try:
        return Limits(**{name: _number(value) for name, value in given.items()})
    except StepwellError as error:
        raise ValueError(error.message.removeprefix("Limits.")) from None


def _number(value: Any) -> Any:
    # A variable's value is always text.
    is_numeral = isinstance(value, str) and re.fullmatch(r"[0-9]+(\.[0-9]+)?", value)
    return (float if "." in value else int)(value) if is_numeral else value


class Settings(BaseSettings):
    """A project's settings. Give all of a fleet's workers the same."""

    model_config = SettingsConfigDict(
        env_prefix="STEPWELL_",
        env_nested_delimiter="__",
        env_ignore_empty=True,
        extra="forbid",
        frozen=True,
    )

    redis_url: SecretStr | None = None
    """A URL that redis-py takes, or redis+sentinel://. None is a private Redis in `.stepwell/`."""
    replicas: Annotated[int, Field(ge=0, le=100)] | None = None
    """How many replicas to wait for, behind one address. 0 waits for none, even with Sentinels."""
    namespace: str = Field("stepwell", pattern=_NAMESPACE)
    """Goes before every key, so that projects can share a Redis."""
    retention: Seconds = 7 * 86_400
    """Seconds that a run's tree, events and idempotency key are kept after the root run ends."""
    max_queued_runs: Count = 1_000_000
    """The most runs that may be queued. Past it, a submit is refused."""
    task_events: bool = True
    """Whether workers send Celery's task events, which Flower needs."""
    one_core: bool = True
    """Whether a worker keeps its own threads on one core, which saves CPU. Only on Linux."""
    isolated_processes: Count = 16
    """The most child processes that one worker keeps for isolated tool calls."""
    permissions: tuple[str, ...] | None = None
    """The project's allow-list. With None, each agent has what its own definition needs."""
    limits: Annotated[Limits, BeforeValidator(limits_from)] = Limits()
    """Limits for every run. An agent, a delegate or a submit can only lower those set here."""
    providers: dict[str, Provider] = Field(default_factory=dict)
    """Providers by alias. "openai" and "anthropic" need no entry."""
    agent_sessions: AgentSessions = AgentSessions()
    """Where the messages of sessions are kept. By default, in Redis."""
    server: Server = Server()
    """The HTTP API's tokens and body limit."""
    timing: Timing = Timing()
    """The engine's clocks, such as a step's lease."""

    _root: Path = PrivateAttr(default_factory=Path.cwd)

    @property
    def root(self) -> Path:
        """The project's folder."""
        return self._root

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        return env_settings, init_settings

    @field_validator("redis_url")
    @classmethod
    def _is_a_redis_url(cls, url: SecretStr | None) -> SecretStr | None:
        if url is not None:
            check_redis_url(url.get_secret_value())
        return url

    @field_validator("providers", mode="before")
    @classmethod
    def _with_built_in_aliases(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        merged = dict(given)
        for alias, usual in BUILT_IN_PROVIDERS.items():
            if isinstance(entry := given.get(alias, {}), dict):
                merged[alias] = usual | entry
        return merged


def find_project() -> Path:
    """Return `STEPWELL_PROJECT`, else the nearest folder with a project file, else this one."""
    if named := os.environ.get("STEPWELL_PROJECT"):
        if not Path(named).is_dir():
            raise invalid_config("STEPWELL_PROJECT", f"{named} is not a folder.")
        return Path(named).resolve()
    here = Path.cwd()
    return next((path for path in (here, *here.parents) if (path / PROJECT_FILE).is_file()), here)


def load_settings(root: Path | None = None, *, namespace: str | None = None) -> Settings:
    root = root or find_project()
    file = root / PROJECT_FILE
    try:
        written = tomllib.loads(file.read_text(encoding="utf-8-sig")) if file.exists() else {}
        # Checked here because BaseSettings takes keys such as _env_file as orders.
        for key in written.keys() - Settings.model_fields:
            raise invalid_config(PROJECT_FILE, _unknown_key((key,)))
        settings = Settings(**written)
    except UnicodeDecodeError:
        raise invalid_config(PROJECT_FILE, "it is not UTF-8. Save it as UTF-8.") from None
    except (tomllib.TOMLDecodeError, OSError) as error:
        raise invalid_config(PROJECT_FILE, f"{error}.") from None
    except SettingsError as error:
        raise invalid_config("a STEPWELL_ variable", f"{error}. Write it as JSON.") from None
    except ValidationError as error:
        raise _first_problem(error) from None
    if namespace is not None:
        if not isinstance(namespace, str) or not re.fullmatch(_NAMESPACE, namespace):
            raise invalid_config("namespace", "use up to 64 letters, digits and ._-")
        settings = settings.model_copy(update={"namespace": namespace})
    settings._root = root
    return settings


def _first_problem(error: ValidationError) -> StepwellError:
    # A mistyped key also shows as a missing one, and the typo is the better news.
    problem = min(error.errors(), key=lambda found: found["type"] != "extra_forbidden")
    path = tuple(map(str, problem["loc"]))
    variable = "STEPWELL_" + "__".join(path).upper()
    source = variable if os.environ.get(variable) else PROJECT_FILE
    if problem["type"] == "extra_forbidden":
        return invalid_config(source, _unknown_key(path))
    message = problem["msg"].removeprefix("Value error, ")
    ending = "" if message.endswith((".", "?")) else "."
    return invalid_config(source, f"{'.'.join(path)}: {message}{ending}")


def _unknown_key(path: tuple[str, ...]) -> str:
    table: Any = Settings
    for key in path[:-1]:
        known = getattr(table, "model_fields", None)
        table = known[key].annotation if known else get_args(table)[-1]
    return f"unknown key {'.'.join(path)!r}.{suggest(path[-1], table.model_fields)}"
