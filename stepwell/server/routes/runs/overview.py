"""A run for a screen that reads it again and again: a workflow's calls come a page at a time."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Annotated, get_args

from fastapi import APIRouter, Query
from msgspec.structs import asdict, replace
from pydantic import BaseModel

from stepwell.server.access.roles import Reader
from stepwell.server.backend import TheClient, TheStore
from stepwell.server.errors import documented
from stepwell.server.replies import runs as replies
from stepwell.server.replies.overview import Call, Calls, Overview
from stepwell.server.routes.runs.lifecycle import mark_refusals
from stepwell_broker.history.wanted import WantedRuns
from stepwell_broker.redis.store import Store
from stepwell_broker.registry.catalogue import Catalogue
from stepwell_broker.runs.events import read_end
from stepwell_broker.runs.lists.listing import list_runs
from stepwell_broker.runs.reports.calls import CallReport, CallState, read_calls
from stepwell_broker.runs.reports.runs import RunReport, RunSummary, inspect, summarize
from stepwell_shared import ids
from stepwell_shared.errors import StepwellError
from stepwell_shared.values import size_of, to_json

CALLS_A_PAGE = 50
MOST_LISTED = 20
GIST_LENGTH = 160
LARGE_VALUE_BYTES = 8192

router = APIRouter(prefix="/runs", tags=["runs"])


class _Wanted(BaseModel):
    state: CallState | None = None
    branch: str | None = None
    step: str | None = None
    offset: int = 0
    limit: int = 0
    large_values: bool = False


@router.get("/{id}/overview", response_model=Overview, responses=documented(404))
def get_run_overview(
    _: Reader,
    client: TheClient,
    store: TheStore,
    id: str,
    state: CallState | None = None,
    branch: Annotated[
        str | None, Query(pattern=r"^[0-9.]{1,200}$", description="With the tasks that it began.")
    ] = None,
    step: Annotated[
        str | None, Query(max_length=200, description="A call to give in full.")
    ] = None,
    offset: Annotated[int, Query(ge=0)] = 0,
    large_values: Annotated[bool, Query(description="Give input and output of any size.")] = False,
) -> object:
    """Read a run and its forks. However many calls a workflow has made, the reply is small."""
    asked = {"state": state, "branch": branch, "step": step, "large_values": large_values}
    wanted = _Wanted.model_validate({**asked, "offset": offset, "limit": CALLS_A_PAGE})
    run = _overview(store, client.run(id).id, wanted)
    mark_refusals(store, run)
    run.ended_at = read_end(store, id) if run.outcome else None
    run.forks = _summaries(list_runs(store, WantedRuns(forked_from=id), None, MOST_LISTED).items)
    return run


def _overview(store: Store, run_id: str, wanted: _Wanted) -> Overview:
    read = partial(inspect, run_id=run_id, with_children=False)
    report = store.read_replicated(read, lambda one: bool(one.outcome or one.pending_approvals))
    if report.is_workflow:
        return _of_a_workflow(store, report, wanted)
    run = Overview.model_validate(report, from_attributes=True)
    child_ids = [step.child_run_id for step in report.steps if step.child_run_id]
    run.children = [_overview(store, child_id, _Wanted()) for child_id in child_ids]
    return run


def _of_a_workflow(store: Store, report: RunReport, wanted: _Wanted) -> Overview:
    live = [step.child_run_id for step in report.steps if step.child_run_id and not step.ended_at]
    children = summarize(store, live)
    calls = read_calls(store, report, children, _delegates_of(store, report.agent))
    run = Overview.model_validate(_narrowed(report, wanted.step), from_attributes=True)
    run.calls = _page(calls, wanted)
    if wanted.step:
        children = [one for one in children if one.id == ids.child_id(report.id, wanted.step)]
    waiting = [one for one in children if any(on.kind != "delegate" for on in one.waiting_for)]
    by_need = {(one.agent, one.queues): one for one in children if one.queues}
    shown = {one.id: one for one in (*waiting[:MOST_LISTED], *by_need.values())}
    run.live_children = _summaries([*shown.values()])
    if not wanted.large_values and size_of(run.input) > LARGE_VALUE_BYTES:
        run.input, run.left_out = None, ["input"]
    if not wanted.large_values and run.outcome and size_of(run.outcome.output) > LARGE_VALUE_BYTES:
        run.outcome.output, run.left_out = None, [*run.left_out, "output"]
    return run


def _delegates_of(store: Store, workflow: str) -> Sequence[str]:
    try:
        found = Catalogue(store).find(workflow)
    except StepwellError:
        # It is no longer deployed.
        return ()
    return found.delegates if found else ()


def _narrowed(report: RunReport, step: str | None) -> RunReport:
    def is_its(approval_id: str) -> bool:
        return step is not None and ids.place_of_approval(approval_id) == (report.id, step)

    messages, ending = [], f"_{(step or '').removeprefix('t')}"
    for message in report.messages if step else ():
        if asked := tuple(one for one in message.calls if one.id.endswith(ending)):
            # If a resume has asked for it again, its earlier result doesn't stand.
            messages = [replace(message, calls=asked)]
        elif message.call_id.endswith(ending):
            messages.append(message)
    waits = [one for one in report.waiting_for if one.kind != "delegate"]
    return replace(
        report,
        messages=messages,
        steps=[one for one in report.steps if one.id == step],
        decisions=[one for one in report.decisions if is_its(one.approval_id)],
        pending_approvals=[*filter(is_its, report.pending_approvals)],
        waiting_for=tuple(one for one in waits if step in (None, one.step))[:MOST_LISTED],
    )


def _page(calls: Sequence[CallReport], wanted: _Wanted) -> Calls:
    within = f"{wanted.branch}." if wanted.branch else ""
    in_branch = [call for call in calls if f"{call.branch}.".startswith(within)]
    counts = Counter(call.state for call in in_branch)
    matching = [
        call
        for call in in_branch
        if wanted.state in (None, call.state) and wanted.step in (None, call.step)
    ]
    offset = min(wanted.offset, max(len(matching) - 1, 0) // CALLS_A_PAGE * CALLS_A_PAGE)
    return Calls(
        items=[*map(_row, matching[offset : offset + wanted.limit])],
        offset=offset,
        matching=len(matching),
        counts={state: counts[state] for state in get_args(CallState)},
        total=len(calls),
        branches=len({call.branch for call in calls}),
    )


def _row(call: CallReport) -> Call:
    gists = {
        "arguments": _gist(to_json(call.arguments)),
        "result": call.result and _gist(call.result),
    }
    return Call.model_validate(asdict(call) | gists, from_attributes=True)


def _gist(text: str) -> str:
    return text if len(text) <= GIST_LENGTH else f"{text[:GIST_LENGTH]}…"


def _summaries(runs: Sequence[RunSummary]) -> list[replies.RunSummary]:
    return [replies.RunSummary.model_validate(run, from_attributes=True) for run in runs]
