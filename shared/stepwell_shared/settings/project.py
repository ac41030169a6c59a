"""A project's settings, and the tables that the engine reads."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    PrivateAttr,
    SecretStr,
    field_validator,
    model_validator,
)
from pydantic_settings import BaseSettings, PydanticBaseSettingsSource, SettingsConfigDict

from stepwell_shared.checks import MAX_SECONDS
from stepwell_shared.definitions.limits import Limits
from stepwell_shared.redis_urls import check_redis_url
from stepwell_shared.settings.files import Files
from stepwell_shared.settings.project_file import AGENTS_FOLDER, PROJECT_FILE, PYPROJECT_FILE
from stepwell_shared.settings.providers import Provider, with_built_in_aliases
from stepwell_shared.settings.server import Server
from stepwell_shared.settings.tables import Count, Seconds, Table, limits_from

DEFAULT_QUEUE = "stepwell"
_NAMESPACE = r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}"
_DATABASE_URL = (
    r"postgres(ql)?(\+psycopg)?://([^@/?#\s]*@)?[^@/?#\s]*(/[^@?#\s]*)?(\?[^@\s]*)?"
    r"|sqlite:///(?!:memory:)[^?\0]+"
)


def check_namespace(namespace: object) -> None:
    if not isinstance(namespace, str) or not re.fullmatch(_NAMESPACE, namespace):
        raise ValueError("use up to 64 of A-Z a-z 0-9 ._- and begin with a letter or a digit")


def check_history_url(url: object) -> None:
    """The message doesn't quote it, since it may hold a password."""
    if not isinstance(url, str) or not re.fullmatch(_DATABASE_URL, url):
        raise ValueError(
            "write it as sqlite:///path/to/file.db, or as postgresql://user:password@host/database "
            "with any of @/?# in the password percent-encoded"
        )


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


class Settings(BaseSettings):
    """A project's settings. Give all of a fleet's workers the same."""

    model_config = SettingsConfigDict(
        env_prefix="STEPWELL_",
        env_nested_delimiter="__",
        env_ignore_empty=True,
        extra="forbid",
        frozen=True,
    )

    agents: tuple[str, ...] | None = None
    """The modules and packages that have the agents. None is the folder `agents/`."""
    redis_url: SecretStr | None = None
    """A URL that redis-py takes, or redis+sentinel://. None is a private Redis in `.stepwell/`."""
    replicas: Annotated[int, Field(ge=0, le=100)] | None = None
    """How many replicas to wait for, behind one address. 0 waits for none, even with Sentinels."""
    namespace: str = "stepwell"
    """Goes before every key, so that projects can share a Redis."""
    retention: Seconds = 7 * 86_400
    """Seconds that a run's tree, events and idempotency key are kept after the root run ends."""
    history_url: SecretStr | None = None
    """A postgresql:// or sqlite:/// address, to which finished runs are copied. None keeps none."""
    hot_retention: Annotated[float, Field(ge=0, le=MAX_SECONDS)] | None = None
    """Seconds that a copied tree stays in Redis too, from its end. None is `retention`."""
    history_retention: Seconds | None = None
    """Seconds that a tree stays in the history database, from its end. None is for ever."""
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
    files: Files = Files()
    """Where files are kept, and their limits. By default, in Redis."""
    server: Server = Server()
    """The HTTP API's tokens and body limit."""
    timing: Timing = Timing()
    """The engine's clocks, such as a step's lease."""

    _root: Path = PrivateAttr(default_factory=Path.cwd)
    _file_name: str | None = PrivateAttr(None)

    @property
    def root(self) -> Path:
        """The project's folder."""
        return self._root

    @property
    def file(self) -> Path | None:
        """The `stepwell.toml` or `pyproject.toml` that was read, if any."""
        return self._root / self._file_name if self._file_name else None

    @property
    def has_agents(self) -> bool:
        """Whether there is agents' code to import here."""
        return self.agents is not None or (self._root / AGENTS_FOLDER).is_dir()

    @property
    def is_project(self) -> bool:
        """Whether `root` is a project's folder, and not merely where the process started."""
        return self.file is not None or self.has_agents

    def reword(self, advice: str) -> str:
        """Make advice that is written for `stepwell.toml` true of the file in use."""
        if self._file_name != PYPROJECT_FILE:
            return advice
        tables = rf"(?<!\w)\[(?=({'|'.join(type(self).model_fields)})[].])"
        return re.sub(tables, "[tool.stepwell.", advice).replace(PROJECT_FILE, PYPROJECT_FILE)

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

    @field_validator("agents")
    @classmethod
    def _are_modules(cls, names: tuple[str, ...] | None) -> tuple[str, ...] | None:
        if names == ():
            raise ValueError(f"name a module, or leave it out to use {AGENTS_FOLDER}/")
        for name in names or ():
            if name.endswith(".py") or not all(map(str.isidentifier, name.split("."))):
                raise ValueError(f'write {name!r} as it is imported, such as "orders.agents"')
        return names

    @field_validator("namespace")
    @classmethod
    def _fits_in_a_key(cls, namespace: str) -> str:
        check_namespace(namespace)
        return namespace

    @field_validator("redis_url")
    @classmethod
    def _is_a_redis_url(cls, url: SecretStr | None) -> SecretStr | None:
        if url is not None:
            check_redis_url(url.get_secret_value())
        return url

    @field_validator("history_url")
    @classmethod
    def _is_a_database_url(cls, url: SecretStr | None) -> SecretStr | None:
        if url is not None:
            check_history_url(url.get_secret_value())
        return url

    @field_validator("providers", mode="before")
    @classmethod
    def _with_built_in_aliases(cls, given: Any) -> Any:
        return with_built_in_aliases(given)
