"""A project's settings, and the `STEPWELL_*` variables that override them."""

from stepwell_shared.settings.loading import find_project, load_settings
from stepwell_shared.settings.project import (
    AGENTS_FOLDER,
    DEFAULT_QUEUE,
    PROJECT_FILE,
    AgentSessions,
    Settings,
    Timing,
    limits_from,
)
from stepwell_shared.settings.providers import (
    BUILT_IN_PROVIDERS,
    HeaderName,
    HeaderValue,
    Price,
    Provider,
    Rate,
)
from stepwell_shared.settings.server import Role, Server, Token
from stepwell_shared.settings.tables import Count, Seconds, Table

__all__ = [
    "AGENTS_FOLDER",
    "BUILT_IN_PROVIDERS",
    "DEFAULT_QUEUE",
    "PROJECT_FILE",
    "AgentSessions",
    "Count",
    "HeaderName",
    "HeaderValue",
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
]
