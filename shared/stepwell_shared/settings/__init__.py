"""A project's settings, and the `STEPWELL_*` variables that override them."""

from stepwell_shared.settings.env_file import ENV_FILE, EnvFile, read_env_file
from stepwell_shared.settings.jwt import Jwt
from stepwell_shared.settings.loading import load_settings
from stepwell_shared.settings.project import (
    DEFAULT_QUEUE,
    AgentSessions,
    Settings,
    Timing,
)
from stepwell_shared.settings.project_file import (
    AGENTS_FOLDER,
    PROJECT_FILE,
    PYPROJECT_FILE,
    find_project,
)
from stepwell_shared.settings.providers import (
    BUILT_IN_PROVIDERS,
    HeaderName,
    HeaderValue,
    Price,
    Provider,
    Rate,
)
from stepwell_shared.settings.server import Server, Token
from stepwell_shared.settings.tables import Count, Role, Seconds, Table, limits_from

__all__ = [
    "AGENTS_FOLDER",
    "BUILT_IN_PROVIDERS",
    "DEFAULT_QUEUE",
    "ENV_FILE",
    "PROJECT_FILE",
    "PYPROJECT_FILE",
    "AgentSessions",
    "Count",
    "EnvFile",
    "HeaderName",
    "HeaderValue",
    "Jwt",
    "Price",
    "Provider",
    "Rate",
    "Role",
    "Seconds",
    "Server",
    "Settings",
    "Table",
    "Timing",
    "Token",
    "find_project",
    "limits_from",
    "load_settings",
    "read_env_file",
]
