"""Asking the person at the terminal about a call that waits."""

import getpass
import json
import os
import select
import sys
import termios
from collections.abc import Callable
from typing import Any

from rich.text import Text

from stepwell.cli.display.terminal import err, labelled, local_time, note, report, styled
from stepwell.cli.inputs import parse_json
from stepwell.client.approvals import Approvals
from stepwell_shared.errors import StepwellError
from stepwell_shared.records.approvals import Approval

LOOK_EVERY = 0.5


class Unanswered(Exception):
    """The terminal closed its input, or the time for the question ran out."""


def login_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return f"uid {os.getuid()}"


def approval_lines(approval: Approval) -> list[Text]:
    """Nothing is cut short here: an approver must see all that they approve."""
    in_doubt = approval.kind == "doubt"
    wish = " may or may not have run " if in_doubt else " wants to call "
    lines = [styled("  ", approval.agent, wish, (approval.tool, "bold yellow"))]
    fields = approval.input if isinstance(approval.input, dict) else {"input": approval.input}
    for name, value in fields.items():
        lines.append(styled("    ", (f"{_one_line(name)[1:-1]}: ", "cyan"), _one_line(value)))
    if approval.error:
        lines.append(labelled("  because ", approval.error, "red"))
    if approval.late_result is not None:
        lines.append(labelled("  it later returned ", approval.late_result))
    expiry = f"  run {approval.root_run_id}, expires {local_time(approval.expires_at)}"
    return [*lines, styled((expiry, "dim"))]


def how_to_decide(approval: Approval) -> str:
    if approval.kind == "doubt":
        return f"stepwell approvals resolve {approval.id} --result JSON | --retry | --end"
    return f"stepwell approvals approve {approval.id}  (or reject)"


class Question:
    """One approval, asked until it is decided here or anywhere else."""

    def __init__(
        self, approvals: Approvals, approval: Approval, has_time: Callable[[], bool]
    ) -> None:
        self._approvals = approvals
        self._approval = approval
        self._has_time = has_time
        self._actor = login_name()

    def ask(self) -> None:
        while True:
            # What was typed before the question appeared is no answer to it.
            termios.tcflush(sys.stdin, termios.TCIFLUSH)
            try:
                self._resolve() if self._approval.kind == "doubt" else self._approve()
                return
            except StepwellError as error:
                if error.code == "CONFLICT":
                    return
                if error.code not in ("INVALID_INPUT", "LIMIT_EXCEEDED"):
                    raise
                report(error, as_json=False)

    def _approve(self) -> None:
        id, actor = self._approval.id, self._actor
        match self._choose("Approve?", "yes", "no", "edit"):
            case "yes":
                self._approvals.approve(id, actor=actor)
            case "no":
                reason = self._read("Reason, for the model (optional): ")
                self._approvals.reject(id, actor=actor, reason=reason)
            case "edit":
                self._approvals.approve(id, actor=actor, input=self._edited())

    def _resolve(self) -> None:
        id, actor = self._approval.id, self._actor
        note("  Look at the system that it touches before you answer.")
        match self._choose("Did it take effect?", "yes", "no: run it again", "end the run"):
            case "yes":
                typed = self._read("What it returned, as text or JSON: ")
                try:
                    result = parse_json("result", typed, "")
                except StepwellError:
                    result = typed
                self._approvals.resolve(id, actor=actor, action="result", result=result)
            case "end the run":
                self._approvals.resolve(id, actor=actor, action="end")
            case _:
                self._approvals.resolve(id, actor=actor, action="retry")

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
