"""What a workflow did before it was last resumed or forked.

A result that no longer stands changes the order of all that followed. So the code may ask for these
calls in any order, and each is given the result that it had, or goes on from where it was left.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from stepwell_shared.machine.history import Entry, Restart
from stepwell_workers.workflows.requests import Pool


@dataclass(eq=False)
class EarlierCall:
    """`last` is its latest result. If that stands, it is at `index` in the history."""

    name: str
    arguments: dict[str, Any]
    path: str
    step: str
    last: Entry | None = None
    index: int | None = None


class Earlier:
    """It covers the first `length` entries of a history, and none if that has no restart."""

    def __init__(self, history: Sequence[Entry] = ()) -> None:
        restarts = [index for index, entry in enumerate(history) if entry.restart]
        self.length = max(restarts, default=0)
        self.unasked: Pool[EarlierCall] = Pool()
        self.by_step: dict[str, EarlierCall] = {}
        for index, entry in enumerate(history[: self.length + 1] if restarts else ()):
            if entry.issue:
                self._add(entry)
            elif call := self.by_step.get(entry.step):
                is_void = entry.status == "unfinished" and entry.unfinished
                call.last, call.index = entry, None if is_void else index
            elif entry.restart:
                self._restart(entry.restart)

    def _add(self, entry: Entry) -> None:
        assert entry.issue
        for call, step, path in zip(entry.calls, entry.issue.steps, entry.issue.paths, strict=True):
            assert isinstance(call.arguments, dict)
            if step not in self.by_step:
                self.by_step[step] = EarlierCall(call.name, call.arguments, path, step)
                self.unasked.add(self.by_step[step])

    def _restart(self, restart: Restart) -> None:
        void = set(restart.void)
        for call in list(self.by_step.values()):
            if call.index in void:
                call.index = None
            is_over = call.index is not None and call.last and call.last.status != "withdrawn"
            if restart.is_fork and not is_over:
                # The original goes on with it. In the fork it is a new call.
                self.unasked.remove(self.by_step.pop(call.step))


def results_to_void(history: Sequence[Entry], fed: int) -> tuple[int, ...]:
    """Return the failures that a resume tries again: the uncaught, and those that no code saw."""
    since = Earlier(history).length
    issues = [entry.issue for entry in history[since:] if entry.issue]
    seen = max([fed, *(issue.fed for issue in issues)])
    uncaught = {step for issue in issues for step in issue.uncaught}
    return tuple(
        index
        for index, entry in enumerate(history)
        if entry.unfinished and (index >= seen or entry.step in uncaught)
    )
