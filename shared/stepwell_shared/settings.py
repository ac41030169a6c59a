"""`stepwell.toml`, and the `STEPWELL_*` variables that override it."""

import os
import re
import tomllib
from collections.abc import Mapping
from dataclasses import fields
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args
from urllib.parse import urlsplit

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
    model_config = ConfigDict(extra="forbid", frozen=True)


class Price(Table):
    """US dollars for a million tokens. A cache rate that is left out is the input rate."""

    input: Rate
    output: Rate
    cache_read: Rate | None = None
    cache_write: Rate | None = None


class Provider(Table):
    api: Literal["openai-chat", "openai-responses", "anthropic"]
    base_url: str | None = Field(None, pattern=r"^https?://[^\s/]+\S*$")
    api_key_env: str | None = Field(None, pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")
    free: bool = False
    prices: dict[str, Price] = {}
    max_concurrency: Count | None = None
    requests_per_minute: Count | None = None
    headers: dict[HeaderName, HeaderValue] = {}
    prompt_cache: bool = False
    output_cap_field: Literal["max_tokens", "max_completion_tokens"] | None = None
    typed_answers: Literal["schema", "tool"] | None = None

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
    store: Literal["managed", "dynamodb"] = "managed"
    auth: str | None = None
    table: str | None = None
    region: str | None = None
    endpoint_url: str | None = None

    @model_validator(mode="after")
    def _fits_its_store(self) -> Self:
        if self.store == "dynamodb" and not (self.table and self.region):
            raise ValueError('store = "dynamodb" needs table and region')
        if self.store == "managed" and any((self.auth, self.table, self.region, self.endpoint_url)):
            raise ValueError('auth, table, region and endpoint_url need store = "dynamodb"')
        return self


class Timing(Table):
    """The engine's clocks, in seconds."""

    lease: Seconds = 10
    resend_grace: Seconds = 2
    deploy_grace: Seconds = 60
    retry_delay: Seconds = 0.5
    breaker_cooldown: Seconds = 30


Role = Literal["read", "submit", "approve", "admin"]


class Token(Table):
    """Its secret is in a variable, or known only by its digest: the file holds none."""

    roles: frozenset[Role]
    secret_env: str | None = Field(None, pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")
    sha256: str | None = Field(None, pattern=r"^[0-9a-fA-F]{64}$")

    @model_validator(mode="after")
    def _has_one_secret(self) -> Self:
        if (self.secret_env is None) == (self.sha256 is None):
            raise ValueError("give exactly one of secret_env and sha256")
        return self


class Server(Table):
    """`token` is the secret of a token named admin, for STEPWELL_SERVER__TOKEN to set."""

    token: SecretStr | None = None
    tokens: dict[Annotated[str, Field(min_length=1, max_length=128)], Token] = {}
    max_body_bytes: Count = 2 * 1024 * 1024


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
    model_config = SettingsConfigDict(
        env_prefix="STEPWELL_",
        env_nested_delimiter="__",
        env_ignore_empty=True,
        extra="forbid",
        frozen=True,
    )

    redis_url: SecretStr | None = None
    namespace: str = Field("stepwell", pattern=_NAMESPACE)
    retention: Seconds = 7 * 86_400
    max_queued_runs: Count = 1_000_000
    task_events: bool = True
    one_core: bool = True
    permissions: tuple[str, ...] | None = None
    limits: Annotated[Limits, BeforeValidator(limits_from)] = Limits()
    providers: dict[str, Provider] = Field(default_factory=dict)
    agent_sessions: AgentSessions = AgentSessions()
    server: Server = Server()
    timing: Timing = Timing()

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


def check_redis_url(url: str) -> None:
    try:
        parts = urlsplit(url)
        fits = parts.scheme in ("redis", "rediss", "unix") and parts.port != 0
    except ValueError:
        fits = False
    if not fits:
        raise ValueError("give a redis://, rediss:// or unix:// URL: redis://localhost:6379/0")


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
