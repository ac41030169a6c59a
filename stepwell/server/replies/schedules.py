"""Schedules."""

from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel

from stepwell.server.replies.common import Page
from stepwell_shared.records.labels import Priority
from stepwell_shared.records.outcomes import Status


class ScheduledRun(BaseModel):
    id: str
    at: datetime
    status: Status | None


class Schedule(BaseModel):
    name: str
    agent: str
    input: Any
    cron: str | None
    every: float | None
    timezone: str
    overlap: Literal["skip", "queue", "allow"]
    paused: bool
    next_times: list[datetime]
    last_runs: list[ScheduledRun]
    skipped: int
    user_id: str | None
    session_id: str | None
    budgets: list[str]
    limits: dict[str, Any]
    permissions: list[str] | None
    tenant: str | None
    tags: dict[str, str]
    priority: Priority


class SchedulePage(Page):
    items: list[Schedule]
