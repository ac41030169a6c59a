"""`Client` for asyncio."""

from collections.abc import Iterable
from functools import partial
from typing import Any, Self, TypeVar, Unpack, overload

from stepwell.client import erasing
from stepwell.client.awaiting.resources import (
    AsyncAgents,
    AsyncApprovals,
    AsyncAudit,
    AsyncBatches,
    AsyncBudgets,
    AsyncCosts,
    AsyncRuns,
    AsyncSchedules,
    AsyncSessions,
    AsyncTenants,
)
from stepwell.client.awaiting.run import AsyncRun
from stepwell.client.awaiting.threads import awaited
from stepwell.client.blocking import DEFAULT_TTL, Client
from stepwell_broker.erasure.reports import Erasure
from stepwell_broker.submit.busy_sessions import IfBusy
from stepwell_broker.submit.requests import SubmitOptions
from stepwell_shared.definitions.agents import Agent
from stepwell_shared.files.file import File
from stepwell_shared.records.waits import Receipt

In = TypeVar("In")
Out = TypeVar("Out")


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
        self.runs = AsyncRuns(client)
        """Lists runs."""
        self.agents = AsyncAgents(client)
        """Lists the agents that workers have published."""
        self.approvals = AsyncApprovals(client)
        """Lists and decides the calls that wait for a person."""
        self.audit = AsyncAudit(client)
        """Lists who decided, cancelled, resumed, erased or changed what."""
        self.batches = AsyncBatches(client)
        """Counts, cancels and resumes the runs that were submitted under one name."""
        self.budgets = AsyncBudgets(client)
        """Sets and reads named budgets."""
        self.costs = AsyncCosts(client)
        """Reports what finished runs have cost."""
        self.schedules = AsyncSchedules(client)
        """Sets and reads the runs that are submitted at set times."""
        self.sessions = AsyncSessions(client)
        """Reads and deletes conversations."""
        self.tenants = AsyncTenants(client)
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
        run = await awaited(lambda: self._client.submit(agent, input, **options))()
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
        runs = await awaited(submit)(agent, inputs)
        return [AsyncRun(run) for run in runs]

    async def notify(
        self,
        topic: str,
        data: object = None,
        idempotency_key: str | None = None,
        ttl: float = DEFAULT_TTL,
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
        return await awaited(self._client.notify)(topic, data, idempotency_key, ttl, tenant=tenant)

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
        erase = awaited(self._client.erase_user)
        return await erase(user_id, tenant, actor=actor, timeout=timeout)

    def run(self, run_id: str) -> AsyncRun[Any]:
        """Return a handle on a run, whoever submitted it."""
        return AsyncRun(self._client.run(run_id))

    async def close(self) -> None:
        """Close the connections. Runs go on, unless this was the last user of a private Redis."""
        await awaited(self._client.close)()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()
