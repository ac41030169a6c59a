"""What workers publish of their agents, so that producers need no agent code."""

from typing import Any, Literal

from msgspec import Struct

from stepwell_shared.definitions.tools import Effects


class ToolInfo(Struct, frozen=True):
    name: str
    description: str
    version: str
    effects: Effects | None
    queue: str
    input_schema: dict[str, Any]


class AgentInfo(Struct, frozen=True):
    """An agent as the last worker to start saw it.

    `grants` are those that it needs, and `limits` those that it and its project set.
    """

    name: str
    description: str
    version: str
    models: tuple[str, ...]
    tools: tuple[ToolInfo, ...]
    delegates: tuple[str, ...]
    grants: tuple[str, ...]
    input_schema: dict[str, Any]
    output_schema: dict[str, Any]
    limits: dict[str, Any]
    session_scope: Literal["project", "user"]
    session_ttl: float | None
    session_store: dict[str, str]
