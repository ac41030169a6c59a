"""New runs that go on from another's history: resumes and forks. Their first step copies it."""

from collections.abc import Iterable, Mapping
from typing import TypedDict

from msgspec.structs import replace

from stepwell_broker.audit.acts import act_on_run
from stepwell_broker.files.owners import owned_files, reachable_files
from stepwell_broker.history.restoring.holding import bring_back
from stepwell_broker.redis.scripts import Script
from stepwell_broker.redis.store import Store
from stepwell_broker.runs.lineage import fork_index, predecessor_for, run_with_the_history
from stepwell_broker.runs.records import (
    decode_entry,
    first_records,
    no_such_run,
    read_snapshot,
    stored_transcript,
)
from stepwell_broker.submit import requests, submissions, tracing
from stepwell_broker.submit.arguments import check_option_names, checked_headers, checked_labels
from stepwell_broker.submit.attachments import give_files, take_files_back
from stepwell_shared.definitions.limits import Limits, set_in
from stepwell_shared.errors import StepwellError, invalid_input
from stepwell_shared.ids import new_run_id
from stepwell_shared.machine.state import ForkPoint, Run, RunSpec
from stepwell_shared.records.labels import MAX_BUDGETS
from stepwell_shared.records.outcomes import RESUMABLE_STATUSES
from stepwell_shared.values import to_json

_RESUME = Script("submit/resume")


class RestartOptions(TypedDict, total=False):
    """What may be set on a resume or a fork. None keeps what the earlier run had."""

    limits: Limits | None
    budgets: Iterable[str] | None
    headers: Mapping[str, str] | None


def resume_run(store: Store, run_id: str, options: RestartOptions) -> str:
    bring_back(store, run_id)
    snapshot, successor = read_snapshot(store.replicated(), run_id, "resumed_as")
    run, (spec, headers) = snapshot.run, _with_options(snapshot.run.spec, options, "resume")
    if successor:
        return successor.decode()
    _check_resumable(store, run)
    start_at = spec.start_at if spec.start_at and spec.start_at > store.read_clock() else None
    spec = replace(spec, id=new_run_id(), resumes=predecessor_for(run), start_at=start_at)
    # One that never got its turn has no place in the session to keep.
    session = store.keys.session(spec.session) if spec.session and not run.awaits_its_start else ""
    input = _input_of(store, run)
    store.require_replicas()
    if files := [*owned_files(store, run_id).values()]:
        give_files(store, [spec.id], [files])
    with tracing.submitting(spec.agent) as trace:
        spec = replace(spec, trace=trace)
        submission = submissions.submission_for(store, spec, [input], headers)
        terms = {"resumed_as": spec.id, "limits": spec.limits, "budgets": spec.budgets}
        details = {name: value for name, value in terms.items() if value}
        submission.acts = [act_on_run(store, "run.resume", run.spec, details=details)]
        state, record = first_records(spec)
        new_run = (spec.id, state, input, record)
        reply = store.replicated().run(_RESUME, run_id, session, to_json(submission), *new_run)
    if files and reply[0] != b"ok":
        take_files_back(store, [spec.id])
    match reply:
        case [b"ok", now]:
            store.set_clock(now)
            return spec.id
        case [b"exists", earlier]:
            return str(earlier.decode())
        case [b"gone"]:
            raise no_such_run(run_id)
        case [b"not last"]:
            raise _refused(run, "it is no longer its session's last turn. Submit a new turn.")
    raise submissions.refusal_in(store, spec, reply)


def fork_run(
    store: Store, run_id: str, step: object, options: RestartOptions, key: str | None = None
) -> str:
    """The same `key`, for one run and step, gives the same fork."""
    bring_back(store, run_id)
    run = read_snapshot(store, run_id)[0].run
    spec, headers = _with_options(run.spec, options, "fork")
    if not isinstance(step, str):
        raise invalid_input("at", "give the id of one of the run's steps, as inspect() lists them.")
    step = step.removeprefix(f"{run_id}:")
    source = run_with_the_history(store, run)
    if source is None:
        raise StepwellError("CONFLICT", f"run {run_id} has no history to fork. Submit a new run.")
    fork_index(source, [*map(decode_entry, stored_transcript(store, source.spec.id))], step)
    with tracing.submitting(spec.agent) as trace:
        kept = (spec.agent, spec.user_id, None, spec.budgets, spec.limits, spec.grants)
        spec = RunSpec("", *kept, trace=trace, submitter=spec.submitter, in_a_fork=True)
        spec = replace(spec, forks=ForkPoint(source.spec.id, step), files=run.spec.files)
        spec = replace(spec, tenant=run.spec.tenant, tags=run.spec.tags, priority=run.spec.priority)
        # It is in no session, and is sent its source's earlier turns.
        files = [*reachable_files(store, run.spec.root_id).values()]
        keys = [f"fork:{run_id}:{step}:{key}"] if key else []
        return submissions.submit(
            store, spec, [_input_of(store, run)], headers, keys, files=[files]
        )[0]


def checked_options(options: RestartOptions, place: str) -> RestartOptions:
    check_option_names(place, options, RestartOptions.__annotations__)
    if not isinstance(limits := options.get("limits"), Limits | None):
        raise invalid_input("limits", "give a Limits(...).")
    if (budgets := options.get("budgets")) is not None:
        budgets = checked_labels("budgets", budgets, MAX_BUDGETS)
    headers = checked_headers(options.get("headers") or {})
    return {"limits": limits, "budgets": budgets, "headers": headers}


def _with_options(
    spec: RunSpec, options: RestartOptions, place: str
) -> tuple[RunSpec, Mapping[str, str]]:
    options = checked_options(options, place)
    if (limits := options["limits"]) is not None:
        spec = replace(spec, limits=set_in(limits))
    if (budgets := options["budgets"]) is not None:
        spec = replace(spec, budgets=tuple(budgets))
    # Whoever submitted it first stays barred from approving its calls.
    submitter = spec.submitter or requests.submitter.get()
    spec = replace(spec, submitter=submitter, in_schedule_line=False)
    return spec, options["headers"] or {}


def _check_resumable(store: Store, run: Run) -> None:
    if run.spec.ancestors:
        raise _refused(run, f"it is a delegate's. Resume its root, {run.spec.root_id}.")
    if not run.ended:
        raise _refused(run, "it has not ended. Wait for it, or cancel it first.")
    if run.status not in RESUMABLE_STATUSES:
        raise _refused(run, f"it ended as {run.status}, so nothing is left to do.")
    last = store.call("LINDEX", store.keys.transcript(run.spec.id), -1)
    if run.has_input and not (last and decode_entry(last).at):
        problem = "it ended under Stepwell 0.1, which kept no record of what was left to do."
        raise _refused(run, f"{problem} Fork it, or submit a new run.")


def _input_of(store: Store, run: Run) -> str:
    fields = store.call("HMGET", store.keys.run(run.spec.id), "input:", "unaccepted:")
    if stored := next(filter(None, fields), None):
        return str(stored.decode())
    raise _refused(run, "its input was refused, and so was not kept. Submit a new run.")


def _refused(run: Run, why: str) -> StepwellError:
    return StepwellError("CONFLICT", f"run {run.spec.id} can't be resumed: {why}")
