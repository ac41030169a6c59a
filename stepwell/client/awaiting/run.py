"""`Run` for asyncio."""

from collections.abc import AsyncIterator
from typing import Generic, TypeVar, Unpack

from stepwell.client.awaiting.threads import awaited
from stepwell.client.run import Countdown, Run, check_after
from stepwell_broker.runs.events import PAST_ALL_EVENTS
from stepwell_broker.runs.following.readers import read_async
from stepwell_broker.runs.reports.runs import RunReport
from stepwell_broker.submit.restarts import RestartOptions
from stepwell_shared.files.file import File
from stepwell_shared.records.outcomes import Event, Outcome, Status

Out = TypeVar("Out")


class AsyncRun(Generic[Out]):
    """A `Run` whose methods are awaited."""

    def __init__(self, run: Run[Out]) -> None:
        self.id = run.id
        """What `client.run` takes, in any process, to make another handle."""
        self._run = run

    def __repr__(self) -> str:
        return f"<AsyncRun {self.id}>"

    async def result(self, timeout: float | None = None) -> Outcome[Out]:
        """Wait for the outcome. A run that failed raises nothing: its outcome says so.

        Args:
            timeout: Seconds until TimeoutError, which leaves the run going. None waits for ever.
        """
        wait = Countdown(self.id, timeout)
        while True:
            _, outcome = await read_async(self._run._store, self.id, PAST_ALL_EVENTS, wait.left)
            if outcome:
                return self._run._typed(outcome)
            wait.check()

    def events(self, after: int = 0, *, timeout: float | None = None) -> AsyncIterator[Event]:
        """Follow the run's events to its end.

        Args:
            after: The number of the last event already seen. 0 gives them all.
            timeout: Seconds in all until TimeoutError. None waits for ever.
        """
        check_after(after)
        return self._follow(after, Countdown(self.id, timeout))

    async def status(self) -> Status:
        """Return where the run stands now, without waiting for its end."""
        return await awaited(self._run.status)()

    async def inspect(self, *, children: bool = True) -> RunReport:
        """Return the run in full: messages, steps, costs, decisions and children.

        Args:
            children: False leaves out the children's own reports, of which there may be thousands.
        """
        return await awaited(self._run.inspect)(children=children)

    async def file(self, file_id: str) -> File:
        """Read a file of the run's tree or session. Raise NOT_FOUND for any other."""
        return await awaited(self._run.file)(file_id)

    async def cancel(self) -> bool:
        """Have the run and its children end. Return False if it had ended already."""
        return await awaited(self._run.cancel)()

    async def steer(self, text: str) -> None:
        """Add a user's message before the run's next model call, through its input guards.

        One that comes during the final call gets one more. On an ended run it raises CONFLICT.
        """
        await awaited(self._run.steer)(text)

    async def resume(self, **options: Unpack[RestartOptions]) -> "AsyncRun[Out]":
        """Go on, as a new run, from where this one failed, or was blocked, cancelled or in doubt.

        No finished call is made again. Resuming twice gives the same new run.

        Args:
            limits: In place of those of the submit. What was spent and called counts against them.
            budgets: In place of those of the submit.
            headers: For its tools. The submit's were erased when this run ended.
        """
        return AsyncRun(await awaited(self._run.resume)(**options))

    async def fork(self, at: str, **options: Unpack[RestartOptions]) -> "AsyncRun[Out]":
        """Start a new run, in no session, from the history before a step, under today's code.

        In it, every call that is not declared "none" or "read" needs approval.

        Args:
            at: The `id` of one of the steps that `inspect` lists.
            limits: In place of those of the submit.
            budgets: In place of those of the submit.
            headers: For its tools.
        """
        return AsyncRun(await awaited(self._run.fork)(at, **options))

    async def _follow(self, after: int, wait: Countdown) -> AsyncIterator[Event]:
        while True:
            happened, outcome = await read_async(self._run._store, self.id, after, wait.left)
            for event in happened:
                after = event.number
                yield event
            if outcome:
                return
            if not happened:
                wait.check()
