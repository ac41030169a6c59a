"""How each of a workflow's calls stands. Its steps tell only of those that this run has started."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, Literal

from msgspec import Struct

from stepwell_broker.redis.store import Store
from stepwell_broker.runs.records import decode_entry, read_transcript
from stepwell_broker.runs.reports.runs import RunReport, RunSummary
from stepwell_broker.runs.reports.steps import StepReport
from stepwell_shared import ids
from stepwell_shared.definitions.agent_options import Delegate
from stepwell_shared.machine.history import WAIT, Entry
from stepwell_shared.machine.waits.approvals import NOBODY_KNOWS
from stepwell_shared.records.outcomes import moment
from stepwell_shared.records.waits import Awaited

CallState = Literal[
    "running", "waiting", "queued", "failed", "in_doubt", "unfinished", "withdrawn", "done"
]

_ENDS: dict[str, CallState] = {"ok": "done", "withdrawn": "withdrawn", "unfinished": "unfinished"}
_WAITS: dict[str, CallState] = {"doubt": "in_doubt", "capacity": "queued"}


class CallReport(Struct):
    """One call, with all of its tries. It `is_inherited` if an earlier run made it."""

    step: str
    branch: str
    kind: Literal["tool", "delegate", "wait"]
    name: str
    arguments: Any
    state: CallState = "queued"
    result: str | None = None
    started_at: datetime | None = None
    ended_at: datetime | None = None
    cost_micros: int = 0
    child_run_id: str | None = None
    awaited: Awaited | None = None
    is_inherited: bool = False


def read_calls(
    store: Store, report: RunReport, live_children: Sequence[RunSummary], delegates: Sequence[str]
) -> list[CallReport]:
    """Return a workflow's calls, branch by branch. `delegates` are the names of its agents."""
    calls = _in_history([*map(decode_entry, read_transcript(store, report.id))])
    tries = defaultdict(list)
    for step in report.steps:
        tries[step.id].append(step)
    waits = {one.step: one for one in report.waiting_for if one.kind != "delegate"}
    children = {child.id: child for child in live_children}
    by_tool = {Delegate(name).tool_name: name for name in delegates}
    for call in calls:
        if call.name in by_tool:
            call.kind, call.name = "delegate", by_tool[call.name]
        _add_tries(call, tries[call.step])
        if call.result is None and report.outcome:
            call.state = "unfinished"
        elif call.result is None:
            _add_progress(call, tries[call.step], waits.get(call.step), children)
    return sorted(calls, key=_place)


def _in_history(history: Sequence[Entry]) -> list[CallReport]:
    calls: dict[str, CallReport] = {}
    void = {index for entry in history if entry.restart for index in entry.restart.void}
    for index, entry in enumerate(history):
        if entry.restart:
            for call in calls.values():
                call.is_inherited = call.result is not None
        if issue := entry.issue:
            # A resume asks again, under the same step, for what was left to do.
            for step, path, asked in zip(issue.steps, issue.paths, entry.calls, strict=True):
                kind: Any = "wait" if asked.name == WAIT else "tool"
                calls[step] = CallReport(
                    step, path.rpartition("#")[0], kind, asked.name, asked.arguments
                )
        elif entry.step in calls and index not in void:
            call = calls[entry.step]
            call.result, call.ended_at = entry.content, moment(entry.at)
            call.cost_micros = entry.spent.cost if entry.spent else 0
            is_unknown = entry.is_error and entry.content == NOBODY_KNOWS
            call.state = "in_doubt" if is_unknown else _ENDS.get(entry.status, "failed")
            if entry.outcome and entry.outcome.status == "outcome_unknown":
                call.state = "in_doubt"
    return [*calls.values()]


def _add_tries(call: CallReport, tries: Sequence[StepReport]) -> None:
    if not tries:
        return
    call.started_at, call.awaited = tries[0].started_at, tries[-1].awaited
    call.cost_micros = call.cost_micros or sum(step.cost_micros for step in tries)
    if tries[-1].child_run_id:
        call.kind, call.name, call.child_run_id = "delegate", tries[-1].name, tries[-1].child_run_id


def _add_progress(
    call: CallReport,
    tries: Sequence[StepReport],
    wait: Awaited | None,
    children: Mapping[str, RunSummary],
) -> None:
    if child := children.get(call.child_run_id or ""):
        call.cost_micros = child.cost_micros
        wait = next((one for one in child.waiting_for if one.kind != "delegate"), None)
    if wait:
        call.state, call.awaited = _WAITS.get(wait.kind, "waiting"), wait
    elif child and child.status in ("queued", "waiting"):
        call.state = "queued" if child.status == "queued" else "waiting"
    elif tries and not tries[-1].ended_at:
        call.state = "running"


def _place(call: CallReport) -> tuple[list[int], int]:
    return [int(part) for part in call.branch.split(".") if part], ids.place_of_call(call.step)[1]
