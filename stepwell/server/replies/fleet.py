"""Agents, workers and queues, and the server itself."""

from typing import Any, Literal

from pydantic import BaseModel, Field

from stepwell.server.replies.common import Page
from stepwell_shared.definitions.tools import Effects
from stepwell_shared.records.outcomes import Status
from stepwell_shared.settings import Role


class Tool(BaseModel):
    name: str
    description: str
    version: str
    effects: Effects | None
    queue: str
    input_schema: dict[str, Any]
    is_conditional: bool = Field(description="Whether only some runs may use it.")
    max_concurrency: int | None
    calls_per_minute: int | None


class Agent(BaseModel):
    """An agent as the last worker to start saw it. `grants` are the permissions that it needs."""

    name: str
    description: str
    version: str
    models: list[str]
    tools: list[Tool]
    delegates: list[str]
    grants: list[str]
    input_schema: dict[str, Any]
    output_schema: dict[str, Any]
    limits: dict[str, Any]
    session_scope: Literal["project", "user"]
    session_ttl: float | None
    is_workflow: bool
    handoffs: list[str]


class Queue(BaseModel):
    """`depth` counts the steps that are ready and unclaimed. A tied token gets only `workers`."""

    name: str
    depth: int | None
    oldest_seconds: float | None
    workers: int


class Worker(BaseModel):
    id: str
    queues: list[str]
    concurrency: int


class HistoryBacklog(BaseModel):
    """The finished trees that are not in the history database yet."""

    trees: int
    oldest_seconds: float
    error: str | None = Field(description="Why the last try at copying failed, if it did.")


class Fleet(BaseModel):
    """A token that is tied to a tenant gets its own counts, and no workers, steps or Flower."""

    queues: list[Queue]
    workers: list[Worker]
    runs: dict[Status, int]
    running_steps: int | None
    pending_approvals: int
    served_agents: list[str] = Field(description="The agents that a live worker has.")
    flower_url: str | None
    runs_have_moved: bool = Field(description="If so, `runs` lacks some that have ended.")
    history: HistoryBacklog | None = Field(description="Null if it is off, or for a tied token.")


class Caller(BaseModel):
    name: str
    roles: list[Role]
    groups: list[str]
    tenant: str | None = Field(description="The tenant that it is tied to.")


class Health(BaseModel):
    status: Literal["ok"]


class AgentPage(Page):
    items: list[Agent]
