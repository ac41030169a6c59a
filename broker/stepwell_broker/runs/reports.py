"""Runs as people read them: in a list, or one in full with its tree."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from typing import Any, Literal

import msgspec
from msgspec import Struct, field
from msgspec.structs import asdict, replace

from stepwell_broker.redis.formats import check_format
from stepwell_broker.redis.pages import Page, read_index
from stepwell_broker.redis.store import Store
from stepwell_broker.runs import events
from stepwell_broker.runs.awaited import awaited_by
from stepwell_broker.runs.labels import Labels, read_labelled
from stepwell_broker.runs.records import decode_decision, decode_message, decode_run, no_such_run
from stepwell_broker.runs.slices import read_list
from stepwell_shared import ids
from stepwell_shared.errors import StepwellError
from stepwell_shared.machine.state import FOLLOW_UPS, Phase, Run
from stepwell_shared.records.approvals import PENDING_KINDS, Decision
from stepwell_shared.records.messages import Message, in_call_order
from stepwell_shared.records.outcomes import STATUSES, Event, Outcome, Status, moment
from stepwell_shared.records.usage import Usage
from stepwell_shared.records.waits import Awaited

_HEAD = ("v", "state", "created", "input:")
_SHOWN = (b"decision:", b"trace:", b"late:")
_FIELDS_AT_ONCE = 8
_ENTRIES_AT_ONCE = 1000
_RUNS_AT_ONCE = 1000


class _LaterFields(Struct, frozen=True, kw_only=True):
    """Given by name and optional, so that code which builds a summary or a report keeps working."""

    queues: tuple[str, ...] = ()
    """The queues whose workers it needs now. A run that waits for a person or a child has none."""
    is_ending: bool = False
    """Whether it must end, as after a cancel, and waits only for a started write or a child."""
    waiting_for: tuple[Awaited, ...] = ()
    """What it waits for now, and until when. Its other calls may be running meanwhile."""
    schedule: str | None = None
    """The name of the schedule that submitted it. None if none did."""


class RunSummary(_LaterFields, frozen=True):
    """A run as a list shows it."""

    id: str
    """What `client.run` takes."""
    agent: str
    """The name of the run's agent."""
    version: str | None
    """The agent's version when the run started. None until it has."""
    status: Status
    """Where the run stood when it was read."""
    created_at: datetime
    """When it was submitted or delegated, in UTC."""
    root_run_id: str
    """The submitted run at the top of its tree. For that run, its own id."""
    parent_run_id: str | None
    """The run that delegated to it. None for a submitted run."""
    session_id: str | None
    """The session that it is a turn of. None without one, as for a delegate's run."""
    user_id: str | None
    """As submitted, also for a delegate's run. None if none was given."""
    budgets: tuple[str, ...]
    """The names of the budgets that it spends from."""
    cost_micros: int
    """Millionths of a US dollar so far, its descendants' included."""
    usage: Usage
    """Tokens so far, its descendants' included."""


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


class RunReport(RunSummary, frozen=True):
    """A run in full."""

    input: Any
    """As plain JSON, after any rewrite by a guard. None if the run ended before accepting it."""
    outcome: Outcome[Any] | None
    """How the run ended, with its output as plain JSON. None until it has."""
    messages: list[Message]
    """The run's own messages, oldest first, without its session's earlier turns."""
    steps: list[StepReport]
    """Every try at every step, in the order in which they began."""
    pending_approvals: list[str]
    """The ids of its own approvals that wait for a person. A child's are in `children`."""
    decisions: list[Decision]
    """The decisions on its own approvals, oldest first."""
    children: list["RunReport"]
    """The runs that it delegated to, each in full."""
    held_up_by: list[str] = field(default_factory=list)
    """In words, what its steps that were put off wait for, such as money or a provider's limit."""


def list_runs(
    store: Store,
    agent: str | None,
    status: Status | None,
    labels: Labels,
    cursor: str | None,
    limit: int,
) -> Page[RunSummary]:
    indexes = [store.keys.runs(one, agent) for one in ([status] if status else STATUSES)]
    if any(labels.values()):
        page = read_labelled(store, labels, indexes if agent or status else [], cursor, limit)
    else:
        page = read_index(store, indexes, "newest", cursor, limit)
    found = summarize(store, page.items)
    return Page([run for run in found if status in (None, run.status)], page.next)


def summarize(store: Store, run_ids: Sequence[str]) -> list[RunSummary]:
    """Return those of the runs that exist. A state counts only ended children, so add the live."""
    runs: list[tuple[Run, bytes]] = []
    for start in range(0, len(run_ids), _RUNS_AT_ONCE):
        keys = map(store.keys.run, run_ids[start : start + _RUNS_AT_ONCE])
        rows = store.pipeline([("HMGET", key, "v", "state", "created") for key in keys])
        for format, state, created in rows:
            if state is not None:
                check_format(format, "a run in this list")
                runs.append((decode_run(state), created))
    awaited = [
        ids.child_id(run.spec.id, name)
        for run, _ in runs
        for name, call in run.calls.items()
        if call.phase == Phase.DELEGATED
    ]
    children = defaultdict(list)
    for child in summarize(store, awaited) if awaited else ():
        children[child.parent_run_id].append(child)
    return [_summary(run, created, children[run.spec.id]) for run, created in runs]


def inspect(store: Store, run_id: str) -> RunReport:
    fields, transcript, entries = _read_whole(store, run_id)
    run = decode_run(fields["state"])
    happened, outcome = events.parse(entries)
    steps = _steps(happened, fields)
    try:
        children = [inspect(store, step.child_run_id) for step in steps if step.child_run_id]
    except StepwellError as error:
        # A child is deleted after its parent, so this run went while it was being read.
        raise no_such_run(run_id) if error.code == "NOT_FOUND" else error from None
    awaited = {step.child_run_id for step in steps if step.status == "running"}
    uncounted = [child for child in children if child.id in awaited]
    summary = _summary(run, fields["created"], uncounted)
    decisions = [
        decode_decision(value)[0] for name, value in fields.items() if name.startswith("decision:")
    ]
    return RunReport(
        **asdict(summary),
        input=_kept(fields, "input:"),
        outcome=outcome,
        messages=in_call_order(map(decode_message, transcript)),
        steps=steps,
        pending_approvals=[
            call.wait.id
            for call in run.calls.values()
            if call.wait and call.wait.kind in PENDING_KINDS
        ],
        held_up_by=sorted({step.waits_for for step in run.steps.values() if step.waits_for}),
        decisions=sorted(decisions, key=lambda decision: (decision.at, decision.approval_id)),
        children=children,
    )


def read_waits(store: Store, run_id: str) -> list[StepReport]:
    fields, _, entries = _read_whole(store, run_id)
    return [step for step in _steps(events.parse(entries)[0], fields) if step.kind == "wait"]


def _read_whole(store: Store, run_id: str) -> tuple[dict[str, bytes], list[bytes], list[Any]]:
    """Return a run's fields, messages and entries as they stood at one instant.

    That instant gives how many there are. They are only added to, so they can be read in parts.
    """
    key, transcript = store.keys.run(run_id), store.keys.transcript(run_id)
    stream = store.keys.events(run_id)
    head, names, message_count, entry_count, entries = store.transaction(
        [
            ("HMGET", key, *_HEAD),
            ("HKEYS", key),
            ("LLEN", transcript),
            ("XLEN", stream),
            ("XRANGE", stream, "-", "+", "COUNT", _ENTRIES_AT_ONCE),
        ]
    )
    if not names:
        raise no_such_run(run_id)
    check_format(head[0], f"run {run_id}")
    found = dict(zip(_HEAD, head, strict=True))
    wanted = [name.decode() for name in names if name.startswith(_SHOWN)]
    for start in range(0, len(wanted), _FIELDS_AT_ONCE):
        some = wanted[start : start + _FIELDS_AT_ONCE]
        found.update(zip(some, store.call("HMGET", key, *some), strict=True))
    messages = read_list(store, transcript, 0, message_count)
    while count := min(entry_count - len(entries), _ENTRIES_AT_ONCE):
        if not (more := store.call("XRANGE", stream, b"(" + entries[-1][0], "+", "COUNT", count)):
            break
        entries += more
    if len(messages) < message_count or len(entries) < entry_count:
        raise no_such_run(run_id)
    return {name: value for name, value in found.items() if value is not None}, messages, entries


def _summary(run: Run, created: bytes, uncounted: Sequence[RunSummary]) -> RunSummary:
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
        cost_micros=run.cost + sum(child.cost_micros for child in uncounted),
        usage=sum((child.usage for child in uncounted), run.usage),
        queues=tuple(
            sorted({one.queue for one in run.steps.values() if one.kind not in FOLLOW_UPS})
        ),
        is_ending=run.ending is not None and not run.ended,
        waiting_for=tuple(awaited_by(run)),
        schedule=spec.schedule,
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
            traceback=_kept(fields, f"trace:{name}"),
            late_result=_kept(fields, f"late:{name}"),
        )
    return steps


def _kept(fields: dict[str, bytes], name: str) -> Any:
    return msgspec.json.decode(fields.get(name, b"null"))
