"""Run LLM agents as durable steps on Celery and Redis."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from stepwell.client.awaiting.client import AsyncClient
    from stepwell.client.awaiting.run import AsyncRun
    from stepwell.client.blocking import Client
    from stepwell.client.run import Run
    from stepwell.local import local_client
    from stepwell_broker.admission.money.budgets import Budget
    from stepwell_broker.audit.entries import AuditEntry
    from stepwell_broker.batches.changes import BatchChange
    from stepwell_broker.batches.totals import Batch
    from stepwell_broker.erasure.reports import CallInDoubt, Erasure
    from stepwell_broker.redis.indexes.pages import Page
    from stepwell_broker.runs.reports.runs import RunReport, RunSummary
    from stepwell_broker.runs.reports.steps import StepReport
    from stepwell_broker.schedules.records import Schedule, ScheduledRun
    from stepwell_broker.sessions.stores import SessionInfo
    from stepwell_broker.tenants.totals import Tenant
    from stepwell_shared.definitions.agent_options import Compact, Delegate, Memory, Stream
    from stepwell_shared.definitions.agents import Agent, define_agent, is_agent_definition
    from stepwell_shared.definitions.ask_user import ask_user
    from stepwell_shared.definitions.catalogue import AgentInfo, ToolInfo
    from stepwell_shared.definitions.context import Context
    from stepwell_shared.definitions.guards import (
        Allow,
        Block,
        Rewrite,
        blocklist,
        redact_personal_data,
    )
    from stepwell_shared.definitions.hooks import HookEvent, Hooks
    from stepwell_shared.definitions.limits import (
        Limits,
        has_tool_call,
        step_count_is,
        total_tool_calls_is,
    )
    from stepwell_shared.definitions.models import (
        Model,
        ModelAdapter,
        ModelError,
        ModelReply,
        ModelRequest,
        ToolSpec,
    )
    from stepwell_shared.definitions.tools import Tool, define_tool, is_tool_definition
    from stepwell_shared.definitions.waits import Approvers, Wait
    from stepwell_shared.definitions.workflows.definition import define_workflow
    from stepwell_shared.definitions.workflows.flow import CallFailed, Flow
    from stepwell_shared.errors import StepwellError, ToolError
    from stepwell_shared.files.file import File
    from stepwell_shared.money import usd
    from stepwell_shared.records.approvals import Approval, ApprovalRule, Decision, Vote
    from stepwell_shared.records.costs import CostRow
    from stepwell_shared.records.files import FileInfo
    from stepwell_shared.records.messages import Message, Summary, ToolCall
    from stepwell_shared.records.outcomes import Event, Outcome, RunError, Status
    from stepwell_shared.records.usage import Usage
    from stepwell_shared.records.waits import Awaited, Receipt

__all__ = [
    "Agent",
    "AgentInfo",
    "Allow",
    "Approval",
    "ApprovalRule",
    "Approvers",
    "AsyncClient",
    "AsyncRun",
    "AuditEntry",
    "Awaited",
    "Batch",
    "BatchChange",
    "Block",
    "Budget",
    "CallFailed",
    "CallInDoubt",
    "Client",
    "Compact",
    "Context",
    "CostRow",
    "Decision",
    "Delegate",
    "Erasure",
    "Event",
    "File",
    "FileInfo",
    "Flow",
    "HookEvent",
    "Hooks",
    "Limits",
    "Memory",
    "Message",
    "Model",
    "ModelAdapter",
    "ModelError",
    "ModelReply",
    "ModelRequest",
    "Outcome",
    "Page",
    "Receipt",
    "Rewrite",
    "Run",
    "RunError",
    "RunReport",
    "RunSummary",
    "Schedule",
    "ScheduledRun",
    "SessionInfo",
    "Status",
    "StepReport",
    "StepwellError",
    "Stream",
    "Summary",
    "Tenant",
    "Tool",
    "ToolCall",
    "ToolError",
    "ToolInfo",
    "ToolSpec",
    "Usage",
    "Vote",
    "Wait",
    "ask_user",
    "blocklist",
    "define_agent",
    "define_tool",
    "define_workflow",
    "has_tool_call",
    "is_agent_definition",
    "is_tool_definition",
    "local_client",
    "redact_personal_data",
    "step_count_is",
    "total_tool_calls_is",
    "usd",
]

# A name is imported at its first use, so that `import stepwell` and the command start quickly.
_HOMES = {
    "stepwell.client.awaiting.client": "AsyncClient",
    "stepwell.client.awaiting.run": "AsyncRun",
    "stepwell.client.blocking": "Client",
    "stepwell.client.run": "Run",
    "stepwell.local": "local_client",
    "stepwell_broker.admission.money.budgets": "Budget",
    "stepwell_broker.audit.entries": "AuditEntry",
    "stepwell_broker.batches.changes": "BatchChange",
    "stepwell_broker.batches.totals": "Batch",
    "stepwell_broker.erasure.reports": "CallInDoubt Erasure",
    "stepwell_broker.redis.indexes.pages": "Page",
    "stepwell_broker.runs.reports.runs": "RunReport RunSummary",
    "stepwell_broker.runs.reports.steps": "StepReport",
    "stepwell_shared.definitions.workflows.definition": "define_workflow",
    "stepwell_shared.definitions.workflows.flow": "CallFailed Flow",
    "stepwell_broker.sessions.stores": "SessionInfo",
    "stepwell_broker.tenants.totals": "Tenant",
    "stepwell_shared.records.costs": "CostRow",
    "stepwell_shared.definitions.agent_options": "Compact Delegate Memory Stream",
    "stepwell_shared.definitions.agents": "Agent define_agent is_agent_definition",
    "stepwell_shared.records.approvals": "Approval ApprovalRule Decision Vote",
    "stepwell_shared.definitions.catalogue": "AgentInfo ToolInfo",
    "stepwell_shared.definitions.context": "Context",
    "stepwell_shared.errors": "StepwellError ToolError",
    "stepwell_shared.definitions.guards": "Allow Block Rewrite blocklist redact_personal_data",
    "stepwell_shared.definitions.hooks": "HookEvent Hooks",
    "stepwell_shared.definitions.limits": "Limits has_tool_call step_count_is total_tool_calls_is",
    "stepwell_shared.records.messages": "Message Summary ToolCall",
    "stepwell_shared.definitions.models": (
        "Model ModelAdapter ModelError ModelReply ModelRequest ToolSpec"
    ),
    "stepwell_shared.records.usage": "Usage",
    "stepwell_shared.money": "usd",
    "stepwell_shared.files.file": "File",
    "stepwell_shared.records.files": "FileInfo",
    "stepwell_broker.schedules.records": "Schedule ScheduledRun",
    "stepwell_shared.definitions.ask_user": "ask_user",
    "stepwell_shared.definitions.waits": "Approvers Wait",
    "stepwell_shared.records.waits": "Awaited Receipt",
    "stepwell_shared.records.outcomes": "Event Outcome RunError Status",
    "stepwell_shared.definitions.tools": "Tool define_tool is_tool_definition",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        for home, names in _HOMES.items():
            if name in names.split():
                return globals().setdefault(name, getattr(import_module(home), name))
        raise AttributeError(f"module 'stepwell' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
