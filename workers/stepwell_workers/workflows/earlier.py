"""What a workflow did before it was last resumed or forked.

A result that no longer stands changes the order of all that followed. So the code may ask for these
calls in any order, and each is given the result that it had, or goes on from where it was left.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from typing import Any

from stepwell_shared.machine.history import Entry, Restart
from stepwell_shared.values import to_json
from stepwell_workers.workflows.requests import HANDLING, Pool, Request

_UUID_OR_TIME = re.compile(
    r"[0-9a-f]{8}-?(?:[0-9a-f]{4}-?){3}[0-9a-f]{12}|\d{4}-\d\d-\d\d[T ]\d\d:[\d:.]+"
)


@dataclass(eq=False)
class EarlierCall:
    """`last` is its latest result. If that stands, it is at `index` in the history.

    `followers` are the calls that its task asked for next: in handling an exception, and after.
    """

    name: str
    arguments: dict[str, Any]
    path: str
    step: str
    last: Entry | None = None
    index: int | None = None
    followers: list["EarlierCall"] = field(default_factory=list)
    is_in_doubt: bool = False
    is_before_a_fork: bool = False


class Earlier:
    """It covers the first `length` entries of a history, and none if that has no restart."""

    def __init__(self, history: Sequence[Entry] = ()) -> None:
        restarts = [index for index, entry in enumerate(history) if entry.restart]
        self.length = max(restarts, default=0)
        self.unasked: Pool[EarlierCall] = Pool()
        self.by_step: dict[str, EarlierCall] = {}
        # What the code has been given in this replay, and may have been given otherwise before.
        self.uuids_drawn: set[str] = set()
        self.has_told_the_time = False
        # Each task's latest call and its place, and by their paths the calls that follow none.
        self._latest: dict[str, tuple[EarlierCall, int]] = {}
        self._first: dict[str, list[EarlierCall]] = {}
        for index, entry in enumerate(history[: self.length + 1] if restarts else ()):
            if entry.issue:
                self._add(entry)
            elif call := self.by_step.get(entry.step):
                is_void = entry.status == "unfinished" and entry.unfinished
                call.last, call.index = entry, None if is_void else index
                is_new = entry.ending is not None and entry.ending.status == "outcome_unknown"
                left = entry.unfinished
                call.is_in_doubt = bool(
                    is_void and left and (is_new or left.call.uncertain or call.is_in_doubt)
                )
            elif entry.restart:
                self._restart(entry.restart)
        # What followed a failure that is now tried again may be reached by any task.
        self._stranded = [
            one
            for call in self.by_step.values()
            if call.index is None
            for one in call.followers
            if not one.path.endswith(HANDLING)
        ]

    def rival_of(self, request: Request) -> EarlierCall | None:
        """Return a write that a new call may be, with a time or a count that is now otherwise."""
        before = self.by_step.get(request.follows)
        followers = before.followers if before else ()
        alike = self._alike_but_for_draws(request)
        for one in chain(followers, self._first.get(request.path, ()), self._stranded, alike):
            is_alike = one.path.endswith(HANDLING) == request.path.endswith(HANDLING)
            is_a_write = one.last is not None and one.last.took_effect
            if is_alike and is_a_write and one.name == request.name and one in self.unasked:
                return one
        return None

    def lookalike_of(self, request: Request) -> EarlierCall | None:
        """Return a write, not yet asked for again, that alone has a value of a new call's."""
        for value in _values(request.arguments, request.name) if self.unasked else ():
            match self._writes_by_value.get(value):
                case [call] if call in self.unasked:
                    return call
        return None

    @cached_property
    def _writes_by_value(self) -> dict[tuple[str, object], list[EarlierCall]]:
        found: dict[tuple[str, object], list[EarlierCall]] = {}
        for call in self.by_step.values():
            if call.last and call.last.took_effect and not call.path.endswith(HANDLING):
                for value in {*_values(call.arguments, call.name)}:
                    found.setdefault(value, []).append(call)
        return found

    def _alike_but_for_draws(self, request: Request) -> Iterator[EarlierCall]:
        if not self.unasked:
            return
        own = _UUID_OR_TIME.findall(to_json(request.arguments))
        is_drawn = [
            self.has_told_the_time if ":" in one else one.replace("-", "") in self.uuids_drawn
            for one in own
        ]
        for call in self._by_likeness.get(_likeness(request), ()) if any(is_drawn) else ():
            its = _UUID_OR_TIME.findall(to_json(call.arguments)) if call in self.unasked else ()
            if its and all(drawn or a == b for drawn, a, b in zip(is_drawn, own, its, strict=True)):
                yield call

    @cached_property
    def _by_likeness(self) -> dict[str, list[EarlierCall]]:
        found: dict[str, list[EarlierCall]] = {}
        for call in self.unasked:
            found.setdefault(_likeness(call), []).append(call)
        return found

    def _add(self, entry: Entry) -> None:
        assert entry.issue
        for call, step, path in zip(entry.calls, entry.issue.steps, entry.issue.paths, strict=True):
            assert isinstance(call.arguments, dict)
            if step not in self.by_step:
                self.by_step[step] = EarlierCall(call.name, call.arguments, path, step)
                self.unasked.add(self.by_step[step])
            self._link(self.by_step[step], path)

    def _link(self, call: EarlierCall, path: str) -> None:
        task, _, place = path.removesuffix(HANDLING).partition("#")
        before, its_place = self._latest.pop(task, (None, 0))
        if before and its_place + 1 == int(place):
            before.followers.append(call)
        else:
            before = None
            self._first.setdefault(path, []).append(call)
        if latest := before if path.endswith(HANDLING) else call:
            self._latest[task] = latest, int(place)

    def _restart(self, restart: Restart) -> None:
        void = set(restart.void)
        self._latest.clear()
        for call in list(self.by_step.values()):
            if call.index in void:
                call.index = None
            is_over = call.index is not None and call.last and call.last.status != "withdrawn"
            call.is_before_a_fork |= restart.is_fork
            if call.is_before_a_fork and not is_over:
                # The original goes on with it. In the fork it is a new call.
                self.unasked.remove(self.by_step.pop(call.step))


def _values(value: object, place: str) -> Iterator[tuple[str, object]]:
    """Yield the texts and numbers in some arguments, each with its field."""
    if isinstance(value, dict):
        for name, member in value.items():
            yield from _values(member, f"{place}.{name}")
    elif isinstance(value, list):
        for member in value:
            yield from _values(member, place)
    elif value and value is not True:
        yield place, value


def _likeness(call: EarlierCall | Request) -> str:
    return call.name + _UUID_OR_TIME.sub("\0", to_json(call.arguments))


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
