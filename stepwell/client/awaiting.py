"""The client for asyncio: the same methods, awaited. Calls borrow a thread; waits hold none."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import partial, wraps
from typing import Any, Generic, ParamSpec, Self, TypeVar, Unpack, overload

from stepwell.client.blocking import Client
from stepwell.client.listings import PAGE_SIZE, Listing
from stepwell.client.runs import Countdown, Run, check_after
from stepwell_broker.redis.connections import MOST_CONNECTIONS
from stepwell_broker.redis.pages import Page
from stepwell_broker.runs.async_events import AsyncReader
from stepwell_broker.runs.events import PAST_ALL_EVENTS
from stepwell_broker.runs.reports import RunReport
from stepwell_broker.submit.requests import SubmitOptions
from stepwell_shared.definitions.agents import Agent
from stepwell_shared.records.outcomes import Event, Outcome, Status

P = ParamSpec("P")
T = TypeVar("T")
In = TypeVar("In")
Out = TypeVar("Out")

# Not the loop's own executor, which an outage of Redis would take from the rest of the program.
_threads = ThreadPoolExecutor(MOST_CONNECTIONS, "stepwell-client")


def _awaited(method: Callable[P, T]) -> Callable[P, Coroutine[Any, Any, T]]:
    @wraps(method)
    async def call(*args: P.args, **kwargs: P.kwargs) -> T:
        work = partial(copy_context().run, partial(method, *args, **kwargs))
        return await asyncio.get_running_loop().run_in_executor(_threads, work)

    return call


class AsyncListing(Generic[T]):
    """Iterate it with `async for`, await it for a whole list, or read one `page`."""

    def __init__(self, listing: Callable[[], Listing[T]]) -> None:
        self._listing = listing
        self._items = self._all()

    async def page(self, cursor: str | None = None, limit: int = PAGE_SIZE) -> Page[T]:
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

    def __init__(self, run: Run[Out], reader: AsyncReader) -> None:
        self.id = run.id
        self._run = run
        self._reader = reader

    def __repr__(self) -> str:
        return f"<AsyncRun {self.id}>"

    async def result(self, timeout: float | None = None) -> Outcome[Out]:
        wait = Countdown(self.id, timeout)
        while True:
            _, outcome = await self._reader.read(self.id, PAST_ALL_EVENTS, wait.left)
            if outcome:
                return self._run._typed(outcome)
            wait.check()

    def events(self, after: int = 0, *, timeout: float | None = None) -> AsyncIterator[Event]:
        check_after(after)
        return self._follow(after, Countdown(self.id, timeout))

    async def status(self) -> Status:
        return await _awaited(self._run.status)()

    async def inspect(self) -> RunReport:
        return await _awaited(self._run.inspect)()

    async def cancel(self) -> bool:
        return await _awaited(self._run.cancel)()

    async def _follow(self, after: int, wait: Countdown) -> AsyncIterator[Event]:
        while True:
            happened, outcome = await self._reader.read(self.id, after, wait.left)
            for event in happened:
                after = event.number
                yield event
            if outcome:
                return
            if not happened:
                wait.check()


class _Runs:
    def __init__(self, client: Client) -> None:
        self.list = _listed(client.runs.list)


class _Agents:
    def __init__(self, client: Client) -> None:
        self.list = _listed(client.agents.list)


class _Approvals:
    def __init__(self, client: Client) -> None:
        self.list = _listed(client.approvals.list)
        self.get = _awaited(client.approvals.get)
        self.approve = _awaited(client.approvals.approve)
        self.reject = _awaited(client.approvals.reject)
        self.resolve = _awaited(client.approvals.resolve)


class _Budgets:
    def __init__(self, client: Client) -> None:
        self.list = _listed(client.budgets.list)
        self.get = _awaited(client.budgets.get)
        self.set = _awaited(client.budgets.set)


class _Sessions:
    def __init__(self, client: Client) -> None:
        self.list = _listed(client.sessions.list)
        self.messages = _listed(client.sessions.messages)
        self.delete = _awaited(client.sessions.delete)


class AsyncClient:
    """`Client` for asyncio. Lists and events are iterated with `async for`."""

    def __init__(self, redis_url: str | None = None, *, namespace: str | None = None) -> None:
        self._client = client = Client(redis_url, namespace=namespace)
        self._reader = AsyncReader(client._store)
        self.runs = _Runs(client)
        self.agents = _Agents(client)
        self.approvals = _Approvals(client)
        self.budgets = _Budgets(client)
        self.sessions = _Sessions(client)

    @overload
    async def submit(
        self,
        agent: Agent[In, Out],
        input: In,
        *,
        session_id: str | None = None,
        idempotency_key: str | None = None,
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
        **options: Unpack[SubmitOptions],
    ) -> AsyncRun[Any]: ...
    async def submit(self, agent: Any, input: object, **options: Any) -> AsyncRun[Any]:
        run = await _awaited(lambda: self._client.submit(agent, input, **options))()
        return AsyncRun(run, self._reader)

    @overload
    async def submit_many(
        self, agent: Agent[In, Out], inputs: Iterable[In], **options: Unpack[SubmitOptions]
    ) -> list[AsyncRun[Out]]: ...
    @overload
    async def submit_many(
        self, agent: str, inputs: Iterable[object], **options: Unpack[SubmitOptions]
    ) -> list[AsyncRun[Any]]: ...
    async def submit_many(
        self, agent: Any, inputs: Iterable[object], **options: Unpack[SubmitOptions]
    ) -> list[AsyncRun[Any]]:
        runs = await _awaited(lambda: self._client.submit_many(agent, inputs, **options))()
        return [AsyncRun(run, self._reader) for run in runs]

    def run(self, run_id: str) -> AsyncRun[Any]:
        return AsyncRun(self._client.run(run_id), self._reader)

    async def close(self) -> None:
        await self._reader.close()
        await _awaited(self._client.close)()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()
