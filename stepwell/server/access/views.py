"""The one filter between a run and its end user: for reports, events, waits, sessions and chats.

It lists what passes. A new field, event or error is hidden until it is added here.
"""

import logging
from collections.abc import Container, Sequence
from itertools import zip_longest
from typing import Any

from msgspec.structs import replace

from stepwell.server.errors import Refused
from stepwell.server.replies import end_users as own
from stepwell_broker.runs.reports.runs import RunReport, RunSummary
from stepwell_shared.definitions.ask_user import ask_user
from stepwell_shared.errors import Code, NoRoom, StepwellError
from stepwell_shared.records.approvals import Approval, Decision
from stepwell_shared.records.messages import Message, ToolCall
from stepwell_shared.records.outcomes import Event, Outcome, RunError, Status
from stepwell_shared.settings import Jwt

log = logging.getLogger("stepwell.server")

# Not its `summary`, which tells of hidden tools' results.
_OF_A_MESSAGE = ("role", "call_id", "name", "is_error", "is_steering", "agent")
_OF_A_CALL = ("step", "call_id", "tool")
_EVENTS: dict[str, tuple[str, ...]] = {
    "run.started": ("agent",),
    "run.steered": (),
    "agent.changed": ("agent", "previous"),
    "run.paused": (),
    "run.unpaused": (),
    "run.completed": ("status", "error"),
    "tool.started": _OF_A_CALL,
    "tool.completed": (*_OF_A_CALL, "status"),
    "approval.requested": ("id", "kind", "tool"),
    "approval.resolved": ("id",),
    "wait.started": (*_OF_A_CALL, "kind"),
    "wait.completed": (*_OF_A_CALL, "status"),
    "delegate.started": ("step", "agent"),
    "delegate.completed": ("step", "agent", "status"),
    "output.delta": ("text",),
    "output.reset": (),
    "output.withheld": (),
}
# The real messages name budgets, amounts, approvers, hosts and exceptions.
_ENDINGS: dict[Code, str] = {
    "BUDGET_EXCEEDED": "The allowance for this is used up.",
    "CANCELLED": "The run was cancelled.",
    "GUARD_BLOCKED": "This message, or its answer, is not allowed.",
    "INVALID_INPUT": "The agent can't take this input.",
    "LIMIT_EXCEEDED": "This is more than the agent may do at once. Ask for less.",
    "OUTCOME_UNKNOWN": "An action may or may not have taken effect. Check before you ask again.",
    "PERMISSION_DENIED": "The agent is not allowed to do that.",
    "TIMEOUT": "This took too long.",
}
_ANY_OTHER_ENDING = "The agent could not finish. Try again later."
_REFUSALS: dict[Code, str] = {
    "NOT_FOUND": "there is no such thing for this token. Check its name or id.",
    "CONFLICT": "it clashes with what was already done. Read it again.",
    "PERMISSION_DENIED": "this token may not do that.",
}


class View:
    """All of it, for a token with roles."""

    def message(self, message: Message) -> Message:
        return message

    def messages(self, messages: Sequence[Message], later: Sequence[Message] = ()) -> list[Message]:
        """`later` are those that follow a page, and are not returned."""
        return list(messages)

    def shows_tool(self, name: str) -> bool:
        return True

    def event(self, event: Event) -> Event | None:
        return event

    def error(self, error: RunError) -> RunError:
        return error

    def refusal(self, error: StepwellError) -> StepwellError:
        return error

    def waited(self, id: str, status: Status, outcome: Outcome[Any] | None) -> object:
        return {"id": id, "status": status, "outcome": outcome}

    def summary(self, run: RunSummary) -> object:
        return run

    def report(self, run: RunReport) -> object:
        return run

    def approval(self, approval: Approval) -> object:
        return approval

    def decision(self, decision: Decision) -> object:
        return decision


class EndUserView(View):
    def __init__(self, settings: Jwt, streamers: Container[str] = ()) -> None:
        """`streamers` are the agents whose every word goes out as it is written."""
        self._settings, self._streamers = settings, streamers

    def shows_tool(self, name: str) -> bool:
        # Its arguments are a question to this user, and its result their answer.
        return name == ask_user.name or name in self._settings.visible_tools

    def message(self, message: Message) -> Message:
        shows_interim_text = self._settings.show_interim_text or message.agent in self._streamers
        # A failed call's result may be an exception's text, or an approver's reason.
        is_hidden = message.is_error or (
            not self.shows_tool(message.name)
            if message.role == "tool"
            else message.calls and not shows_interim_text
        )
        calls = tuple(
            ToolCall(call.name, call.arguments if self.shows_tool(call.name) else {}, call.id)
            for call in message.calls
        )
        passed = {name: getattr(message, name) for name in _OF_A_MESSAGE}
        if not is_hidden:
            passed |= {"content": message.content, "files": message.files}
        return Message(calls=calls, **passed)

    def messages(self, messages: Sequence[Message], later: Sequence[Message] = ()) -> list[Message]:
        valid = without_corrections([*messages, *later])
        return [self.message(one) for place, one in valid if place < len(messages)]

    def event(self, event: Event) -> Event | None:
        if (names := _EVENTS.get(event.type)) is None:
            return None
        data = {name: event.data[name] for name in names if name in event.data}
        if error := data.get("error"):
            data["error"] = {"code": error["code"], "message": _ending(error["code"])}
        if data.get("kind") == "doubt":
            data["kind"] = "approval"
        return replace(event, data=data)

    def error(self, error: RunError) -> RunError:
        return RunError(error.code, _ending(error.code))

    def refusal(self, error: StepwellError) -> StepwellError:
        if isinstance(error, NoRoom):
            return NoRoom(error.code, "the server is busy. Try again later.")
        if isinstance(error, Refused) or error.code in ("INVALID_INPUT", "LIMIT_EXCEEDED"):
            return error
        if error.code not in _REFUSALS:
            log.warning("An end user's request failed: %s", error)
        unknown = "the server can't do that now. Its log has the cause."
        return StepwellError(error.code, _REFUSALS.get(error.code, unknown))

    def waited(self, id: str, status: Status, outcome: Outcome[Any] | None) -> object:
        return own.OwnWaited(id=id, status=status, outcome=self._outcome(outcome))

    def summary(self, run: RunSummary) -> object:
        return own.OwnRunSummary.model_validate(self._head(run))

    def report(self, run: RunReport) -> object:
        rest = {"outcome": self._outcome(run.outcome), "messages": self.messages(run.messages)}
        fields = {**self._head(run), "input": run.input, **rest}
        return own.OwnRun.model_validate(fields, from_attributes=True)

    def approval(self, approval: Approval) -> object:
        return own.OwnQuestion.model_validate(approval)

    def decision(self, decision: Decision) -> object:
        return own.OwnDecision.model_validate(decision)

    def _head(self, run: RunSummary) -> dict[str, Any]:
        awaited = [
            own.OwnAwaited(
                kind="approval" if one.kind == "doubt" else one.kind,
                id=one.id if one.kind == "question" else None,
            )
            for one in run.waiting_for
        ]
        fields = {name: getattr(run, name) for name in own.OwnRunSummary.model_fields}
        return {**fields, "waiting_for": awaited}

    def _outcome(self, outcome: Outcome[Any] | None) -> own.OwnOutcome | None:
        if outcome is None:
            return None
        shown = replace(outcome, error=outcome.error and self.error(outcome.error))
        return own.OwnOutcome.model_validate(shown, from_attributes=True)


def without_corrections(messages: Sequence[Message], start: int = 0) -> list[tuple[int, Message]]:
    """Return messages with their places, but for invalid answers and Stepwell's replies to them."""

    def corrects(message: Message | None) -> bool:
        return message is not None and message.role == "user" and message.is_error

    pairs = enumerate(zip_longest(messages, messages[1:]), start)
    return [(place, one) for place, (one, after) in pairs if not (corrects(one) or corrects(after))]


def _ending(code: Code) -> str:
    return _ENDINGS.get(code, _ANY_OTHER_ENDING)
