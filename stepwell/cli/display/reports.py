"""A run, its steps and its messages, drawn as text."""

from collections.abc import Iterable, Iterator

from rich.text import Text

from stepwell.cli.display.terminal import (
    Piece,
    brief,
    duration,
    indented,
    labelled,
    local_time,
    show,
    show_table,
    status_text,
    styled,
)
from stepwell_broker.runs.reports import RunReport
from stepwell_broker.runs.step_reports import StepReport
from stepwell_shared import ids
from stepwell_shared.money import format_usd
from stepwell_shared.records.approvals import PAST_TENSE, Decision
from stepwell_shared.records.messages import Message
from stepwell_shared.records.usage import Usage
from stepwell_shared.records.waits import Awaited
from stepwell_shared.values import to_json

LABEL_WIDTH = 11


def tokens(usage: Usage) -> str:
    cached = usage.cache_read_tokens + usage.cache_write_tokens
    if usage == Usage():
        return ""
    counts = f"{usage.input_tokens + cached:,} in, {usage.output_tokens:,} out"
    return counts + (f" ({usage.cache_read_tokens:,} cached)" if usage.cache_read_tokens else "")


def cost(micros: int, unconfirmed: bool = False) -> str:
    return format_usd(micros) + (" (unconfirmed)" if unconfirmed else "")


def call_arguments(report: RunReport) -> dict[str, object]:
    """Return each call's input by call id: the approver's edit, where there was one."""
    found: dict[str, object] = {
        call.id: call.arguments for message in report.messages for call in message.calls
    }
    call_ids = {step.id: step.call_id for step in report.steps}
    for decision in report.decisions:
        if decision.input is not None and (place := ids.place_of_approval(decision.approval_id)):
            found[call_ids.get(place[1]) or ids.call_id(*place)] = decision.input
    return found


def awaited(one: Awaited) -> str:
    what = {
        "approval": "approval of {}",
        "doubt": "a decision on {}, which is in doubt",
        "question": "an answer to: {}",
        "notification": "a notification on {}",
        "sleep": "the end of a sleep",
        "budget": "budget {}, which is spent",
        "start": "its start",
        "delegate": "agent {}",
    }.get(one.kind, "{}")
    return what.format(brief(one.subject)) + (
        f", until {local_time(one.until)}" if one.until else ""
    )


def message_lines(messages: Iterable[Message]) -> Iterator[Text]:
    for message in messages:
        if message.role == "tool":
            style = "red" if message.is_error else "dim"
            yield field("result", f"{message.name}: {message.content}", style)
        elif message.content or not message.calls:
            yield field(message.role, message.content, "bold" if message.opens_turn else "")
        for call in message.calls:
            yield field("call", f"{call.name} {to_json(call.arguments)}", "cyan")


def show_report(report: RunReport, with_messages: bool) -> None:
    outcome = report.outcome
    show(field("run", report.id, "bold"), "  ", status_text(report.status))
    facts = {
        "agent": report.agent + (f", version {report.version}" if report.version else ""),
        "created": local_time(report.created_at),
        "parent": report.parent_run_id,
        "schedule": report.schedule,
        "session": report.session_id,
        "user": report.user_id,
        "budgets": ", ".join(report.budgets),
        "input": report.input is not None and brief(report.input, 400),
    }
    for label, fact in facts.items():
        if fact:
            show(field(label, fact))
    if outcome and outcome.status == "succeeded":
        output = outcome.output
        show(field("output", output if isinstance(output, str) else indented(output)))
    if outcome and outcome.error:
        show(field("error", f"{outcome.error.code}: {outcome.error.message}", "red"))
    if outcome and outcome.unconfirmed_micros:
        unsure = format_usd(outcome.unconfirmed_micros)
        show(field("cost", f"{format_usd(outcome.cost_micros)}, of which {unsure} is unconfirmed"))
    show()
    show_tree(report)
    if remarks := list(_remarks(report)):
        show()
        show(Text("\n").join(remarks))
    if with_messages and report.messages:
        show()
        show(Text("\n").join(message_lines(report.messages)))


def show_tree(*reports: RunReport) -> None:
    """Draw the steps. The row of a run adds up all that is under it."""
    rows: list[list[Piece]] = []
    for report in reports:
        rows.append([(report.agent, "bold"), status_text(report.status), "", *_totals(report)])
        rows += _rows(report, "")
    show_table(("step", "status", "time", "tokens", "cost"), rows, "")


def _rows(report: RunReport, stem: str) -> Iterator[list[Piece]]:
    children = {child.id: child for child in report.children}
    for step in report.steps:
        is_last = step is report.steps[-1]
        branch = (stem + ("└─ " if is_last else "├─ "), "dim")
        if child := children.get(step.child_run_id or ""):
            name = styled(branch, (child.agent, "bold"))
            yield [name, status_text(child.status), _took(step), *_totals(child)]
            yield from _rows(child, stem + ("   " if is_last else "│  "))
        else:
            name = styled(branch, (f"{step.kind} ", "dim"), brief(step.name, 60))
            spent = (
                cost(step.cost_micros, step.unconfirmed)
                if step.ended_at and not step.awaited
                else ""
            )
            yield [name, status_text(step.status), _took(step), tokens(step.usage), spent]


def _totals(report: RunReport) -> list[Piece]:
    return [(tokens(report.usage), "bold"), (cost(report.cost_micros), "bold")]


def _took(step: StepReport) -> str:
    return duration((step.ended_at - step.started_at).total_seconds()) if step.ended_at else ""


def _remarks(report: RunReport) -> Iterator[Text]:
    """What a row has no room for, for a run and all under it."""
    errors = {message.call_id: message.content for message in report.messages if message.is_error}
    for step in report.steps:
        said = errors.get(step.call_id or "") if step.status == "error" and step.call_id else None
        if problem := step.traceback or step.error or said:
            yield field("failure", f"{step.kind} {step.name}: {problem.rstrip()}", "red")
        if step.late_result is not None:
            yield field("late", f"{step.name} returned {step.late_result}", "yellow")
    for one in report.waiting_for:
        if one.kind != "delegate":
            yield field("waits for", awaited(one), "yellow")
    for decision in report.decisions:
        yield field("decision", _decided(decision))
    for approval_id in report.pending_approvals:
        yield field("pending", f"{approval_id}: see `stepwell approvals list`", "yellow")
    for child in report.children:
        error = child.outcome and child.outcome.error
        ending = f": {error.code}: {error.message}" if error else ""
        yield field("child", f"{child.id} is {child.agent}{ending}")
        yield from _remarks(child)


def _decided(decision: Decision) -> str:
    edit = "" if decision.input is None else f", as {to_json(decision.input)}"
    reason = f": {decision.reason}" if decision.reason else ""
    voters = [vote.actor for vote in decision.votes if decision.action in ("approve", "retry")]
    verdict = f"{PAST_TENSE[decision.action]} by {', '.join(voters) or decision.actor}"
    return f"{decision.approval_id} {verdict}{edit}{reason}"


def field(label: str, text: str, style: str = "") -> Text:
    return labelled(label.ljust(LABEL_WIDTH), text, style)
