"""A handle on one run."""

import math
import time
from collections.abc import Iterator
from functools import partial
from typing import Any, Generic, TypeVar, Unpack

from msgspec.structs import replace

from stepwell_broker.commit.cancels import cancel_run
from stepwell_broker.files.reading import files_of_run, read_file
from stepwell_broker.redis.store import Store
from stepwell_broker.runs import events
from stepwell_broker.runs.following import readers
from stepwell_broker.runs.records import no_such_run, read_run
from stepwell_broker.runs.reports import runs as reports
from stepwell_broker.runs.reports.runs import RunReport
from stepwell_broker.submit.restarts import RestartOptions, fork_run, resume_run
from stepwell_broker.submit.steering import steer
from stepwell_shared.errors import StepwellError, invalid_input
from stepwell_shared.files.file import File, reading_from
from stepwell_shared.ids import is_run_id
from stepwell_shared.records.files import FileInfo
from stepwell_shared.records.outcomes import Event, Outcome, Status
from stepwell_shared.values import BadValue, Shape

Out = TypeVar("Out")


class Countdown:
    """How long is left of a wait for a run."""

    def __init__(self, run_id: str, timeout: float | None) -> None:
        if timeout is not None and not (isinstance(timeout, int | float) and timeout >= 0):
            raise invalid_input("timeout", "give a number of seconds, or None to wait for ever.")
        self._run_id, self._timeout = run_id, timeout
        self._until = time.monotonic() + (math.inf if timeout is None else timeout)

    @property
    def left(self) -> float:
        return self._until - time.monotonic()

    def check(self) -> None:
        if self.left <= 0:
            raise TimeoutError(
                f"run {self._run_id} has not ended in {self._timeout} s. It goes on."
            )


def check_after(after: object) -> None:
    if type(after) is not int or not 0 <= after < 2**63:
        raise invalid_input("after", "give the number of an event, or 0 for all.")


class _FilesOf:
    """A run's files, for which nothing is read until one is used."""

    def __init__(self, store: Store, run_id: str) -> None:
        self._open = partial(files_of_run, store, run_id)

    def info(self, file_id: str) -> FileInfo:
        return self._open().info(file_id)

    def read(self, file_id: str) -> bytes:
        return self._open().read(file_id)


class Run(Generic[Out]):
    """A run that was submitted. It holds nothing open, and the run goes on without it."""

    def __init__(self, store: Store, run_id: str, output: Shape[Out] | None = None) -> None:
        if not is_run_id(run_id):
            raise no_such_run(run_id)
        self.id = run_id
        """What `client.run` takes, in any process, to make another handle."""
        self._store = store
        self._output = output

    def __repr__(self) -> str:
        return f"<Run {self.id}>"

    def result(self, timeout: float | None = None) -> Outcome[Out]:
        """Wait for the outcome. A run that failed raises nothing: its outcome says so.

        Args:
            timeout: Seconds until TimeoutError, which leaves the run going. None waits for ever.
        """
        wait = Countdown(self.id, timeout)
        while True:
            _, outcome = readers.read(self._store, self.id, events.PAST_ALL_EVENTS, wait.left)
            if outcome:
                return self._typed(outcome)
            wait.check()

    def events(self, after: int = 0, *, timeout: float | None = None) -> Iterator[Event]:
        """Follow the run's events to its end.

        Args:
            after: The number of the last event already seen. 0 gives them all.
            timeout: Seconds in all until TimeoutError. None waits for ever.
        """
        check_after(after)
        return self._follow(after, Countdown(self.id, timeout))

    def status(self) -> Status:
        """Return where the run stands now, without waiting."""
        read = partial(read_run, run_id=self.id)
        return self._store.read_replicated(read, lambda run: run.ended).status

    def inspect(self, *, children: bool = True) -> RunReport:
        """Return the run in full: messages, steps, costs, decisions and children.

        Args:
            children: False leaves out the children's own reports, of which there may be thousands.
        """
        read = partial(reports.inspect, run_id=self.id, with_children=children)
        return self._store.read_replicated(read, _is_relied_on)

    def file(self, file_id: str) -> File:
        """Read a file of the run's tree or session. Raise NOT_FOUND for any other."""
        return read_file(files_of_run(self._store, self.id), file_id)

    def cancel(self) -> bool:
        """Have the run and its children end. Return False if it had ended already."""
        return cancel_run(self._store.replicated(), self.id, "the run was cancelled.")

    def steer(self, text: str) -> None:
        """Add a user's message before the run's next model call, through its input guards.

        One that comes during the final call gets one more. On an ended run it raises CONFLICT.
        """
        steer(self._store, self.id, text)

    def resume(self, **options: Unpack[RestartOptions]) -> "Run[Out]":
        """Go on, as a new run, from where this one failed, or was blocked, cancelled or in doubt.

        No finished call is made again. Resuming twice gives the same new run.

        Args:
            limits: In place of those of the submit. What was spent and called counts against them.
            budgets: In place of those of the submit.
            headers: For its tools. The submit's were erased when this run ended.
        """
        return Run(self._store, resume_run(self._store, self.id, options), self._output)

    def fork(self, at: str, **options: Unpack[RestartOptions]) -> "Run[Out]":
        """Start a new run, in no session, from the history before a step, under today's code.

        In it, every call that is not declared "none" or "read" needs approval.

        Args:
            at: The `id` of one of the steps that `inspect` lists.
            limits: In place of those of the submit.
            budgets: In place of those of the submit.
            headers: For its tools.
        """
        return Run(self._store, fork_run(self._store, self.id, at, options), self._output)

    def _follow(self, after: int, wait: Countdown) -> Iterator[Event]:
        while True:
            happened, outcome = readers.read(self._store, self.id, after, wait.left)
            yield from happened
            if outcome:
                return
            if happened:
                after = happened[-1].number
            else:
                wait.check()

    def _typed(self, outcome: Outcome[Any]) -> Outcome[Out]:
        if self._output is None or outcome.status != "succeeded":
            return outcome
        try:
            with reading_from(_FilesOf(self._store, self.id)):
                return replace(outcome, output=self._output.load(outcome.output))
        except BadValue as problem:
            raise StepwellError(
                "INVALID_OUTPUT",
                f"run {self.id} succeeded, but its output doesn't fit this copy of the agent: "
                f"{problem} Read it untyped with client.run(id).",
            ) from None


def _is_relied_on(report: RunReport) -> bool:
    shown = (report.outcome, report.pending_approvals, report.decisions)
    return any(shown) or any(map(_is_relied_on, report.children))
