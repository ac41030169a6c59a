"""What a producer asks for, checked and turned into runs."""

import math
import secrets
from collections.abc import Callable, Iterable, Mapping
from contextvars import ContextVar
from datetime import datetime
from functools import partial
from typing import Any, NamedTuple, TypedDict

from msgspec.structs import replace

from stepwell_broker.redis.store import Store
from stepwell_broker.registry.catalogue import WAIT_FOR_A_WORKER, Catalogue
from stepwell_broker.submit import attachments, submissions, tracing
from stepwell_broker.submit.arguments import (
    check_agent_name,
    check_label,
    checked_headers,
    checked_keys,
    checked_labels,
    checked_tags,
    checked_tenant,
    checked_value,
)
from stepwell_broker.submit.busy_sessions import IfBusy, submit_turn
from stepwell_shared.checks import MAX_SECONDS
from stepwell_shared.definitions.catalogue import AgentInfo
from stepwell_shared.definitions.limits import Bounds, Limits, lowest, set_in
from stepwell_shared.errors import invalid_input
from stepwell_shared.files.file import noting_files
from stepwell_shared.machine.state import RunSpec, Session
from stepwell_shared.records.labels import MAX_BUDGETS, MAX_GRANTS, PRIORITIES, Priority
from stepwell_shared.values import MAX_VALUE_BYTES, to_json

# The HTTP API's token, while it submits. It is no option, so that no request can pose as one.
submitter: ContextVar[str | None] = ContextVar("stepwell_submitter", default=None)
# Set while the HTTP API serves an end user, whose sessions are their own under any scope.
keyed_by_user: ContextVar[bool] = ContextVar("stepwell_keyed_by_user", default=False)


class SubmitOptions(TypedDict, total=False):
    """What may be set on any submit."""

    user_id: str | None
    budgets: Iterable[str]
    limits: Limits | None
    permissions: Iterable[str] | None
    headers: Mapping[str, str] | None
    start_at: datetime | None
    batch: str | None
    tenant: str | None
    tags: Mapping[str, str] | None
    priority: Priority


class Request(NamedTuple):
    """What was asked for, checked. Each run is `spec` with an id, and one of the JSON `inputs`."""

    spec: RunSpec
    inputs: list[str]
    headers: Mapping[str, str]


def submit_runs(
    store: Store,
    catalogue: Catalogue,
    agent: str,
    inputs: Iterable[tuple[str, object]],
    *,
    idempotency_key: str | None = None,
    idempotency_keys: Iterable[str] | None = None,
    start_at: datetime | None = None,
    batch: str | None = None,
    on_added: Callable[[int], object] = lambda count: None,
    if_busy: IfBusy = "queue",
    files: object = None,
    **options: Any,
) -> list[str]:
    """Create a run for each input, which comes with its name for errors. All, or none."""
    if idempotency_key is not None:
        check_label("idempotency_key", idempotency_key)
    if batch is not None:
        check_label("batch", batch)
    due = None if start_at is None else _start_in_the_future(store, start_at)
    with noting_files() as noted:
        spec, stored, headers = checked_request(catalogue, agent, inputs, **options)
        if files is not None:
            spec = replace(spec, files=attachments.attached_ids(store, files))
    keys = [] if idempotency_key is None else [idempotency_key]
    if idempotency_keys is not None:
        keys = checked_keys(idempotency_keys, len(stored))
    with (
        tracing.submitting(agent) as trace,
        attachments.stored_files(store, spec, stored, noted) as owned,
    ):
        bulk = secrets.token_hex(4) if len(stored) > 1 and batch is None else ""
        spec = replace(spec, trace=trace, start_at=due, batch=batch, bulk=bulk)
        submit = partial(
            submissions.submit, store, spec, stored, headers, keys, on_added, files=owned
        )
        if if_busy == "queue":
            return submit()
        own = owned[0] if owned else ()
        return [submit_turn(store, spec, stored[0], idempotency_key, if_busy, submit, own)]


def checked_request(
    catalogue: Catalogue,
    agent: str,
    inputs: Iterable[tuple[str, object]],
    *,
    session_id: str | None = None,
    user_id: str | None = None,
    budgets: Iterable[str] = (),
    limits: Limits | None = None,
    permissions: Iterable[str] | None = None,
    headers: Mapping[str, str] | None = None,
    tenant: str | None = None,
    tags: Mapping[str, str] | None = None,
    priority: Priority = "normal",
) -> Request:
    check_agent_name(agent)
    tenant = checked_tenant(tenant)
    if priority not in PRIORITIES:
        raise invalid_input("priority", 'give "high", "normal" or "low".')
    if user_id is not None:
        check_label("user_id", user_id)
    if not isinstance(limits, Limits | None):
        raise invalid_input("limits", "give a Limits(...).")
    grants = None if permissions is None else checked_labels("permissions", permissions, MAX_GRANTS)
    accounts = checked_labels("budgets", budgets, MAX_BUDGETS)
    headers = checked_headers(headers or {})

    info, session = catalogue.find(agent), None
    if session_id is not None:
        check_label("session_id", session_id)
        info = catalogue.require(agent, WAIT_FOR_A_WORKER)
        session = session_of(info, session_id, user_id, tenant)
    known = lowest(set_in(limits), info.limits if info else {})
    most = known.get("max_input_bytes", Bounds().max_input_bytes if info else MAX_VALUE_BYTES)
    stored = [to_json(checked_value(place, value, most)) for place, value in inputs]
    spec = RunSpec("", agent, user_id, session, accounts, set_in(limits), grants)
    spec = replace(spec, tenant=tenant, tags=checked_tags(tags), priority=priority)
    return Request(replace(spec, submitter=submitter.get()), stored, headers)


def _start_in_the_future(store: Store, start_at: object) -> int | None:
    if not isinstance(start_at, datetime) or start_at.utcoffset() is None:
        raise invalid_input("start_at", "give a date and time that has a time zone.")
    due, now = math.ceil(start_at.timestamp() * 1000), store.read_clock()
    if due > now + MAX_SECONDS * 1000:
        raise invalid_input("start_at", "give a time within 100 years.")
    return due if due > now else None


def session_of(
    agent: AgentInfo, session_id: str, user_id: str | None, tenant: str | None = None
) -> Session:
    check_label("session_id", session_id)
    if agent.is_workflow:
        raise invalid_input("session_id", f"{agent.name!r} is a workflow, which has no sessions.")
    external = agent.session_store["store"] != "managed"
    owner = owner_of(agent, user_id)
    return Session(agent.name, session_id, owner, agent.session_ttl, external, tenant)


def owner_of(agent: AgentInfo, user_id: str | None) -> str | None:
    if agent.session_scope == "project" and not keyed_by_user.get():
        return None
    if user_id is None:
        raise invalid_input("user_id", f"agent {agent.name!r} keeps sessions by user. Give one.")
    check_label("user_id", user_id)
    return user_id
