"""The client for ordinary code."""

from collections.abc import Iterable, Mapping
from typing import Any, Self, TypeVar, Unpack, overload

from stepwell.client import erasing
from stepwell.client.inputs import validated
from stepwell.client.resources.agents import Agents
from stepwell.client.resources.approvals import Approvals
from stepwell.client.resources.audit import Audit
from stepwell.client.resources.batches import Batches
from stepwell.client.resources.budgets import Budgets
from stepwell.client.resources.costs import Costs
from stepwell.client.resources.runs import Runs
from stepwell.client.resources.schedules import Schedules
from stepwell.client.resources.sessions import Sessions
from stepwell.client.resources.tenants import Tenants
from stepwell.client.run import Run
from stepwell_broker.erasure.reports import Erasure
from stepwell_broker.history.state import close_database
from stepwell_broker.redis.store import Store
from stepwell_broker.registry.catalogue import Catalogue
from stepwell_broker.runs.following.readers import use_few_connections
from stepwell_broker.submit.arguments import (
    check_label,
    check_option_names,
    checked_tenant,
    checked_value,
)
from stepwell_broker.submit.attachments import without_files
from stepwell_broker.submit.busy_sessions import IfBusy
from stepwell_broker.submit.requests import SubmitOptions, submit_runs
from stepwell_broker.waits import notifications
from stepwell_shared.checks import MAX_SECONDS
from stepwell_shared.definitions.agents import Agent
from stepwell_shared.errors import invalid_input
from stepwell_shared.files.file import File
from stepwell_shared.records.waits import Receipt
from stepwell_shared.settings import load_settings

In = TypeVar("In")
Out = TypeVar("Out")

# Seconds for which a notification is kept if nothing waits for it.
DEFAULT_TTL = 3600
_OF_A_SINGLE_RUN = ("session_id", "idempotency_key", "if_busy", "files")
_OPTIONS = (*_OF_A_SINGLE_RUN, *SubmitOptions.__annotations__)


class Client:
    """Submits and follows runs. It needs no agent code and no key.

    Threads and forked processes may share it.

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
        self._store = store = self._open_store(redis_url, namespace, history_url)
        use_few_connections(store)
        self._catalogue = catalogue = Catalogue(store)
        self.runs = Runs(store)
        """Lists runs."""
        self.agents = Agents(catalogue)
        """Lists the agents that workers have published."""
        self.approvals = Approvals(store, catalogue)
        """Lists and decides the calls that wait for a person."""
        self.audit = Audit(store)
        """Lists who decided, cancelled, resumed, erased or changed what."""
        self.batches = Batches(store)
        """Counts, cancels and resumes the runs that were submitted under one name."""
        self.budgets = Budgets(store)
        """Sets and reads named budgets."""
        self.costs = Costs(store)
        """Reports what finished runs have cost."""
        self.schedules = Schedules(store, catalogue)
        """Sets and reads the runs that are submitted at set times."""
        self.sessions = Sessions(store, catalogue)
        """Reads and deletes conversations."""
        self.tenants = Tenants(store)
        """Sets tenants' shares, limits and budgets, and reads how their runs stand."""

    def _open_store(
        self, redis_url: str | None, namespace: str | None, history_url: str | None
    ) -> Store:
        return Store(load_settings(namespace=namespace, history_url=history_url), redis_url)

    @overload
    def submit(
        self,
        agent: Agent[In, Out],
        input: In,
        *,
        session_id: str | None = None,
        idempotency_key: str | None = None,
        if_busy: IfBusy = "queue",
        files: Iterable[File | str] | None = None,
        **options: Unpack[SubmitOptions],
    ) -> Run[Out]: ...
    @overload
    def submit(
        self,
        agent: str,
        input: object,
        *,
        session_id: str | None = None,
        idempotency_key: str | None = None,
        if_busy: IfBusy = "queue",
        files: Iterable[File | str] | None = None,
        **options: Unpack[SubmitOptions],
    ) -> Run[Any]: ...
    def submit(self, agent: Agent[Any, Any] | str, input: object, **options: Any) -> Run[Any]:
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
        return self._submit(agent, [("input", input)], options)[0]

    @overload
    def submit_many(
        self,
        agent: Agent[In, Out],
        inputs: Iterable[In],
        *,
        idempotency_keys: Iterable[str] | None = None,
        **options: Unpack[SubmitOptions],
    ) -> list[Run[Out]]: ...
    @overload
    def submit_many(
        self,
        agent: str,
        inputs: Iterable[object],
        *,
        idempotency_keys: Iterable[str] | None = None,
        **options: Unpack[SubmitOptions],
    ) -> list[Run[Any]]: ...
    def submit_many(
        self,
        agent: Agent[Any, Any] | str,
        inputs: Iterable[object],
        *,
        idempotency_keys: Iterable[str] | None = None,
        **options: Unpack[SubmitOptions],
    ) -> list[Run[Any]]:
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
        if isinstance(inputs, str | bytes | Mapping) or not isinstance(inputs, Iterable):
            raise invalid_input("inputs", "give a list, with one input for each run.")
        for option in options.keys() & _OF_A_SINGLE_RUN:
            cure = "Use submit" + (", or idempotency_keys." if option == "idempotency_key" else ".")
            raise invalid_input(option, f"it belongs to a single run. {cure}")
        named = ((f"inputs[{index}]", input) for index, input in enumerate(inputs))
        return self._submit(agent, named, options, idempotency_keys)

    def notify(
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
        check_label("topic", topic)
        if idempotency_key is not None:
            check_label("idempotency_key", idempotency_key)
        if type(ttl) not in (int, float) or not 0 < ttl <= MAX_SECONDS:
            raise invalid_input("ttl", "give a number of seconds above 0 and within 100 years.")
        with without_files("data"):
            data = checked_value("data", data, notifications.MAX_DATA_BYTES, may_be_raised=False)
        tenant = checked_tenant(tenant)
        return notifications.notify(self._store, topic, data, idempotency_key, ttl, tenant)

    def erase_user(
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
        return erasing.erase_user(self._store, user_id, tenant, actor, timeout)

    def run(self, run_id: str) -> Run[Any]:
        """Return a handle on a run, whoever submitted it."""
        return Run(self._store, run_id)

    def close(self) -> None:
        """Close the connections. Runs go on, unless this was the last user of a private Redis."""
        close_database(self._store)
        self._store.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _submit(
        self,
        agent: Agent[Any, Any] | str,
        inputs: Iterable[tuple[str, object]],
        options: Mapping[str, Any],
        keys: Iterable[str] | None = None,
    ) -> list[Run[Any]]:
        check_option_names("submit", options, _OPTIONS)
        output = None
        if isinstance(agent, Agent):
            inputs, output, agent = validated(agent, inputs), agent.output, agent.name
        run_ids = submit_runs(
            self._store, self._catalogue, agent, inputs, idempotency_keys=keys, **options
        )
        return [Run(self._store, run_id, output) for run_id in run_ids]
