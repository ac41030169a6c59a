"""A run's steps as people read them, put together from its events."""

from collections.abc import Iterable
from datetime import datetime
from typing import Any, Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from stepwell_shared.machine.history import Entry
from stepwell_shared.records.outcomes import Event
from stepwell_shared.records.usage import Usage
from stepwell_shared.records.waits import Awaited


class StepReport(Struct, frozen=True):
    """One try at a model call, a tool call or a delegate, or a wait that a tool returned."""

    id: str
    """The `step` of the run's events. Tries of one step may share it."""
    kind: Literal["model", "tool", "delegate", "wait"]
    """What was called."""
    name: str
    """The model's id, the name of the tool that was called or waits, or the delegate's agent."""
    status: str
    """How the try ended, such as "ok", "error" or a child's final status. Until then, "running"."""
    started_at: datetime
    """When it began, in UTC. For a call that never started, when it was refused."""
    ended_at: datetime | None = None
    """When it ended, in UTC. None while it runs."""
    call_id: str | None = None
    """The id of the model's `ToolCall`, for a tool call. None for a model call."""
    child_run_id: str | None = None
    """The run that a delegate started. None for other steps."""
    cost_micros: int = 0
    """What it was charged, in millionths of a US dollar. 0 while it runs."""
    unconfirmed: bool = False
    """Whether it was charged its ceiling because the real cost is not known."""
    usage: Usage = Usage()
    """The tokens of a model call. All 0 for other steps."""
    error: str | None = None
    """Why a model call failed, or why a wait refused its latest notification or answer."""
    traceback: str | None = None
    """Of an exception that the step raised, kept on its last try. The model never sees it."""
    late_result: str | None = None
    """What a tool returned after it was given up, if it did. It changes no outcome."""
    awaited: Awaited | None = None
    """What a wait was for. None for other steps."""
    refusals: int = 0
    """How many notifications or answers a wait refused, because they didn't fit."""
    branch: str = ""
    """The task of a workflow that made the call: "2" is the second that the function itself began,
    and "2.1" the first that this one began. Empty for the function itself, and for an agent."""


def steps_in(happened: list[Event], fields: dict[str, bytes]) -> list[StepReport]:
    steps: list[StepReport] = []
    latest: dict[str, int] = {}
    for event in happened:
        kind: Any
        kind, _, verb = event.type.partition(".")
        data, name = event.data, event.data.get("step")
        if name is None:
            continue
        if verb == "refused":
            wait = steps[latest[name]]
            steps[latest[name]] = replace(wait, error=data["error"], refusals=wait.refusals + 1)
            continue
        # A call that was refused ends without having started.
        if name not in latest or steps[latest[name]].ended_at:
            subject = data[{"delegate": "agent", "wait": "tool"}.get(kind, kind)]
            links: dict[str, Any] = {
                "call_id": data.get("call_id"),
                "child_run_id": data.get("run_id"),
            }
            if kind == "wait":
                until = datetime.fromisoformat(data["until"])
                links["awaited"] = Awaited(data["kind"], data["subject"] or subject, until, name)
            latest[name] = len(steps)
            steps.append(StepReport(name, kind, subject, "running", event.at, **links))
        if verb != "started":
            steps[latest[name]] = replace(
                steps[latest[name]],
                status=data.get("status", "error" if verb == "failed" else "ok"),
                ended_at=event.at,
                cost_micros=data.get("cost_micros", 0),
                unconfirmed=data.get("unconfirmed", False),
                usage=Usage(**data.get("usage", {})),
                error=f"{data['reason']}: {data['message']}"
                if verb == "failed"
                else steps[latest[name]].error,
            )
    for name, index in latest.items():
        steps[index] = replace(
            steps[index],
            traceback=kept_in(fields, f"trace:{name}"),
            late_result=kept_in(fields, f"late:{name}"),
        )
    return steps


def kept_in(fields: dict[str, bytes], name: str) -> Any:
    return msgspec.json.decode(fields.get(name, b"null"))


def in_their_branches(steps: list[StepReport], history: Iterable[Entry]) -> list[StepReport]:
    tasks = {
        step: path.rpartition("#")[0]
        for entry in history
        if entry.issue
        for step, path in zip(entry.issue.steps, entry.issue.paths, strict=True)
    }
    return [replace(step, branch=tasks.get(step.id, "")) for step in steps]
