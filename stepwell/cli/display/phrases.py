"""How costs, labels, waits and messages are put, in whichever command."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal

from rich.text import Text

from stepwell.cli.display.terminal import (
    Piece,
    brief,
    labelled,
    local_time,
    show,
)
from stepwell_broker.runs.reports.runs import RunReport
from stepwell_broker.schedules.records import Schedule
from stepwell_shared.money import format_usd
from stepwell_shared.records.approvals import Approval
from stepwell_shared.records.messages import Message, ToolCall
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


def labels(one: RunReport | Approval | Schedule) -> dict[str, str | None]:
    return {
        "tenant": one.tenant,
        "tags": ", ".join(f"{name}={value}" for name, value in one.tags.items()),
        "priority": None if one.priority == "normal" else one.priority,
    }


def with_tenants(
    headings: Sequence[str], rows: Iterable[Sequence[Piece]], listed: Sequence[Any]
) -> tuple[Sequence[str], Iterable[Sequence[Piece]]]:
    """Give a table a second column, for the tenants of what it lists, if any has one."""
    if not any(one.tenant for one in listed):
        return headings, rows
    cells = (brief(one.tenant, 40) if one.tenant else "" for one in listed)
    wider = ([row[0], cell, *row[1:]] for row, cell in zip(rows, cells, strict=True))
    return [headings[0], "tenant", *headings[1:]], wider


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
        for file in message.files:
            yield field("file", f"{file.id} {file.media_type} {file.name or ''}", "dim")
        for call in message.calls:
            yield field("call", f"{call.name} {to_json(call.arguments)}", "cyan")


def input_of(call: ToolCall) -> object:
    """Return a workflow's call's arguments, or the input that it gives a delegate."""
    match call.arguments:
        case {"input": input, **others} if call.name.startswith("agent_") and not others:
            return input
    return call.arguments


def field(label: str, text: str, style: str = "") -> Text:
    return labelled(label.ljust(LABEL_WIDTH), text, style)


def show_fields(facts: Mapping[str, str | Literal[False] | None]) -> None:
    """Print those that say anything, each after its label."""
    for label, fact in facts.items():
        if fact:
            show(field(label, fact))
