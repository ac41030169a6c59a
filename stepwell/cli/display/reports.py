"""A run and its tree of steps, drawn as text."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from msgspec.structs import replace
from rich.text import Text

from stepwell.cli.display.phrases import (
    awaited,
    cost,
    field,
    input_of,
    labels,
    message_lines,
    show_fields,
    tokens,
)
from stepwell.cli.display.terminal import (
    Piece,
    brief,
    duration,
    indented,
    local_time,
    show,
    show_table,
    status_text,
    styled,
)
from stepwell_broker.runs.reports.runs import RunReport
from stepwell_broker.runs.reports.steps import StepReport
from stepwell_shared import ids
from stepwell_shared.machine.history import WAIT
from stepwell_shared.money import format_usd
from stepwell_shared.records.approvals import PAST_TENSE, Decision
from stepwell_shared.records.outcomes import RESUMABLE_STATUSES
from stepwell_shared.values import to_json

# Of a workflow.
MOST_STEPS = 50
MOST_REMARKS = 10


def is_too_long(report: RunReport) -> bool:
    """Whether its steps are summed up by kind, and not drawn one by one."""
    return report.is_workflow and len(report.steps) > MOST_STEPS


def show_report(report: RunReport, with_messages: bool, is_whole: bool) -> None:
    outcome = report.outcome
    show(field("run", report.id, "bold"), "  ", status_text(report.status))
    facts = {
        "workflow" if report.is_workflow else "agent": report.agent
        + (f", version {report.version}" if report.version else ""),
        "created": local_time(report.created_at),
        "parent": report.parent_run_id,
        "resumes": report.resumed_from and f"{report.resumed_from}, and counts what that spent",
        "resumed as": report.resumed_as,
        "fork of": report.forked_from,
        "batch": report.batch,
        "schedule": report.schedule,
        "session": report.session_id,
        "user": report.user_id,
        **labels(report),
        "budgets": ", ".join(report.budgets),
        "input": report.input is not None and brief(report.input, 400),
    }
    show_fields(facts)
    if outcome and outcome.status == "succeeded":
        output = outcome.output
        show(field("output", output if isinstance(output, str) else indented(output)))
    if outcome and outcome.error:
        show(field("error", f"{outcome.error.code}: {outcome.error.message}", "red"))
    if outcome and outcome.unconfirmed_micros:
        unsure = format_usd(outcome.unconfirmed_micros)
        show(field("cost", f"{format_usd(outcome.cost_micros)}, of which {unsure} is unconfirmed"))
    show()
    show_tree(report, is_whole=is_whole, with_ids=is_whole or report.is_workflow)
    if remarks := list(_remarks(report, is_whole)):
        show()
        show(Text("\n").join(remarks))
    if with_messages and report.messages:
        show()
        show(Text("\n").join(message_lines(report.messages)))


def show_tree(*reports: RunReport, is_whole: bool = True, with_ids: bool = False) -> None:
    """Draw the steps. The row of a run adds up all that is under it."""
    rows: list[list[Piece]] = []
    for report in reports:
        name = (report.agent, "bold")
        rows.append([name, status_text(report.status), "", *_totals(report), "", ""])
        rows += _rows(report, "", is_whole, with_ids)
    show_table(("step", "status", "time", "tokens", "cost", "id", "branch"), rows, "")


def _rows(report: RunReport, stem: str, is_whole: bool, with_ids: bool) -> Iterator[list[Piece]]:
    if is_too_long(report) and not is_whole:
        yield from _summed_rows(report, stem)
        return
    children, inputs = {child.id: child for child in report.children}, _inputs(report)
    for step in report.steps:
        is_last = step is report.steps[-1]
        twig = (stem + ("└─ " if is_last else "├─ "), "dim")
        input = (f" {brief(inputs[step.id], 40)}" if step.id in inputs else "", "cyan")
        place = [(step.id if with_ids else "", "dim"), (step.branch, "dim")]
        if child := children.get(step.child_run_id or ""):
            name = styled(twig, (child.agent, "bold"), input)
            yield [name, status_text(child.status), _took(step), *_totals(child), *place]
            yield from _rows(child, stem + ("   " if is_last else "│  "), is_whole, False)
        else:
            name = styled(twig, (f"{step.kind} ", "dim"), brief(_name(step), 60))
            name.append(styled("" if step.awaited else input))
            spent = (
                cost(step.cost_micros, step.unconfirmed)
                if step.ended_at and not step.awaited
                else ""
            )
            yield [name, status_text(step.status), _took(step), tokens(step.usage), spent, *place]


def _summed_rows(report: RunReport, stem: str) -> Iterator[list[Piece]]:
    groups = defaultdict(list)
    for step in report.steps:
        name = step.awaited.kind if step.awaited and step.name == WAIT else step.name
        groups[step.kind, name, step.status].append(step.cost_micros)
    for number, ((kind, name, status), costs) in enumerate(groups.items(), 1):
        twig = stem + ("└─ " if number == len(groups) else "├─ ")
        label = styled((f"{twig}{kind} ", "dim"), brief(name, 60), f" ({len(costs):,})")
        yield [label, status_text(status), "", "", cost(sum(costs)), "", ""]


def _name(step: StepReport) -> str:
    """A workflow's own wait has no tool to be named for."""
    if step.name != WAIT:
        return step.name
    return (
        f"for {awaited(replace(step.awaited, until=None))}" if step.awaited else "of the workflow"
    )


def _inputs(report: RunReport) -> dict[str, object]:
    """Return a workflow's calls' inputs by step, which are all that tells most of them apart."""
    if not report.is_workflow:
        return {}
    asked = (call for message in report.messages for call in message.calls)
    found = {ids.place_of_call_id(call.id)[1]: input_of(call) for call in asked}
    for decision in report.decisions:
        if decision.input is not None and (place := ids.place_of_approval(decision.approval_id)):
            found[place[1]] = decision.input
    return found


def _totals(report: RunReport) -> list[Piece]:
    return [(tokens(report.usage), "bold"), (cost(report.cost_micros), "bold")]


def _took(step: StepReport) -> str:
    return duration((step.ended_at - step.started_at).total_seconds()) if step.ended_at else ""


def _remarks(report: RunReport, is_whole: bool) -> Iterator[Text]:
    """What a row has no room for, for a run and all under it."""
    is_cut = is_too_long(report) and not is_whole
    waits = (awaited(one) for one in report.waiting_for if one.kind != "delegate")
    pending = (f"{one}: see `stepwell approvals list`" for one in report.pending_approvals)
    kinds: tuple[Iterable[Text], ...] = (
        _failures(report, is_cut),
        (field("waits for", one, "yellow") for one in waits),
        (field("decision", _decided(one)) for one in report.decisions),
        (field("pending", one, "yellow") for one in pending),
    )
    for remarks in map(list, kinds):
        yield from remarks[:MOST_REMARKS] if is_cut else remarks
        if is_cut and len(remarks) > MOST_REMARKS:
            yield field("", f"and {len(remarks) - MOST_REMARKS:,} more", "dim")
    if report.traceback:
        yield field("traceback", report.traceback.rstrip(), "red")
    if is_cut:
        whole = f"stepwell runs show {report.id} --all"
        yield field("steps", f"{len(report.steps):,} are summed up. To see each: {whole}", "dim")
    for child in report.children:
        error = child.outcome and child.outcome.error
        ending = f": {error.code}: {error.message}" if error else ""
        yield field("child", f"{child.id} is {child.agent}{ending}")
        yield from _remarks(child, is_whole)


def _failures(report: RunReport, has_no_children: bool) -> Iterator[Text]:
    errors = {message.call_id: message.content for message in report.messages if message.is_error}
    inputs = _inputs(report)
    for step in report.steps:
        what = f"{step.kind} {_name(step)}"
        what += f" {brief(inputs[step.id], 60)}" if step.id in inputs and not step.awaited else ""
        said = errors.get(step.call_id or "") if step.status == "error" and step.call_id else None
        if has_no_children and step.child_run_id and step.status in RESUMABLE_STATUSES:
            said = f"{step.child_run_id} ended as {step.status}."
        if problem := step.traceback or step.error or said:
            yield field("failure", f"{what}: {problem.rstrip()}", "red")
        if step.late_result is not None:
            yield field("late", f"{step.name} returned {step.late_result}", "yellow")


def _decided(decision: Decision) -> str:
    edit = "" if decision.input is None else f", as {to_json(decision.input)}"
    reason = f": {decision.reason}" if decision.reason else ""
    voters = [vote.actor for vote in decision.votes if decision.action in ("approve", "retry")]
    verdict = f"{PAST_TENSE[decision.action]} by {', '.join(voters) or decision.actor}"
    return f"{decision.approval_id} {verdict}{edit}{reason}"
