"""Runs as people read them: in a list, or one in full with its tree."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from typing import Any

from msgspec import Struct, field
from msgspec.structs import asdict

from stepwell_broker.history.moved import read_moved
from stepwell_broker.redis.formats import check_format
from stepwell_broker.redis.slices import ENTRIES_AT_ONCE, read_list, read_stream
from stepwell_broker.redis.store import Store
from stepwell_broker.runs import events
from stepwell_broker.runs.branches import open_branches
from stepwell_broker.runs.records import (
    decode_decision,
    decode_entry,
    decode_message,
    decode_run,
    no_such_run,
    read_fields,
)
from stepwell_broker.runs.reports.awaited import awaited_by, is_asleep
from stepwell_broker.runs.reports.steps import StepReport, in_their_branches, kept_in, steps_in
from stepwell_shared import ids
from stepwell_shared.errors import StepwellError
from stepwell_shared.machine.state import FOLLOW_UPS, Phase, Run
from stepwell_shared.records.approvals import PENDING_KINDS, Decision
from stepwell_shared.records.labels import Priority
from stepwell_shared.records.messages import Message, in_call_order
from stepwell_shared.records.outcomes import Outcome, Status, moment
from stepwell_shared.records.usage import Usage
from stepwell_shared.records.waits import Awaited

_HEAD = ("v", "state", "created", "cost", "resumed_as", "input:")
# Of a workflow's open calls, a list looks at so many.
_BRANCHES_LISTED = 20
_SHOWN = (b"decision:", b"trace:", b"late:")
_FIELDS_AT_ONCE = 8
_RUNS_AT_ONCE = 1000
# What is left of an entry of a workflow's history that only marks a time.
_NO_MESSAGE = Message("assistant")

_Whole = tuple[dict[str, bytes], list[bytes], list[Any]]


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
    current_agent: str = ""
    """The agent that has it now, which is `agent` until a handoff."""
    unread_steering: int = 0
    """How many messages from `steer` no model has been sent. A resume takes them on."""
    is_workflow: bool = False
    """Whether code drives it, and not a model. False until it has started."""
    resumed_from: str | None = None
    """The run that it goes on from. None if it is no resume."""
    resumed_as: str | None = None
    """The run that goes on from it. None if it has not been resumed, or is not a root."""
    forked_from: str | None = None
    """The run whose history it began with. None if it is no fork."""
    batch: str | None = None
    """The batch that it, or its root, was submitted in. None if there is none."""
    tenant: str | None = None
    """The tenant that it, or its root, was submitted for. None if none was given."""
    tags: dict[str, str] = {}
    """The tags that it, or its root, was submitted with."""
    priority: Priority = "normal"
    """The priority that it, or its root, was submitted with."""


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
    traceback: str | None = None
    """Of the exception that ended a workflow. None for any other run."""


def summarize(store: Store, run_ids: Sequence[str]) -> list[RunSummary]:
    """Return those of the runs that exist. A state counts only ended children, so add the live."""
    runs: list[tuple[Run, dict[str, bytes]]] = []
    for start in range(0, len(run_ids), _RUNS_AT_ONCE):
        asked = [(one, _HEAD[1:-1]) for one in run_ids[start : start + _RUNS_AT_ONCE]]
        for row in read_fields(store, asked):
            if (fields := dict(zip(_HEAD, row, strict=False)))["state"] is not None:
                check_format(fields["v"], "a run in this list")
                runs.append((decode_run(fields["state"]), fields))
    awaited = [
        ids.child_id(run.spec.id, name)
        for run, _ in runs
        for name, call in run.calls.items()
        if call.phase == Phase.DELEGATED
    ]
    children = defaultdict(list)
    for child in summarize(store, awaited) if awaited else ():
        children[child.parent_run_id].append(child)
    return [
        _summary(run, fields, children[run.spec.id], _branches(store, run, _BRANCHES_LISTED))
        for run, fields in runs
    ]


def inspect(store: Store, run_id: str, with_children: bool = True) -> RunReport:
    fields, transcript, entries = _read_whole(store, run_id)
    run = decode_run(fields["state"])
    happened, outcome = events.parse(entries)
    steps, branches = steps_in(happened, fields), _branches(store, run, None)
    if (run.spec.resumes or run.spec.forks) and not run.has_input:
        # It may be half way through copying its history.
        messages = []
    elif run.workflow:
        steps = in_their_branches(steps, map(decode_entry, transcript))
        messages = [one for one in map(decode_message, transcript) if one != _NO_MESSAGE]
    else:
        messages = in_call_order(map(decode_message, transcript))
    child_ids = [step.child_run_id for step in steps if step.child_run_id]
    try:
        children = [inspect(store, child_id) for child_id in child_ids if with_children]
    except StepwellError as error:
        # A child is deleted after its parent, so this run went while it was being read.
        raise no_such_run(run_id) if error.code == "NOT_FOUND" else error from None
    awaited = {step.child_run_id for step in steps if step.status == "running"}
    uncounted: Sequence[RunSummary] = [child for child in children if child.id in awaited]
    if not (with_children or run.workflow):
        uncounted = summarize(store, [one for one in child_ids if one in awaited])
    summary = _summary(run, fields, uncounted, branches)
    decisions = [
        decode_decision(value)[0] for name, value in fields.items() if name.startswith("decision:")
    ]
    return RunReport(
        **asdict(summary),
        input=kept_in(fields, "input:"),
        outcome=outcome,
        messages=messages,
        steps=steps,
        pending_approvals=[
            call.wait.id
            for part in (run, *branches)
            for call in part.calls.values()
            if call.wait and call.wait.kind in PENDING_KINDS
        ],
        held_up_by=sorted(
            {step.waits_for for part in (run, *branches) for step in part.steps.values()} - {""}
        ),
        traceback=kept_in(fields, "trace:"),
        decisions=sorted(decisions, key=lambda decision: (decision.at, decision.approval_id)),
        children=children,
    )


def read_waits(store: Store, run_id: str) -> list[StepReport]:
    fields, _, entries = _read_whole(store, run_id)
    return [step for step in steps_in(events.parse(entries)[0], fields) if step.kind == "wait"]


def _read_whole(store: Store, run_id: str) -> _Whole:
    if whole := _read_from_redis(store, run_id):
        return whole
    record = read_moved(store, run_id)
    return record.fields, record.messages, record.entries()


def _read_from_redis(store: Store, run_id: str) -> _Whole | None:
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
            ("XRANGE", stream, "-", "+", "COUNT", ENTRIES_AT_ONCE),
        ]
    )
    if not names:
        return None
    check_format(head[0], f"run {run_id}")
    found = dict(zip(_HEAD, head, strict=True))
    wanted = [name.decode() for name in names if name.startswith(_SHOWN)]
    for start in range(0, len(wanted), _FIELDS_AT_ONCE):
        some = wanted[start : start + _FIELDS_AT_ONCE]
        found.update(zip(some, store.call("HMGET", key, *some), strict=True))
    messages = read_list(store, transcript, 0, message_count)
    if entries:
        entries += read_stream(store, stream, entries[-1][0], entry_count - len(entries))
    if len(messages) < message_count or len(entries) < entry_count:
        return None
    if any(found[name] is None for name in wanted) and not store.call("EXISTS", key):
        return None
    return {name: value for name, value in found.items() if value is not None}, messages, entries


def _branches(store: Store, run: Run, most: int | None) -> list[Run]:
    has_some = run.workflow and run.workflow.open_branches
    return open_branches(store, run.spec.id, most) if has_some else []


def _summary(
    run: Run, fields: dict[str, bytes], uncounted: Sequence[RunSummary], branches: Sequence[Run]
) -> RunSummary:
    spec, parts = run.spec, (run, *branches)
    cost = run.cost + sum(child.cost_micros for child in uncounted)
    if run.workflow and not run.ended:
        inherited = spec.resumes.spent.cost if spec.resumes else 0
        cost = inherited + int(fields.get("cost") or 0)
    steps = [step for part in parts for step in part.steps.values() if not is_asleep(step)]
    return RunSummary(
        id=spec.id,
        agent=spec.agent,
        version=run.rules.version if run.rules else None,
        status=run.status,
        created_at=moment(int(fields["created"])),
        root_run_id=spec.root_id,
        parent_run_id=spec.parent_id,
        session_id=spec.session.id if spec.session else None,
        user_id=spec.user_id,
        budgets=spec.budgets,
        cost_micros=cost,
        usage=sum((child.usage for child in uncounted), run.usage),
        queues=tuple(sorted({one.queue for one in steps if one.kind not in FOLLOW_UPS})),
        is_ending=run.ending is not None and not run.ended,
        waiting_for=tuple(awaited for part in parts for awaited in awaited_by(part)),
        schedule=spec.schedule,
        batch=spec.batch,
        tenant=spec.tenant,
        tags=spec.tags,
        priority=spec.priority,
        current_agent=run.current_agent,
        unread_steering=len(run.steering),
        is_workflow=bool(run.rules and run.rules.is_workflow),
        resumed_from=spec.resumes.run_id if spec.resumes else None,
        resumed_as=(fields.get("resumed_as") or b"").decode() or None,
        forked_from=spec.forks.run_id if spec.forks else None,
    )
