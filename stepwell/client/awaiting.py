"""The client for asyncio: the same methods, awaited. Calls borrow a thread; waits share a few."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import partial, wraps
from typing import Any, Generic, ParamSpec, Self, TypeVar, Unpack, overload

from stepwell.client import erasing
from stepwell.client.blocking import Client
from stepwell.client.listings import PAGE_SIZE, Listing
from stepwell.client.runs import Countdown, Run, check_after
from stepwell_broker.erasure.reports import Erasure
from stepwell_broker.redis.connections import MOST_CONNECTIONS, PerProcess
from stepwell_broker.redis.indexes.pages import Page
from stepwell_broker.runs.events import PAST_ALL_EVENTS
from stepwell_broker.runs.following.readers import read_async
from stepwell_broker.runs.reports.runs import RunReport
from stepwell_broker.submit.busy_sessions import IfBusy
from stepwell_broker.submit.requests import SubmitOptions
from stepwell_broker.submit.restarts import RestartOptions
from stepwell_shared.definitions.agents import Agent
from stepwell_shared.files.file import File
from stepwell_shared.records.outcomes import Event, Outcome, Status
from stepwell_shared.records.waits import Receipt

P = ParamSpec("P")
T = TypeVar("T")
In = TypeVar("In")
Out = TypeVar("Out")

# Not the loop's own executor, which an outage of Redis would take from the rest of the program.
_threads = PerProcess(partial(ThreadPoolExecutor, MOST_CONNECTIONS, "stepwell-client"))


def _awaited(method: Callable[P, T]) -> Callable[P, Coroutine[Any, Any, T]]:
    @wraps(method)
    async def call(*args: P.args, **kwargs: P.kwargs) -> T:
        work = partial(copy_context().run, partial(method, *args, **kwargs))
        return await asyncio.get_running_loop().run_in_executor(_threads.get(), work)

    return call


class AsyncListing(Generic[T]):
    """Iterate it with `async for`, await it for a whole list, or read one `page`."""

    def __init__(self, listing: Callable[[], Listing[T]]) -> None:
        self._listing = listing
        self._items = self._all()

    async def page(self, cursor: str | None = None, limit: int = PAGE_SIZE) -> Page[T]:
        """Read one page, whatever has been iterated.

        Args:
            cursor: The `next` of an earlier page. None reads the first.
            limit: The most items to return, from 1 to 1,000.
        """
        return await _awaited(lambda: self._listing().page(cursor, limit))()

    def __aiter__(self) -> AsyncIterator[T]:
        return self

    def __anext__(self) -> Awaitable[T]:
        return anext(self._items)

    def __await__(self) -> Generator[Any, None, list[T]]:
        return _awaited(lambda: list(self._listing()))().__await__()

    async def _all(self) -> AsyncIterator[T]:
        page = await self.page()
        while True:
            for item in page.items:
                yield item
            if page.next is None:
                return
            page = await self.page(page.next)


def _listed(method: Callable[P, Listing[T]]) -> Callable[P, AsyncListing[T]]:
    @wraps(method)
    def call(*args: P.args, **kwargs: P.kwargs) -> AsyncListing[T]:
        return AsyncListing(partial(method, *args, **kwargs))

    return call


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
        return await _awaited(self._run.status)()

    async def inspect(self, *, children: bool = True) -> RunReport:
        """Return the run in full: messages, steps, costs, decisions and children.

        Args:
            children: False leaves out the children's own reports, of which there may be thousands.
        """
        return await _awaited(self._run.inspect)(children=children)

    async def file(self, file_id: str) -> File:
        """Read a file of the run's tree or session. Raise NOT_FOUND for any other."""
        return await _awaited(self._run.file)(file_id)

    async def cancel(self) -> bool:
        """Have the run and its children end. Return False if it had ended already."""
        return await _awaited(self._run.cancel)()

    async def steer(self, text: str) -> None:
        """Add a user's message before the run's next model call, through its input guards.

        One that comes during the final call gets one more. On an ended run it raises CONFLICT.
        """
        await _awaited(self._run.steer)(text)

    async def resume(self, **options: Unpack[RestartOptions]) -> "AsyncRun[Out]":
        """Go on, as a new run, from where this one failed, or was blocked, cancelled or in doubt.

        No finished call is made again. Resuming twice gives the same new run.

        Args:
            limits: In place of those of the submit. What was spent and called counts against them.
            budgets: In place of those of the submit.
            headers: For its tools. The submit's were erased when this run ended.
        """
        return AsyncRun(await _awaited(self._run.resume)(**options))

    async def fork(self, at: str, **options: Unpack[RestartOptions]) -> "AsyncRun[Out]":
        """Start a new run, in no session, from the history before a step, under today's code.

        In it, every call that is not declared "none" or "read" needs approval.

        Args:
            at: The `id` of one of the steps that `inspect` lists.
            limits: In place of those of the submit.
            budgets: In place of those of the submit.
            headers: For its tools.
        """
        return AsyncRun(await _awaited(self._run.fork)(at, **options))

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


class _Runs:
    """`Client.runs` for asyncio."""

    def __init__(self, client: Client) -> None:
        self.list = _listed(client.runs.list)
        """Runs, children included, newest first. It takes the filters of `Client.runs.list`."""


class _Agents:
    """`Client.agents` for asyncio."""

    def __init__(self, client: Client) -> None:
        self.list = _listed(client.agents.list)
        """The agents that workers have published, by name."""


class _Approvals:
    """`Client.approvals` for asyncio. The first decision wins, and any other raises CONFLICT."""

    def __init__(self, client: Client) -> None:
        self.list = _listed(client.approvals.list)
        """What waits for a person, oldest first. A run's list includes its descendants'."""
        self.get = _awaited(client.approvals.get)
        """Return a pending approval. Raise CONFLICT if it is decided, or NOT_FOUND."""
        self.approve = _awaited(client.approvals.approve)
        """Let the call run, in the name of `actor`. `input` replaces the whole of the model's."""
        self.reject = _awaited(client.approvals.reject)
        """Refuse the call, in the name of `actor`. The model is told the `reason`, and goes on."""
        self.answer = _awaited(client.approvals.answer)
        """Answer a question, in the name of `actor`. One that doesn't fit raises INVALID_INPUT."""
        self.resolve = _awaited(client.approvals.resolve)
        """Settle a call in doubt: supply its `result`, have it run again, or end the run."""


class _Audit:
    """`Client.audit` for asyncio."""

    def __init__(self, client: Client) -> None:
        self.list = _listed(client.audit.list)
        """The audit log, newest first. It takes the filters of `Client.audit.list`."""
        self.acting_as = client.audit.acting_as
        """Have the log name `actor` for what this task does in a plain `with` block."""


class _Batches:
    """`Client.batches` for asyncio."""

    def __init__(self, client: Client) -> None:
        self.list = _listed(client.batches.list)
        """Batches, newest first."""
        self.get = _awaited(client.batches.get)
        """Return a batch's counts by status and its cost. Raise NOT_FOUND if there is none."""
        self.cancel = _awaited(client.batches.cancel)
        """Cancel each of its runs that has not ended. It is safe to repeat."""
        self.resume = _awaited(client.batches.resume)
        """Resume each run that failed, or was blocked, cancelled or in doubt, if it can be."""


class _Budgets:
    """`Client.budgets` for asyncio."""

    def __init__(self, client: Client) -> None:
        self.list = _listed(client.budgets.list)
        """Budgets by name."""
        self.get = _awaited(client.budgets.get)
        """Return a budget in its current period. Raise NOT_FOUND if it was never set."""
        self.set = _awaited(client.budgets.set)
        """Create a budget, or change its limit and `period`. What it has spent stays."""
        self.delete = _awaited(client.budgets.delete)
        """Delete a budget. Raise CONFLICT while a live run, a schedule or a tenant names it."""


class _Costs:
    """`Client.costs` for asyncio."""

    def __init__(self, client: Client) -> None:
        self.report = _awaited(client.costs.report)
        """Add up what finished runs spent, in a row for each group. It needs `history_url`."""


class _Schedules:
    """`Client.schedules` for asyncio."""

    def __init__(self, client: Client) -> None:
        self.list = _listed(client.schedules.list)
        """Schedules by name."""
        self.get = _awaited(client.schedules.get)
        """Return a schedule with its next times and last runs. Raise NOT_FOUND if there is none."""
        self.set = _awaited(client.schedules.set)
        """Create or replace a schedule, which ticks by `cron` or `every`."""
        self.pause = _awaited(client.schedules.pause)
        """Start no more runs until it is resumed. Those that are live go on."""
        self.resume = _awaited(client.schedules.resume)
        """Go on from its next tick. Those of the pause are not made up for."""
        self.delete = _awaited(client.schedules.delete)
        """Delete a schedule, and return whether there was one. Its live runs go on."""


class _Sessions:
    """`Client.sessions` for asyncio. Under user scope each call needs `user_id`."""

    def __init__(self, client: Client) -> None:
        self.list = _listed(client.sessions.list)
        """An agent's sessions, newest first. Those in DynamoDB can't be listed."""
        self.messages = _listed(client.sessions.messages)
        """The messages of a session's finished turns, oldest first."""
        self.add = _awaited(client.sessions.add)
        """Add whole turns from elsewhere to a session, and return how many messages that was."""
        self.file = _awaited(client.sessions.file)
        """Read a file of a session's finished turns. Raise NOT_FOUND for any other."""
        self.delete = _awaited(client.sessions.delete)
        """Delete a session, and return whether there was one. Raise CONFLICT under a live turn."""


class _Tenants:
    """`Client.tenants` for asyncio."""

    def __init__(self, client: Client) -> None:
        self.list = _listed(client.tenants.list)
        """The tenants that have an entry or a kept run, by name."""
        self.get = _awaited(client.tenants.get)
        """Return a tenant. Raise NOT_FOUND if it has no entry and no kept run."""
        self.set = _awaited(client.tenants.set)
        """Create a tenant's entry, or replace all of it. It holds for its live runs too."""
        self.delete = _awaited(client.tenants.delete)
        """Delete a tenant's entry, and return whether there was one. All else of its stays."""
        self.erase = _awaited(client.tenants.erase)
        """Erase all that is kept of a tenant, from every store, in the name of `actor`."""


class AsyncClient:
    """`Client` for asyncio. Lists and events are iterated with `async for`.

    It belongs to no event loop: loops, threads and forked processes may share it.

    Args:
        redis_url: None is that of `STEPWELL_REDIS_URL` or the nearest project's settings, or else
            that project's private Redis.
        namespace: Goes before every key. None is the setting `namespace`.
        history_url: The database to which finished runs move. None is the setting `history_url`.
    """

    def __init__(
        self,
        redis_url: str | None = None,
        *,
        namespace: str | None = None,
        history_url: str | None = None,
    ) -> None:
        self._wrap(Client(redis_url, namespace=namespace, history_url=history_url))

    @classmethod
    def from_client(cls, client: Client) -> Self:
        """Return `client` for asyncio, such as `local_client`'s. To close one is to close both."""
        made = cls.__new__(cls)
        made._wrap(client)
        return made

    def _wrap(self, client: Client) -> None:
        self._client = client
        self.runs = _Runs(client)
        """Lists runs."""
        self.agents = _Agents(client)
        """Lists the agents that workers have published."""
        self.approvals = _Approvals(client)
        """Lists and decides the calls that wait for a person."""
        self.audit = _Audit(client)
        """Lists who decided, cancelled, resumed, erased or changed what."""
        self.batches = _Batches(client)
        """Counts, cancels and resumes the runs that were submitted under one name."""
        self.budgets = _Budgets(client)
        """Sets and reads named budgets."""
        self.costs = _Costs(client)
        """Reports what finished runs have cost."""
        self.schedules = _Schedules(client)
        """Sets and reads the runs that are submitted at set times."""
        self.sessions = _Sessions(client)
        """Reads and deletes conversations."""
        self.tenants = _Tenants(client)
        """Sets tenants' shares, limits and budgets, and reads how their runs stand."""

    @overload
    async def submit(
        self,
        agent: Agent[In, Out],
        input: In,
        *,
        session_id: str | None = None,
        idempotency_key: str | None = None,
        if_busy: IfBusy = "queue",
        files: Iterable[File | str] | None = None,
        **options: Unpack[SubmitOptions],
    ) -> AsyncRun[Out]: ...
    @overload
    async def submit(
        self,
        agent: str,
        input: object,
        *,
        session_id: str | None = None,
        idempotency_key: str | None = None,
        if_busy: IfBusy = "queue",
        files: Iterable[File | str] | None = None,
        **options: Unpack[SubmitOptions],
    ) -> AsyncRun[Any]: ...
    async def submit(self, agent: Any, input: object, **options: Any) -> AsyncRun[Any]:
        """Queue a run. Given the agent itself, its input is checked here and its output typed.

        Args:
            session_id: Makes the run a turn of this session. Turns run one at a time, in order.
            if_busy: With a live turn in the session: "queue" behind it, "reject" with CONFLICT,
                "interrupt" it, or "steer" it and return it. The last two need the same `user_id`.
            idempotency_key: The same key, agent, user and tenant give the same run for as long as
                it is kept. With another input it raises CONFLICT.
            files: Files to send with the input. A text is the id of one that the session has.
            user_id: Reaches tools and delegates, and owns the session under user scope.
            budgets: Names of the budgets that a run and its descendants spend from.
            limits: Limits for a run and its descendants. The lowest of those set wins.
            permissions: Narrows a run and its descendants to these. None narrows nothing.
            headers: Text for tools, such as a token. Never shown, and erased when a run ends.
            start_at: A time with a zone, before which a run doesn't start. None is now.
            batch: A name under which runs are counted, listed, cancelled and resumed together.
            tenant: Whose it is. Its sessions, keys, topics and batches are apart from any other's.
            tags: Up to 20 names with their text, which a run and its descendants carry.
            priority: "high", "normal" or "low": which of its tenant's waiting work starts first.
        """
        run = await _awaited(lambda: self._client.submit(agent, input, **options))()
        return AsyncRun(run)

    @overload
    async def submit_many(
        self,
        agent: Agent[In, Out],
        inputs: Iterable[In],
        *,
        idempotency_keys: Iterable[str] | None = None,
        **options: Unpack[SubmitOptions],
    ) -> list[AsyncRun[Out]]: ...
    @overload
    async def submit_many(
        self,
        agent: str,
        inputs: Iterable[object],
        *,
        idempotency_keys: Iterable[str] | None = None,
        **options: Unpack[SubmitOptions],
    ) -> list[AsyncRun[Any]]: ...
    async def submit_many(
        self,
        agent: Any,
        inputs: Iterable[object],
        *,
        idempotency_keys: Iterable[str] | None = None,
        **options: Unpack[SubmitOptions],
    ) -> list[AsyncRun[Any]]:
        """Queue a run for each input. If one input is refused, none is queued.

        Args:
            idempotency_keys: One for each input. An input whose key has given a run gets that run,
                so submitting again adds only what is missing.
            user_id: Reaches tools and delegates, and owns the session under user scope.
            budgets: Names of the budgets that a run and its descendants spend from.
            limits: Limits for a run and its descendants. The lowest of those set wins.
            permissions: Narrows a run and its descendants to these. None narrows nothing.
            headers: Text for tools, such as a token. Never shown, and erased when a run ends.
            start_at: A time with a zone, before which a run doesn't start. None is now.
            batch: A name under which runs are counted, listed, cancelled and resumed together.
            tenant: Whose it is. Its sessions, keys, topics and batches are apart from any other's.
            tags: Up to 20 names with their text, which a run and its descendants carry.
            priority: "high", "normal" or "low": which of its tenant's waiting work starts first.
        """
        submit = partial(self._client.submit_many, idempotency_keys=idempotency_keys, **options)
        runs = await _awaited(submit)(agent, inputs)
        return [AsyncRun(run) for run in runs]

    async def notify(
        self,
        topic: str,
        data: object = None,
        idempotency_key: str | None = None,
        ttl: float = 3600,
        *,
        tenant: str | None = None,
    ) -> Receipt:
        """Settle the oldest `Wait` on a topic. If there is none, keep this for the next.

        Args:
            data: The waiting call's result: anything that is JSON, up to 1 MiB.
            idempotency_key: The same key and topic notify once. With other data it raises CONFLICT.
            ttl: Seconds for which it is kept if nothing waits for it.
            tenant: Whose topic it is. Only the runs of that tenant, or of none, wait on it.
        """
        return await _awaited(self._client.notify)(topic, data, idempotency_key, ttl, tenant=tenant)

    async def erase_user(
        self,
        user_id: str,
        tenant: str | None = None,
        *,
        actor: str,
        timeout: float = erasing.PATIENCE,
    ) -> Erasure:
        """Erase all that is kept of a user, from every store. It is safe to repeat.

        Their live runs are cancelled first. Sums of money and the fact of each decision stay.

        Args:
            tenant: Whose user it is. None is the runs that have no tenant.
            actor: Who asks, for the audit log.
            timeout: Seconds to wait for runs to end. Then it raises TIMEOUT, and workers finish it.
        """
        erase = _awaited(self._client.erase_user)
        return await erase(user_id, tenant, actor=actor, timeout=timeout)

    def run(self, run_id: str) -> AsyncRun[Any]:
        """Return a handle on a run, whoever submitted it."""
        return AsyncRun(self._client.run(run_id))

    async def close(self) -> None:
        """Close the connections. Runs go on, unless this was the last user of a private Redis."""
        await _awaited(self._client.close)()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()
