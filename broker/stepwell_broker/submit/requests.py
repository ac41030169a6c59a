"""What a producer asks for, checked and turned into runs."""

import math
import secrets
from collections.abc import Callable, Collection, Iterable, Mapping
from contextvars import ContextVar
from datetime import datetime
from functools import partial
from itertools import islice
from typing import Any, NamedTuple, TypedDict

from msgspec.structs import replace

from stepwell_broker.redis.store import Store
from stepwell_broker.registry.catalogue import WAIT_FOR_A_WORKER, Catalogue
from stepwell_broker.submit import attachments, submissions, tracing
from stepwell_broker.submit.busy_sessions import IfBusy, submit_turn
from stepwell_broker.tenants.tied import tenant_meant
from stepwell_shared.checks import MAX_SECONDS, check_name
from stepwell_shared.definitions.catalogue import AgentInfo
from stepwell_shared.definitions.limits import Bounds, Limits, lowest, set_in
from stepwell_shared.errors import StepwellError, invalid_input, suggest
from stepwell_shared.files.file import noting_files
from stepwell_shared.machine.state import RunSpec, Session
from stepwell_shared.records.labels import PRIORITIES, Priority
from stepwell_shared.values import (
    MAX_VALUE_BYTES,
    BadValue,
    least_size,
    plain,
    printable,
    size_of,
    to_json,
)

MAX_LABEL = 512
MAX_BUDGETS = 16
MAX_TAGS, MAX_TAG_NAME, MAX_TAG_VALUE = 20, 64, 256
MAX_GRANTS = 1000
MAX_HEADER_BYTES = 16 * 1024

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
        keys = _checked_keys(idempotency_keys, len(stored))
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


def _checked_keys(given: object, count: int) -> list[str]:
    # A set has no order by which to pair its keys with the inputs.
    if isinstance(given, str | bytes | Mapping | set | frozenset) or not isinstance(
        given, Iterable
    ):
        raise invalid_input("idempotency_keys", "give a list, with one key for each input.")
    keys, places = list(islice(given, count + 1)), dict[str, int]()
    if len(keys) != count:
        problem = f"there are {'more' if len(keys) > count else 'fewer'} keys than inputs."
        raise invalid_input("idempotency_keys", f"{problem} Give one for each of the {count:,}.")
    for index, key in enumerate(keys):
        check_label(place := f"idempotency_keys[{index}]", key)
        if (first := places.setdefault(key, index)) != index:
            problem = f"{key!r:.80} is also the key of inputs[{first}]."
            raise invalid_input(place, f"{problem} Give each input its own.")
    return keys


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
    accounts, headers = (
        checked_labels("budgets", budgets, MAX_BUDGETS),
        checked_headers(headers or {}),
    )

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


def check_agent_name(name: object) -> None:
    try:
        check_name("agent", name[:200] if isinstance(name, str) else name)
    except StepwellError as error:
        raise StepwellError("INVALID_INPUT", error.message) from None


def check_option_names(place: str, given: Iterable[str], known: Collection[str]) -> None:
    for name in given:
        if name not in known:
            raise invalid_input(place, f"it takes no {name!r}.{suggest(name, known)}")


def check_label(place: str, text: object, most: int = MAX_LABEL) -> None:
    if not isinstance(text, str) or not 0 < len(text) <= most or printable(text) != text:
        raise invalid_input(place, f"give valid text of 1 to {most:,} characters.")


def check_indexed_name(place: str, name: object) -> None:
    """In the index of schedules, a NUL parts a tenant from a name."""
    check_label(place, name)
    if "\0" in str(name):
        raise invalid_input(place, "it has a NUL character. Leave that out.")


def checked_tenant(named: str | None) -> str | None:
    """Return the tenant that is meant. Whatever takes a `tenant` must pass it through this."""
    if named is not None:
        check_indexed_name("tenant", named)
    return tenant_meant(named)


def checked_value(place: str, value: object, most_bytes: int, may_be_raised: bool = True) -> Any:
    try:
        if least_size(value, most_bytes) <= most_bytes:
            value = plain(value)
            if size_of(value) <= most_bytes:
                return value
    except BadValue as problem:
        raise invalid_input(place, str(problem)) from None
    cure = "Send less" + (
        ", or raise its limit." if may_be_raised and most_bytes < MAX_VALUE_BYTES else "."
    )
    raise StepwellError("LIMIT_EXCEEDED", f"{place}: it is over {most_bytes:,} bytes. {cure}")


def checked_labels(place: str, given: object, most: int) -> tuple[str, ...]:
    if isinstance(given, str | bytes | Mapping) or not isinstance(given, Iterable):
        raise invalid_input(place, "give a list of names.")
    labels = list(islice(given, most + 1))
    if len(labels) > most:
        raise invalid_input(place, f"give at most {most:,}.")
    for label in labels:
        check_label(place, label)
    return tuple(dict.fromkeys(labels))


def checked_tags(given: object) -> dict[str, str]:
    if given is None:
        return {}
    if not isinstance(given, Mapping) or len(given) > MAX_TAGS:
        raise invalid_input("tags", f"give a dict of at most {MAX_TAGS} names and their text.")
    for name, value in given.items():
        check_label("tags", name, MAX_TAG_NAME)
        check_label(f"tags[{name!r}]", value, MAX_TAG_VALUE)
    return dict(given)


def checked_headers(given: object) -> Mapping[str, str]:
    if not isinstance(given, Mapping) or not all(
        isinstance(text, str) for pair in given.items() for text in pair
    ):
        raise invalid_input("headers", "give a dict whose names and values are text.")
    if least_size(dict(given), MAX_HEADER_BYTES) <= MAX_HEADER_BYTES:
        headers: dict[str, str] = checked_value("headers", dict(given), MAX_VALUE_BYTES)
        if size_of(headers) <= MAX_HEADER_BYTES:
            return headers
    raise StepwellError("LIMIT_EXCEEDED", f"headers: keep them to {MAX_HEADER_BYTES:,} bytes.")
