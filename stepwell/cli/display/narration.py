"""A run's progress: a line for each step that ends, a spinner for those under way, and its text."""

from collections.abc import Callable
from datetime import datetime
from typing import NamedTuple

from rich.console import Group
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from stepwell.cli.display.reports import awaited, call_arguments, cost, tokens
from stepwell.cli.display.terminal import Piece, brief, duration, err, note, styled
from stepwell_broker.runs.reports import RunReport
from stepwell_shared.records.approvals import PAST_TENSE
from stepwell_shared.records.outcomes import Event
from stepwell_shared.records.usage import Usage
from stepwell_shared.records.waits import Awaited

MOST_SPINNERS = 8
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

    def __init__(self, inspect: Callable[[str], RunReport]) -> None:
        self.streamed = ""
        self._inspect = inspect
        self._under_way: dict[tuple[str, str], UnderWay] = {}
        self._mentioned: set[tuple[str, str]] = set()
        self._arguments: dict[str, object] = {}
        self._live: Live | None = None
        self._mid_line = False

    def tell(self, run_id: str, depth: int, event: Event) -> None:
        data = event.data
        match event.type.split("."):
            case ["output", verb] if depth == 0:
                self._stream(verb, data.get("text", ""))
            case ["delegate", "started"]:
                self.line(depth, ("→ ", "cyan"), (data["agent"], "bold"))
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
            case ["run", "paused"]:
                wait = Awaited("budget", data["budget"], datetime.fromisoformat(data["until"]))
                self.line(depth, ("… ", "yellow"), f"waits for {awaited(wait)}")
            case ["approval", "voted"]:
                vote = f"{brief(data['actor'])} voted for it, and {data['missing']} more must"
                self.line(depth, ("• ", "yellow"), vote)
            case ["approval", "resolved"]:
                # An approver may have changed a call's input.
                self._arguments.clear()
                verdict = f"{PAST_TENSE[data['action']]} by {brief(data['actor'])}"
                self.line(depth, ("• ", "yellow"), verdict)

    def show_waiting(self, otherwise: str, is_slow: bool) -> None:
        """Show what is under way. Where nothing can spin, only slow steps are mentioned."""
        if self._mid_line:
            return
        if not err.is_terminal or err.is_dumb_terminal:
            for key, step in self._under_way.items():
                if is_slow and key not in self._mentioned:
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
        note("  " * depth, *pieces)

    def pause(self) -> None:
        """Leave the cursor at the start of a clear line, for somebody else to write on."""
        if self._live:
            self._live.stop()
            self._live = None
        if self._mid_line:
            self._mid_line = False
            note()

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
            return styled(("model ", "dim"), data["model"])
        if "tool" not in data:
            return styled((data["agent"], "bold"))
        if data["call_id"] not in self._arguments:
            self._arguments |= call_arguments(self._inspect(run_id))
        arguments = brief(self._arguments.get(data["call_id"], ""), 60)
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
        if status == "error":
            for message in self._inspect(run_id).messages:
                if message.call_id == data["call_id"]:
                    return message.content
        return status.replace("_", " ")


def _spinner(label: Text) -> Spinner:
    spinner = Spinner("dots", label, style="cyan")
    # On one clock, so that a spinner that replaces another turns on from the same frame.
    spinner.start_time = 0
    return spinner
