"""Budgets, tenants, costs, the audit log and erasures."""

from datetime import date, datetime
from typing import Any, Literal

from pydantic import BaseModel, Field

from stepwell.server.replies.common import Page, Usage
from stepwell_broker.audit.acts import AuditAction


class Budget(BaseModel):
    """A budget in its current period."""

    name: str
    limit_micros: int
    spent_micros: int
    reserved_micros: int
    period: Literal["day", "month"] | None
    when_spent: Literal["block", "wait"]
    waiting: int = Field(description="How many calls are paused because it is spent.")


class Tenant(BaseModel):
    """Its entry, or the defaults if it has none, and how its runs stand. Children count as runs."""

    name: str
    weight: float
    max_running: int | None
    max_queued: int | None
    budgets: list[str]
    has_entry: bool
    queued: int
    running: int
    waiting: int
    oldest_wait: float = Field(description="Seconds for which its longest queued run has been so.")
    cost_micros: int = Field(description="Of its runs that are still kept.")


class Refusal(BaseModel):
    """A call that a budget refused, and would refuse again."""

    run_id: str
    ceiling_micros: int


class CostRow(BaseModel):
    """What one group of runs spent. A label is null if they lack it, or it is not in `by`."""

    tenant: str | None
    model: str | None
    day: date | None
    agent: str | None
    user: str | None
    tool: str | None
    batch: str | None
    tags: dict[str, str | None]
    cost_micros: int
    unconfirmed_micros: int
    usage: Usage
    runs: int = Field(description="Children included. One with two models counts under each.")


class CostReport(BaseModel):
    items: list[CostRow]


class BudgetPage(Page):
    items: list[Budget]
    refusals: dict[str, Refusal] = Field(description="By the name of a budget on this page.")


class TenantPage(Page):
    items: list[Tenant]


class AuditEntry(BaseModel):
    """One act. A field that doesn't apply, or was erased, is null."""

    id: str
    at: datetime
    action: AuditAction
    actor: str | None
    tenant: str | None
    user_id: str | None
    run_id: str | None
    root_run_id: str | None
    agent: str | None
    subject: str | None = Field(description="The approval, budget, schedule or tenant.")
    tool: str | None
    input: Any = Field(description="The call's arguments after any edit, or a schedule's input.")
    details: dict[str, Any]
    is_erased: bool = Field(description="Whether only the fact of it is left.")


class AuditPage(Page):
    items: list[AuditEntry]


class CallInDoubt(BaseModel):
    """It may or may not have taken effect. The tool was given `call_id` as its idempotency key."""

    call_id: str
    tool: str
    agent: str
    run_id: str


class Erasure(BaseModel):
    """How many of each were removed."""

    runs: int
    cancelled: int = Field(description="The submitted runs that had not ended.")
    sessions: int
    turns: int = Field(description="Those taken out of sessions that other users share.")
    files: int
    schedules: int
    notifications: int
    in_doubt: list[CallInDoubt]


class Erased(BaseModel):
    erasure: Erasure | None = Field(description="Null if it is not finished yet.")
    waits_for: str | None = Field(description="Then, what it waits for.")
