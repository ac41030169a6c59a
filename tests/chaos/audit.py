"""The promises, checked against what the world saw. Each check yields what it finds broken."""

import json
from collections import Counter, defaultdict

from stepwell import File, StepwellError
from stepwell_shared.machine.waits.results import RUN_ENDED
from tests.chaos.agents import FEE, STAMP
from tests.chaos.jobs import TIGHT
from tests.chaos.tenants import audit_tenants

LIVE = ("queued", "running", "waiting")


def tree(report):
    yield report
    for child in report.children:
        yield from tree(child)


def audit(fleet, jobs, effects, models):
    """Return the broken promises, and how the runs ended."""
    reports = {job.name: report for job in jobs if (report := unless_lost(job.run.inspect))}
    lost = [f"{job.name} was accepted, and is lost" for job in jobs if job.name not in reports]
    jobs = [job for job in jobs if job.name in reports]
    resumed = {job.name: unless_lost(job.resumed.inspect) for job in jobs if job.resumed}
    lost += [f"the run that {name} resumes is lost" for name, one in resumed.items() if not one]
    every_report = [*reports.values(), *filter(None, resumed.values())]
    broken = [*_repeats(effects), *lost, *_at_rest(fleet, every_report)]
    for job in jobs:
        report = reports[job.name]
        if report.outcome is None:
            broken.append(f"{job.name} ({report.id}) is stuck as {report.status}")
            continue
        line = [*filter(None, [resumed.get(job.name)]), report]
        found = [*_ending(job, report), *_effects(job, line, effects), *_histories(report)]
        found += [*_taken_back(job, line), *_labels(job, line, effects), *_files(job, report)]
        broken += [f"{job.name} ({report.id}): {problem}" for problem in found]
    broken += _money(fleet, jobs, reports, effects, models)
    broken += _sessions(fleet, jobs, reports)
    broken += audit_tenants(fleet, jobs, reports)
    endings = Counter(
        f"{one.status} {one.outcome.error.code}"
        if one.outcome and one.outcome.error
        else one.status
        for one in reports.values()
    )
    # An engine that gave up on everything would break none of the promises above.
    if endings["succeeded"] < 0.7 * len(reports):
        broken.append(f"too few runs succeeded: {endings}")
    return broken, endings


def audit_ticks(fleet, ticks):
    """A failover may forget a tick that nothing relied on, so only the runs that exist count."""
    runs = {run.id: run for run in fleet.client.runs.list() if run.schedule}
    if not runs:
        yield "the schedule started no run"
    for at, run_ids in ticks.items():
        if len(run_ids & runs.keys()) > 1:
            yield f"the tick at {at} started several runs: {sorted(run_ids)}"
    yield from (f"scheduled {id} is stuck" for id, run in runs.items() if run.status in LIVE)


def unless_lost(read, *arguments):
    try:
        return read(*arguments)
    except StepwellError as error:
        if error.code != "NOT_FOUND":
            raise


def _taken_back(job, line):
    if job.seen and job.seen != line[-1].outcome:
        yield f"its outcome was {job.seen}, and is {line[-1].outcome}"
    kept = [decision for report in line for run in tree(report) for decision in run.decisions]
    for decision in job.decisions:
        if decision not in kept:
            yield f"the decision on {decision.approval_id} was accepted, and is lost"


def _labels(job, line, effects):
    for run in (run for report in line for run in tree(report)):
        if (run.tenant, run.priority, run.tags) != (job.tenant, job.priority, {"job": job.name}):
            yield f"{run.id} is labelled {run.tenant}, {run.priority}, {run.tags}"
    if others := effects.tenants[job.name] - {job.tenant}:
        yield f"its tools acted for {others}"


def _files(job, report):
    if job.file and report.status == "succeeded":
        for file in (job.file, File(job.file.data + STAMP)):
            kept = unless_lost(job.run.file, file.id)
            if kept is None or kept.data != file.data:
                yield f"its file {file.id} is lost or changed"


def _at_rest(fleet, reports):
    if busy := fleet.busy_keys():
        yield f"work is left in {busy}"
    if list(fleet.client.approvals.list()):
        yield "approvals are left pending"
    known = {run.id for report in reports for run in tree(report)}
    if strays := known ^ {run.id for run in fleet.client.runs.list() if not run.schedule}:
        yield f"runs that are unlisted, or that nobody asked for: {sorted(strays)[:5]}"


def _repeats(effects):
    for (kind, name), keys in effects.seen.items():
        if len(set(keys) if kind == "upsert" else keys) > 1:
            yield f"{kind} of {name} took effect {len(keys)} times"


def _ending(job, report):
    error = report.outcome.error
    if job.is_steered and not (error or any(one.is_steering for one in report.messages)):
        yield "a message that steered it is lost"
    match error and error.code:
        case None if report.outcome.output == f"Finished {job.name}.":
            pass
        case "CANCELLED" if job.is_cancelled:
            pass
        case "BUDGET_EXCEEDED" if job.limit == TIGHT:
            pass
        case "OUTCOME_UNKNOWN" if job.effects:
            pass
        case "MODEL_FAILED" | "TOOL_FAILED":
            failures = sum(step.status not in ("ok", "succeeded") for step in report.steps)
            if failures < 3 and "3 workers died" not in error.message:
                yield f"it gave up too early: {error.message}"
        case _:
            yield f"nothing explains its outcome: {report.outcome}"


def _job_of(run):
    return run.input and (run.input if run.is_workflow else json.loads(run.input))["job"]


def _effects(job, line, effects):
    """What the run says that it did is what it did, unless it says that it doesn't know."""
    report, runs = line[-1], [run for report in line for run in tree(report)]
    # A resume has its predecessor's messages once it has any.
    for name, run in {_job_of(run): run for run in runs if run.messages}.items():
        decisions = [one for other in runs if _job_of(other) == name for one in other.decisions]
        results = [one for one in run.messages if one.role == "tool"]
        for kind in (kind for kind, of in job.effects if of == name):
            was_made = (kind, name) in effects.seen
            is_claimed = any(
                one.name == kind and one.content in ("done", '"done"', RUN_ENDED) for one in results
            )
            is_unknown = run.status == report.status == "outcome_unknown"
            if was_made != is_claimed and not (is_unknown and not is_claimed):
                yield f"{kind}: made is {was_made}, but the run's record says {is_claimed}"
            is_approved = any(decision.action == "approve" for decision in decisions)
            if kind == "refund" and was_made and not (is_approved and job.is_approved):
                yield "a refund was made without approval"
            if kind == "wire" and was_made and [len(one.votes) for one in run.decisions] != [2]:
                yield "money was wired without two votes"
            if run.status == "succeeded" and job.is_approved and not was_made:
                yield f"it succeeded without its {kind}"


def _histories(report):
    for run in tree(report):
        calls = [call.id for message in run.messages for call in message.calls]
        results = [message.call_id for message in run.messages if message.role == "tool"]
        if sorted(calls) != sorted(results) if run.is_workflow else calls != results:
            yield "its history doesn't pair calls with results"
        answers = [
            one.content for one in run.messages if one.name == "ask_user" and not one.is_error
        ]
        if answers and answers != [json.loads(run.input)["job"]]:
            yield f"it got the answers {answers}"
        if run.outcome is None:
            yield f"its child {run.id} has not ended"


def _money(fleet, jobs, reports, effects, models):
    for name in {job.budget for job in jobs}:
        if (budget := unless_lost(fleet.client.budgets.get, name)) is None:
            yield f"budget {name} is lost"
            continue
        own = [job for job in jobs if job.budget == name]
        recorded = sum(reports[job.name].cost_micros for job in own)
        shipped = [one for job in own for one in job.effects if one[0] == "ship"]
        billed = models.billed[name] + FEE * sum(len(effects.seen.get(one, ())) for one in shipped)
        if budget.reserved_micros:
            yield f"{name} has {budget.reserved_micros} left reserved"
        if not billed <= recorded == budget.spent_micros <= budget.limit_micros:
            yield f"{name} was billed {billed} and its runs record {recorded}, in {budget}"


def _sessions(fleet, jobs, reports):
    turns = defaultdict(list)
    for job in jobs:
        # A turn that was refused before any model call leaves nothing.
        if job.session and reports[job.name].steps:
            turns[job.tenant, job.session].append(reports[job.name])
    for (tenant, session), in_order in turns.items():
        unmatched = list(fleet.client.sessions.messages("talker", session, tenant=tenant))
        is_whole = True
        for turn in in_order:
            if unmatched[: len(turn.messages)] == turn.messages:
                del unmatched[: len(turn.messages)]
            # Nor need one whose calls all failed: no model may have seen it.
            elif any(step.status == "ok" for step in turn.steps):
                is_whole = False
        if unmatched or not is_whole:
            yield f"{session} of {tenant} doesn't hold its turns whole and in order"
