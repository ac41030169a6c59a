"""Asking the person at the terminal about a call that waits."""

import json
import os
import select
import sys
import termios
from collections.abc import Callable
from typing import Any

from rich.text import Text

from stepwell.cli.display.phrases import labels
from stepwell.cli.display.terminal import counted, err, labelled, local_time, note, report, styled
from stepwell.cli.inputs import parse_json, sketch
from stepwell.client.resources.approvals import Approvals
from stepwell_broker.audit.acts import login_name
from stepwell_shared.errors import StepwellError, invalid_input
from stepwell_shared.records.approvals import Approval, Decision

LOOK_EVERY = 0.5


class Unanswered(Exception):
    """The terminal closed its input, or the time for the question ran out."""


def approval_lines(approval: Approval) -> list[Text]:
    """Nothing is cut short here: an approver must see all that they approve."""
    lines = _question_lines(approval) if approval.kind == "question" else _call_lines(approval)
    lines += (labelled(f"  {name} ", text) for name, text in labels(approval).items() if text)
    if (rule := approval.approvers) and approval.kind != "question":
        who = counted(rule.count, "vote") + (f" from group {rule.group}" if rule.group else "")
        lines.append(
            labelled("  needs ", who + ("" if rule.allow_submitter else ", not the submitter's"))
        )
    for vote in approval.votes:
        lines.append(
            labelled("  voted for by ", vote.actor + (f": {vote.reason}" if vote.reason else ""))
        )
    if approval.error:
        lines.append(labelled("  because ", approval.error, "red"))
    if approval.late_result is not None:
        lines.append(labelled("  it later returned ", approval.late_result))
    expiry = f"  run {approval.root_run_id}, expires {local_time(approval.expires_at)}"
    return [*lines, styled((expiry, "dim"))]


def _call_lines(approval: Approval) -> list[Text]:
    wish = " may or may not have run " if approval.kind == "doubt" else " wants to call "
    lines = [styled("  ", approval.agent, wish, (approval.tool, "bold yellow"))]
    fields = approval.input if isinstance(approval.input, dict) else {"input": approval.input}
    for name, value in fields.items():
        lines.append(styled("    ", (f"{_one_line(name)[1:-1]}: ", "cyan"), _one_line(value)))
    return lines


def _question_lines(question: Approval) -> list[Text]:
    lines = [labelled(f"  {question.agent} asks ", question.question or "", "bold yellow")]
    for number, option in enumerate(question.options or (), 1):
        lines.append(labelled(f"    {number}. ", option))
    if not _takes_text(question):
        lines.append(labelled("  answer like ", sketch(question.answer_schema or {})))
    return lines


def answer_in(question: Approval, typed: str) -> Any:
    """Read an answer as text or as JSON, whichever the question takes."""
    if _takes_text(question):
        return typed
    try:
        return parse_json("answer", typed, "")
    except StepwellError:
        # Such as a date, or a member of an enum, which people write without quotes.
        return typed


def _takes_text(question: Approval) -> bool:
    return (question.answer_schema or {}).get("type") == "string"


def how_to_decide(approval: Approval) -> str:
    if approval.kind == "question":
        return f"stepwell approvals answer {approval.id} ANSWER  (or reject)"
    if approval.kind == "doubt":
        return f"stepwell approvals resolve {approval.id} --result JSON | --retry | --end"
    return f"stepwell approvals approve {approval.id}  (or reject)"


class Prompt:
    """One request, asked until it is decided here or anywhere else."""

    def __init__(
        self, approvals: Approvals, approval: Approval, has_time: Callable[[], bool]
    ) -> None:
        self._approvals = approvals
        self._approval = approval
        self._has_time = has_time
        self._actor = login_name()

    def ask(self) -> bool:
        """Return whether it is decided. If not, it needs other people, or a group."""
        asking = {"approval": self._approve, "doubt": self._resolve, "question": self._answer}
        while True:
            # What was typed before the question appeared is no answer to it.
            termios.tcflush(sys.stdin, termios.TCIFLUSH)
            try:
                return not asking[self._approval.kind]().votes_missing
            except StepwellError as error:
                if error.code == "CONFLICT":
                    return True
                if error.code not in ("INVALID_INPUT", "LIMIT_EXCEEDED", "PERMISSION_DENIED"):
                    raise
                report(error, as_json=False)
                if error.code == "PERMISSION_DENIED":
                    return False

    def _answer(self) -> Decision:
        question = self._approval
        while not (typed := self._read("Your answer: ")):
            pass
        numbered = {str(number): one for number, one in enumerate(question.options or (), 1)}
        if typed not in numbered.values():
            typed = numbered.get(typed, typed)
        return self._approvals.answer(
            question.id, actor=self._actor, answer=answer_in(question, typed)
        )

    def _approve(self) -> Decision:
        approval, actor = self._approval, self._actor
        match self._choose("Approve?", "yes", "no", "edit"):
            case "no":
                reason = self._read("Reason, for the model (optional): ")
                return self._approvals.reject(approval.id, actor=actor, reason=reason)
            case choice:
                edit = self._edited() if choice == "edit" else None
                self._require_unchanged()
                return self._approvals.approve(
                    approval.id, actor=actor, input=edit, seen=approval.fingerprint
                )

    def _require_unchanged(self) -> None:
        """Another approver may have edited the call since it was shown."""
        latest = self._approvals.get(self._approval.id)
        if latest.fingerprint != self._approval.fingerprint:
            self._approval = latest
            for line in approval_lines(latest):
                note(line)
            raise invalid_input("approval", "it has changed, so nothing was decided. Look again.")

    def _resolve(self) -> Decision:
        id, actor = self._approval.id, self._actor
        note("  Look at the system that it touches before you answer.")
        match self._choose("Did it take effect?", "yes", "no: run it again", "end the run"):
            case "yes":
                typed = self._read("What it returned, as text or JSON: ")
                try:
                    result = parse_json("result", typed, "")
                except StepwellError:
                    result = typed or None
                return self._approvals.resolve(id, actor=actor, action="result", result=result)
            case "end the run":
                return self._approvals.resolve(id, actor=actor, action="end")
            case _:
                self._require_unchanged()
                return self._approvals.resolve(id, actor=actor, action="retry")

    def _edited(self) -> dict[str, Any]:
        note(("  Enter keeps a value. The call is approved after the last one.", "dim"))
        edit = dict(self._approval.input)
        for name, value in edit.items():
            if typed := self._read(f"  {_one_line(name)[1:-1]} [{_one_line(value)}]: "):
                is_text = isinstance(value, str) and not typed.startswith('"')
                edit[name] = (
                    typed if is_text else parse_json(name, typed, "Write it like the value shown.")
                )
        return edit

    def _choose(self, question: str, *choices: str) -> str:
        menu = ", ".join(f"[{choice[0]}]{choice[1:]}" for choice in choices)
        while True:
            typed = self._read(f"{question} {menu}: ").lower()
            for choice in choices:
                if typed and choice.startswith(typed):
                    return choice

    def _read(self, prompt: str) -> str:
        err.print(styled("  ", (prompt, "bold")), end="")
        line = b""
        try:
            while not line.endswith(b"\n"):
                while not select.select([sys.stdin], [], [], LOOK_EVERY)[0]:
                    # Raises CONFLICT once somebody else has decided.
                    self._approvals.get(self._approval.id)
                    if not self._has_time():
                        raise Unanswered
                if not (more := os.read(sys.stdin.fileno(), 65536)):
                    raise Unanswered
                line += more
        except BaseException:
            note()
            raise
        return line.decode(errors="replace").strip()


def _one_line(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
