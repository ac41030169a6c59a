"""What workers publish of their agents, so that producers need no agent code."""

from typing import Any, Literal

from msgspec import Struct

from stepwell_shared.definitions.tools import Effects

CHOSEN_BY_RUN = "(chosen by run)"


class ToolInfo(Struct, frozen=True):
    """One of an agent's tools, as the catalogue lists it."""

    name: str
    """What the model, permissions and approvals call it."""
    description: str
    """What the model is told that it does."""
    version: str
    """An approval holds for one version."""
    effects: Effects | None
    """What its author promises that a call touches. None if undeclared."""
    queue: str
    """The queue that its calls go to."""
    input_schema: dict[str, Any]
    """The JSON schema of a call's arguments."""
    is_conditional: bool = False
    """Whether an `available` predicate says which runs may use it."""
    max_concurrency: int | None = None
    """The most calls at once, over all workers. None is no limit."""
    calls_per_minute: int | None = None
    """The most calls in a sliding minute, over all workers. None is no limit."""


class AgentInfo(Struct, frozen=True):
    """An agent as the last worker to start saw it."""

    name: str
    """What a submit or a delegate calls it."""
    description: str
    """What it does. A model that may delegate to it is told this."""
    version: str
    """The version that its definition gives."""
    models: tuple[str, ...]
    """The ids of its model and then its fallbacks. A function is "(chosen by run)"."""
    tools: tuple[ToolInfo, ...]
    """Its tools, those of MCP servers included."""
    delegates: tuple[str, ...]
    """The names of the agents that it may delegate to."""
    grants: tuple[str, ...]
    """The permissions that its models, tools and delegating need, as far as they are known."""
    input_schema: dict[str, Any]
    """The JSON schema of its input."""
    output_schema: dict[str, Any]
    """The JSON schema of its answer."""
    limits: dict[str, Any]
    """The limits that it or its project sets, by name. Defaults are left out."""
    session_scope: Literal["project", "user"]
    """Whose a session is: anyone's who has its id ("project"), or one `user_id`'s ("user")."""
    session_ttl: float | None
    """Seconds without a turn, after which a session is gone. None keeps it for ever."""
    session_store: dict[str, str]
    """Where its sessions are: the workers' `[agent_sessions]` settings."""
    is_workflow: bool = False
    """Whether code drives it, and not a model."""
    handoffs: tuple[str, ...] = ()
    """The names of the agents that it may hand a run over to."""
    streams_unguarded: bool = False
    """Whether it streams all that its model writes, with no output guard and no stream guard."""
