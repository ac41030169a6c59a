"""Runs as people read them: in a list, or one in full with its tree."""

from datetime import datetime
from typing import Any, Literal

import msgspec
from msgspec import Struct
from msgspec.structs import asdict, replace

from stepwell_broker.redis.formats import check_format
from stepwell_broker.redis.pages import Page, read_index
from stepwell_broker.redis.store import Store
from stepwell_broker.runs import events
from stepwell_broker.runs.records import decode_decision, decode_message, decode_run, no_such_run
from stepwell_shared.machine.state import Run
from stepwell_shared.records.approvals import Decision
from stepwell_shared.records.messages import Message, in_call_order
from stepwell_shared.records.outcomes import STATUSES, Event, Outcome, Status, moment
from stepwell_shared.records.usage import Usage


class RunSummary(Struct, frozen=True):
    """Cost and usage include those of the children that have ended."""

    id: str
    agent: str
    version: str | None
    status: Status
    created_at: datetime
    root_run_id: str
    parent_run_id: str | None
    session_id: str | None
    user_id: str | None
    budgets: tuple[str, ...]
    cost_micros: int
    usage: Usage


class StepReport(Struct, frozen=True):
    """One try at a model call, a tool call or a delegate. `name` says which."""

    id: str
    kind: Literal["model", "tool", "delegate"]
    name: str
    status: str
    started_at: datetime
    ended_at: datetime | None = None
    call_id: str | None = None
    child_run_id: str | None = None
    cost_micros: int = 0
    unconfirmed: bool = False
    usage: Usage = Usage()
    error: str | None = None
    traceback: str | None = None
    late_result: str | None = None


class RunReport(RunSummary, frozen=True):
    """A run in full. Here cost and usage include all descendants, ended or not."""

    input: Any
    outcome: Outcome[Any] | None
    messages: list[Message]
    steps: list[StepReport]
    pending_approvals: list[str]
    decisions: list[Decision]
    children: list["RunReport"]


def list_runs(
    store: Store, agent: str | None, status: Status | None, cursor: str | None, limit: int
) -> Page[RunSummary]:
    indexes = [store.keys.runs(one, agent) for one in ([status] if status else STATUSES)]
    page = read_index(store, indexes, "newest", cursor, limit)
    rows = store.pipeline(
        [("HMGET", store.keys.run(run_id), "v", "state", "created") for run_id in page.items]
    )
    found = []
    for format, state, created in rows:
        if state is not None:
            check_format(format, "a run in this list")
            found.append(_summary(decode_run(state), created))
    return Page([run for run in found if status in (None, run.status)], page.next)


def inspect(store: Store, run_id: str) -> RunReport:
    keys = store.keys
    flat, transcript, entries = store.transaction(
        [
            ("HGETALL", keys.run(run_id)),
            ("LRANGE", keys.transcript(run_id), 0, -1),
            ("XRANGE", keys.events(run_id), "-", "+"),
        ]
    )
    fields = {name.decode(): value for name, value in zip(flat[::2], flat[1::2], strict=True)}
    if not fields:
        raise no_such_run(run_id)
    check_format(fields["v"], f"run {run_id}")
    run = decode_run(fields["state"])
    happened, outcome = events.parse(entries)
    steps = _steps(happened, fields)
    children = [inspect(store, step.child_run_id) for step in steps if step.child_run_id]
    awaited = {step.child_run_id for step in steps if step.status == "running"}
    uncounted = [child for child in children if child.id in awaited]
    summary = replace(
        _summary(run, fields["created"]),
        cost_micros=run.cost + sum(child.cost_micros for child in uncounted),
        usage=sum((child.usage for child in uncounted), run.usage),
    )
    decisions = [
        decode_decision(value)[0] for name, value in fields.items() if name.startswith("decision:")
    ]
    return RunReport(
        **asdict(summary),
        input=_kept(fields, "input:"),
        outcome=outcome,
        messages=in_call_order(map(decode_message, transcript)),
        steps=steps,
        pending_approvals=[call.wait.id for call in run.calls.values() if call.wait],
        decisions=sorted(decisions, key=lambda decision: (decision.at, decision.approval_id)),
        children=children,
    )


def _summary(run: Run, created: bytes) -> RunSummary:
    spec = run.spec
    return RunSummary(
        id=spec.id,
        agent=spec.agent,
        version=run.rules.version if run.rules else None,
        status=run.status,
        created_at=moment(int(created)),
        root_run_id=spec.root_id,
        parent_run_id=spec.parent_id,
        session_id=spec.session.id if spec.session else None,
        user_id=spec.user_id,
        budgets=spec.budgets,
        cost_micros=run.cost,
        usage=run.usage,
    )


def _steps(happened: list[Event], fields: dict[str, bytes]) -> list[StepReport]:
    steps: list[StepReport] = []
    latest: dict[str, int] = {}
    for event in happened:
        kind: Any
        kind, _, verb = event.type.partition(".")
        data, name = event.data, event.data.get("step")
        if name is None:
            continue
        # A call that was refused ends without having started.
        if name not in latest or steps[latest[name]].ended_at:
            subject = data["agent" if kind == "delegate" else kind]
            links: dict[str, Any] = {
                "call_id": data.get("call_id"),
                "child_run_id": data.get("run_id"),
            }
            latest[name] = len(steps)
            steps.append(StepReport(name, kind, subject, "running", event.at, **links))
        if verb != "started":
            steps[latest[name]] = replace(
                steps[latest[name]],
                status=data.get("status", "error" if verb == "failed" else "ok"),
                ended_at=event.at,
                cost_micros=data["cost_micros"],
                unconfirmed=data.get("unconfirmed", False),
                usage=Usage(**data.get("usage", {})),
                error=f"{data['reason']}: {data['message']}" if verb == "failed" else None,
            )
    for name, index in latest.items():
        steps[index] = replace(
            steps[index],
            traceback=_kept(fields, f"trace:{name}"),
            late_result=_kept(fields, f"late:{name}"),
        )
    return steps


def _kept(fields: dict[str, bytes], name: str) -> Any:
    return msgspec.json.decode(fields.get(name, b"null"))
