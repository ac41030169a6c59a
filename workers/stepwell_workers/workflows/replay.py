"""A workflow's function, as far as its history has taken it.

The function is given the entries one at a time, and runs until it is idle after each. So where it
stands depends only on the history, and not on how that was read, nor on which worker wrote it: a
replay learns even of its own calls from the entries that record them.
"""

import asyncio
import ctypes
import threading
import time
from collections import deque
from collections.abc import Callable, Coroutine, Sequence
from contextvars import Context
from itertools import islice
from random import Random
from typing import Any

from stepwell_shared.definitions.context import in_a_workflow
from stepwell_shared.machine.history import Entry, Issue
from stepwell_workers.workflows.earlier import Earlier
from stepwell_workers.workflows.loop import Loop, NotInAWorkflow, Task
from stepwell_workers.workflows.requests import HANDLING, Pool, Request, in_words

_ROUNDS_OF_CANCELLING = 3


class Diverged(Exception):
    """The code doesn't ask for the calls that its history records."""


class Outdated(Diverged):
    """The run has taken a change that this code never asked about."""


class _Interrupted(BaseException):
    """Raised in code that has run past its time limit."""


class Replay:
    """`begin` makes the function's coroutine from the replay and the input, as JSON."""

    def __init__(self, begin: Callable[["Replay", str], Coroutine[Any, Any, Any]]) -> None:
        self._begin = begin
        self.loop = Loop()  # type: ignore[abstract]
        self.main: Task | None = None
        # How many entries it has read, and how many of them its code was still there to be given.
        self.position = self.fed = 0
        self.now = self.asked = 0
        self.unissued: Pool[Request] = Pool()
        self.open: dict[str, Request] = {}
        self.to_withdraw: dict[str, None] = {}
        self.new_changes: dict[str, None] = {}
        self.timeouts: dict[str, str] = {}
        # The steps of an earlier run's doubts that must be settled though the code is over.
        self.doubts: set[str] = set()
        self._changes: dict[str, bool] = {}
        self._known_changes: set[str] = set()
        self._is_outdated = False
        self._unread: deque[Entry] = deque()
        self._asked_by = [0]
        self.earlier = Earlier()
        self._timeouts_before: dict[str, str] = {}
        self._fed_before = self._epoch = 0
        self._seed = ""
        self._thread: int | None = None
        self._is_closed = self._has_doubts_alone = False

    @property
    def is_over(self) -> bool:
        return self.loop.failure is not None or (self.main is not None and self.main.done())

    @property
    def wake_at(self) -> int | None:
        due = self.loop.next_timer()
        return None if due is None else self._epoch + due

    @property
    def unchanged(self) -> tuple[str, ...]:
        return tuple(name for name, is_changed in self._changes.items() if not is_changed)

    def add(self, entries: Sequence[Entry], fed_before: int) -> None:
        """Queue the next entries. Some code has been given the history's first `fed_before`."""
        if not self.position:
            self.earlier = Earlier(entries)
            self.doubts = {one.step for one in self.earlier.unasked if one.is_in_doubt}
        self._unread += entries
        self._fed_before = fed_before
        for entry in entries:
            if entry.restart:
                self._timeouts_before |= entry.restart.timeouts
                for name in entry.restart.unchanged:
                    self._changes.setdefault(name, False)
            for name in entry.issue.changes if entry.issue else ():
                self._changes.setdefault(name, True)
                self.new_changes.pop(name, None)

    def read(self, seconds: float) -> bool:
        """Read what is queued, for about so long. Return whether that is all read."""
        self._thread, stop_at = threading.get_ident(), time.monotonic() + seconds
        try:
            while self._unread and time.monotonic() < stop_at:
                self._take(self._unread.popleft())
        finally:
            self._thread = None
        return not self._unread

    def next_requests(self, most: int) -> list[Request]:
        requests = list(islice(self.unissued, most))
        for request in requests:
            if not request.unfinished and (rival := self.earlier.rival_of(request)):
                raise Diverged(_both(in_words(rival.name, rival.arguments), rival.step, request))
        return requests

    def interrupt(self) -> None:
        """End code that doesn't yield, from another thread. Python has no other way to."""
        self.loop.failure = _Interrupted()
        if thread := self._thread:
            error = ctypes.py_object(_Interrupted)
            ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread), error)

    def close(self) -> None:
        """Unwind the tasks here, and not whenever they are collected. They can ask for nothing."""
        self._is_closed, self._thread = True, threading.get_ident()
        for _ in range(_ROUNDS_OF_CANCELLING):
            self.loop.failure = None
            for task in list(self.loop.tasks):
                task.cancel()
            self.loop.run_until_idle()
        self._thread = None

    # What the code asks of it.

    def task(self) -> Task:
        if (task := self.loop.current_task()) is None:
            raise NotInAWorkflow("use a Flow only in its workflow's own function and tasks.")
        return task

    def random(self) -> Random:
        # One for each task, since a resume may change the order in which they draw.
        task = self.task()
        if task.random is None or task.random[0] != self._seed:
            task.random = self._seed, Random(f"{self._seed} {task.path}")
        return task.random[1]

    def changed(self, name: str) -> bool:
        self._known_changes.add(name)
        if name not in self._changes:
            self._changes[name] = self.position >= self._fed_before
            if self._changes[name]:
                self.new_changes[name] = None
        return self._changes[name]

    async def ask(self, request: Request) -> Entry:
        """Return a call's result. A cancel withdraws the call, and waits to see if it could."""
        task = self.task()
        if self._is_closed:
            raise asyncio.CancelledError
        self.asked += 1
        self._register(request, task)
        while request.result is None:
            request.waiter = self.loop.create_future()
            try:
                await request.waiter
            except asyncio.CancelledError:
                if self._is_closed:
                    raise
                request.is_cancelled = True
                task.cancelled_by = self.loop.fired or task.cancelled_by
                if self.open.get(request.step) is request:
                    self.to_withdraw[request.step] = None
        if request.result.status == "withdrawn":
            if task.cancelled_by:
                self.timeouts[request.step] = task.cancelled_by
            raise asyncio.CancelledError
        if request.is_cancelled:
            self.loop.call_soon(_cancel_again, task, task.cancelling())
        return request.result

    # What the history tells it.

    def _take(self, entry: Entry) -> None:
        is_recent = self.position >= self.earlier.length
        if is_recent:
            self.doubts.discard(entry.step)
        if entry.issue:
            self._is_outdated |= not self._known_changes.issuperset(entry.issue.changes)
            if is_recent:
                self._match(entry, entry.issue)
        elif not self.is_over:
            self._feed(entry)
            self.loop.run_until_idle(lambda: self.is_over)
            self.fed = self.position + 1
        if is_recent and self.doubts and self.is_over and not self._has_doubts_alone:
            self._keep_to_doubts()
        self.position += 1
        self._asked_by.append(self.asked)

    def _keep_to_doubts(self) -> None:
        """The code has ended without some call that was in doubt. Ask about that all the same."""
        self._has_doubts_alone, self.unissued = True, Pool()
        for call in self.earlier.by_step.values():
            if call.step in self.doubts and call.step not in self.open:
                request = Request(call.name, call.arguments, call.path, step=call.step)
                self._go_on_with(request, call.last)
        if self.unissued:
            self.to_withdraw |= {step: None for step in self.open if step not in self.doubts}
        else:
            # They are in the pending queue, and the run's end says so.
            self.doubts.clear()

    def _feed(self, entry: Entry) -> None:
        self._seed = entry.seed or self._seed
        if self.main is None:
            self.loop.salt(entry.seed)
            self._epoch, context = entry.at, Context()
            context.run(in_a_workflow.set, True)
            self.main = self.loop.start(self._begin(self, entry.content), "", context=context)
        elif entry.restart:
            # Its timers stand still for as long as it had ended.
            self._epoch += max(0, entry.at - self.now)
        self.now = max(self.now, entry.at)
        self.loop.now = self.now - self._epoch
        if entry.step:
            # Timers that were due go first: the result came after them.
            self.loop.run_until_idle(lambda: self.is_over)
            self._deliver(entry)

    def _deliver(self, entry: Entry) -> None:
        if self.position < self.earlier.length:
            earlier = self.earlier.by_step.get(entry.step)
            if earlier is None or earlier.index != self.position:
                return
        if request := self.open.pop(entry.step, None):
            self.to_withdraw.pop(entry.step, None)
            self._settle(request, entry)

    def _settle(self, request: Request, entry: Entry) -> None:
        if entry.status == "withdrawn" and not request.is_cancelled:
            timer = self._timeouts_before.get(entry.step)
            if timer and self.loop.hasten(timer):
                # It is reached later than it was, but the code has gone on from its timeout.
                self.loop.call_later(0, self._settle, request, entry)
            else:
                # What had it withdrawn no longer stands.
                self._go_on_with(request, entry)
        elif entry.status != "unfinished" or not entry.unfinished:
            request.result = entry
            if request.waiter and not request.waiter.done():
                request.waiter.set_result(None)

    def _go_on_with(self, request: Request, last: Entry | None) -> None:
        request.unfinished = last.unfinished if last else None
        self.unissued.add(request)

    def _register(self, request: Request, task: Task) -> None:
        request.follows = task.took_over
        earlier = self.earlier.unasked.take(request.name, request.arguments, request.path)
        if earlier is None:
            self.unissued.add(request)
            return
        request.step = earlier.step
        if not request.path.endswith(HANDLING):
            task.took_over = earlier.step
        if earlier.index is None:
            self._go_on_with(request, earlier.last)
        elif earlier.index < self.position:
            # In their old order, so that a race has its old winner.
            self.loop.call_when_idle(earlier.index, self._settle, request, earlier.last)
        else:
            self.open[request.step] = request

    def _match(self, entry: Entry, issue: Issue) -> None:
        kind = Outdated if self._is_outdated else Diverged
        for call, step, path in zip(entry.calls, issue.steps, issue.paths, strict=True):
            if (request := self.unissued.take(call.name, call.arguments, path)) is None:
                instead = self.unissued.at(path) or next(iter(self.unissued), None)
                raise kind(_both(in_words(call.name, call.arguments), step, instead))
            request.step, self.open[step] = step, request
            if request.is_cancelled:
                self.to_withdraw[step] = None
        for step in issue.withdrawn:
            self.to_withdraw.pop(step, None)
        if issue.asked and (asked := self._asked_by[issue.fed]) != issue.asked:
            extra = next(iter(self.unissued), None) if asked > issue.asked else None
            also = f", such as {in_words(extra.name, extra.arguments)}," if extra else ""
            last = in_words(entry.calls[-1].name, entry.calls[-1].arguments) if entry.calls else ""
            raise kind(
                f"the code asks for {asked:,} calls{also} where the run asked for "
                f"{issue.asked:,}{last and ', up to ' + last}."
            )


def _cancel_again(task: Task, requests: int) -> None:
    """Cancel what a task awaits next, unless it has left the `timeout` that cancelled it."""
    if requests and task.cancelling() >= requests and task.cancel():
        task.uncancel()


def _both(recorded: str, step: str, instead: Request | None) -> str:
    asked = in_words(instead.name, instead.arguments) if instead else "no such call"
    return f"step {step} was {recorded}, and the code now asks for {asked}."
