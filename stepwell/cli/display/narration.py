"""A run's progress: a line for each step that ends, a spinner for those under way, and its text."""

import time
from datetime import datetime
from typing import NamedTuple

from rich.console import Group
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from stepwell.cli.display.calls import Calls
from stepwell.cli.display.phrases import awaited, cost, tokens
from stepwell.cli.display.terminal import Piece, brief, counted, duration, err, note, styled
from stepwell_shared import ids
from stepwell_shared.records.approvals import PAST_TENSE
from stepwell_shared.records.outcomes import Event
from stepwell_shared.records.usage import Usage
from stepwell_shared.records.waits import Awaited

MOST_SPINNERS = 8
# Past so many lines, a workflow's steps that go well are only counted, once in so many seconds.
MOST_LINES = 100
COUNT_SECONDS = 5
_MARKS = {
    "ok": ("✓", "green"),
    "succeeded": ("✓", "green"),
    "retrying": ("↻", "yellow"),
    "in_doubt": ("?", "yellow"),
}


class UnderWay(NamedTuple):
    depth: int
    label: Text
    since: datetime


class Narration:
    """All of it goes to standard error. `streamed` is the text shown of the answer so far."""

    def __init__(self, calls: Calls) -> None:
        self.streamed = ""
        self._calls = calls
        self._under_way: dict[tuple[str, str], UnderWay] = {}
        self._mentioned: set[tuple[str, str]] = set()
        self._has_a_workflow = False
        self._lines = self._untold = 0
        self._counted_at = time.monotonic()
        self._live: Live | None = None
        self._mid_line = False

    def tell(self, run_id: str, depth: int, event: Event) -> None:
        data = event.data
        self._has_a_workflow |= bool(ids.branch_of(data.get("step", "")))
        if self._is_only_counted(run_id, event):
            return
        match event.type.split("."):
            case ["output", verb] if depth == 0:
                self._stream(verb, data.get("text", ""))
            case ["delegate", "started"]:
                self.line(depth, ("→ ", "cyan"), self._label(run_id, event))
            case ["model" | "tool", "started"]:
                step = UnderWay(depth, self._label(run_id, event), event.at)
                self._under_way[run_id, data["step"]] = step
            case ["model" | "tool" | "delegate", _]:
                self._end(run_id, depth, event)
            case ["wait", "started"] if data["kind"] != "question":
                wait = Awaited(data["kind"], data["subject"], datetime.fromisoformat(data["until"]))
                self.line(depth, ("… ", "yellow"), f"waits for {awaited(wait)}")
            case ["wait", "refused"]:
                self.line(depth, ("✗ ", "red"), f"refused what came: {brief(data['error'], 200)}")
            case ["wait", "completed"] if data["status"] in ("ok", "expired"):
                is_ok = data["status"] == "ok"
                mark = ("✓ ", "green") if is_ok else ("✗ ", "red")
                self.line(depth, mark, "the wait is over" if is_ok else "the wait timed out")
            case ["agent", "changed"]:
                self.line(depth, ("⇄ ", "cyan"), (data["agent"], "bold"), " takes over")
            case ["run", "steered"]:
                self.line(depth, ("• ", "yellow"), "a message came for its next model call")
            case ["run", "paused"]:
                wait = Awaited("budget", data["budget"], datetime.fromisoformat(data["until"]))
                self.line(depth, ("… ", "yellow"), f"waits for {awaited(wait)}")
            case ["approval", "voted"]:
                vote = f"{brief(data['actor'])} voted for it, and {data['missing']} more must"
                self.line(depth, ("• ", "yellow"), vote)
            case ["approval", "resolved"]:
                self._calls.note_decisions(data["id"])
                verdict = f"{PAST_TENSE[data['action']]} by {brief(data['actor'])}"
                self.line(depth, ("• ", "yellow"), verdict)

    def show_waiting(self, otherwise: str, is_slow: bool) -> None:
        """Show what is under way. Where nothing can spin, only slow steps are mentioned."""
        if self._mid_line:
            return
        self._tell_count(when_due=True)
        if not err.is_terminal or err.is_dumb_terminal:
            for key, step in self._under_way.items():
                if is_slow and key not in self._mentioned and not self._is_long:
                    self._mentioned.add(key)
                    self.line(step.depth, "… ", step.label)
            return
        steps = list(self._under_way.values())[:MOST_SPINNERS]
        labels = [styled("  " * step.depth, step.label) for step in steps]
        labels = labels or [styled((otherwise, "dim"))]
        if self._live is None:
            self._live = Live(
                console=err, transient=True, redirect_stdout=False, redirect_stderr=False
            )
            self._live.start()
        self._live.update(Group(*map(_spinner, labels)))

    def line(self, depth: int, *pieces: Piece) -> None:
        if self._mid_line:
            self.pause()
        self._lines += 1
        note("  " * depth, *pieces)

    def pause(self) -> None:
        """Leave the cursor at the start of a clear line, for somebody else to write on."""
        self._tell_count(when_due=False)
        if self._live:
            self._live.stop()
            self._live = None
        if self._mid_line:
            self._mid_line = False
            note()

    @property
    def _is_long(self) -> bool:
        return self._has_a_workflow and self._lines >= MOST_LINES

    def _is_only_counted(self, run_id: str, event: Event) -> bool:
        kind, _, verb = event.type.partition(".")
        if not self._is_long or kind not in ("model", "tool", "delegate", "wait"):
            return False
        if verb == "completed" and event.data.get("status", "ok") in ("ok", "succeeded"):
            self._under_way.pop((run_id, event.data["step"]), None)
            self._untold += 1
            self._tell_count(when_due=True)
            return True
        # A wait for the outside world is told, since somebody may have to end it.
        return verb == "started" and (kind == "delegate" or event.data.get("kind") == "sleep")

    def _tell_count(self, when_due: bool) -> None:
        is_due = time.monotonic() - self._counted_at > COUNT_SECONDS
        if self._untold and (is_due or not when_due):
            untold, self._untold, self._counted_at = self._untold, 0, time.monotonic()
            self.line(0, ("✓ ", "green"), counted(untold, "more step"))

    def _stream(self, verb: str, text: str) -> None:
        if verb == "delta":
            if self._live:
                self.pause()
            err.print(styled(text), end="")
            self.streamed += text
            self._mid_line = not text.endswith("\n")
            return
        if verb == "withheld":
            self.line(0, ("A guard has withheld the rest of this text.", "yellow"))
        elif self.streamed:
            self.line(0, ("(The text above is not the answer.)", "dim"))
        self.streamed = ""

    def _label(self, run_id: str, event: Event) -> Text:
        data = event.data
        if "model" in data:
            return styled(
                ("summary by " if data["step"][0] == "s" else "model ", "dim"), data["model"]
            )
        if "tool" not in data:
            input = ids.branch_of(data["step"]) and self._calls.input(run_id, data["step"])
            return styled((data["agent"], "bold"), (input and f" {input}", "cyan"))
        arguments = self._calls.input(run_id, data["call_id"])
        return styled(("tool ", "dim"), brief(data["tool"]), " ", (arguments, "cyan"))

    def _end(self, run_id: str, depth: int, event: Event) -> None:
        data = event.data
        began = self._under_way.pop((run_id, data["step"]), None)
        self._mentioned.discard((run_id, data["step"]))
        status = data.get("status", "error" if event.type == "model.failed" else "ok")
        if event.type == "model.completed" and depth == 0 and self.streamed:
            # Its text stands for it, so that an answer is the last thing on the screen.
            self.pause()
            return
        mark, style = _MARKS.get(status, ("✗", "red"))
        figures = [
            duration((event.at - began.since).total_seconds()) if began else "",
            tokens(Usage(**data.get("usage", {}))),
            cost(data["cost_micros"], data.get("unconfirmed", False))
            if data["cost_micros"]
            else "",
        ]
        line = styled((f"{mark} ", style), began.label if began else self._label(run_id, event))
        if any(figures):
            line.append(f"  {' · '.join(filter(None, figures))}", "dim")
        if mark != "✓":
            line.append(styled("  ", (brief(self._why(run_id, event, status), 200), style)))
        self.line(depth, line)

    def _why(self, run_id: str, event: Event, status: str) -> str:
        data = event.data
        if event.type == "model.failed":
            return f"{data['reason']}: {data['message']}"
        if status == "error" and (said := self._calls.error(run_id, data["call_id"])):
            return said
        return status.replace("_", " ")


def _spinner(label: Text) -> Spinner:
    spinner = Spinner("dots", label, style="cyan")
    # On one clock, so that a spinner that replaces another turns on from the same frame.
    spinner.start_time = 0
    return spinner
