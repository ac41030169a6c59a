"""Setting, pausing and deleting a schedule, and firing its tick."""

import secrets
from typing import Any

from msgspec.structs import asdict, replace

from stepwell_broker.audit.acts import AuditAction, act_text
from stepwell_broker.redis.formats import newer_format
from stepwell_broker.redis.scripts import Script
from stepwell_broker.redis.store import Store
from stepwell_broker.registry.catalogue import Catalogue
from stepwell_broker.runs.records import first_records
from stepwell_broker.schedules.records import Plan, no_such_schedule, read_stored
from stepwell_broker.schedules.timing import Timing
from stepwell_broker.submit.requests import session_of
from stepwell_broker.submit.submissions import refusal_in, submission_for
from stepwell_broker.tenants.names import listed_as
from stepwell_shared.ids import new_run_id
from stepwell_shared.values import to_json

# Under overlap="queue". Past it ticks are skipped, or a slow agent would fill the whole queue.
MOST_IN_LINE = 100

_SET = Script("schedules/set_schedule")
_PAUSE = Script("schedules/pause_schedule")
_DELETE = Script("schedules/delete_schedule")
_TICK = Script("schedules/tick")


def set_schedule(store: Store, name: str, plan: Plan, input: str, timing: Timing) -> None:
    keys, now = store.keys, store.now()
    plan = replace(plan, spec=replace(plan.spec, schedule=name))
    record = (_new_revision(), to_json(plan), input, to_json(timing), next(timing.ticks(now, now)))
    budgets = to_json([keys.budget(budget) for budget in plan.spec.budgets])
    address = keys.schedule(name, plan.spec.tenant), listed_as(name, plan.spec.tenant)
    terms = asdict(timing) | {"overlap": plan.overlap, "budgets": plan.spec.budgets}
    details = {field: value for field, value in terms.items() if value}
    act = _act(store, "schedule.set", name, plan, details=details)
    match reply := store.run(_SET, *address, *record, budgets, act):
        case [b"ok"]:
            return
        case [b"newer"]:
            raise newer_format(f"schedule {name!r}")
    raise refusal_in(store, plan.spec, reply)


def set_paused(store: Store, name: str, is_paused: bool, tenant: str | None = None) -> None:
    """The ticks of a pause are not made up for."""
    key = store.keys.schedule(name, tenant)
    while stored := read_stored(store, key):
        tick = "" if is_paused else next(stored.timing.ticks(store.read_clock(), stored.next_tick))
        act = _act(store, "schedule.pause" if is_paused else "schedule.resume", name, stored.plan)
        if store.run(_PAUSE, key, stored.revision, _new_revision(), tick, act) == b"ok":
            return
    raise no_such_schedule(store, name, tenant)


def delete_schedule(store: Store, name: str, tenant: str | None = None) -> bool:
    key = store.keys.schedule(name, tenant)
    if (stored := read_stored(store, key)) is None:
        return False
    act = _act(store, "schedule.delete", name, stored.plan)
    reply = store.run(_DELETE, key, listed_as(name, tenant), act)
    if reply == b"newer":
        raise newer_format(f"schedule {name!r}")
    return bool(reply)


def fire_tick(store: Store, key: str, now: int) -> None:
    """Start one run for all the ticks that are due by `now`, unless somebody else has."""
    stored = read_stored(store, key)
    if stored is None or stored.is_paused or stored.next_tick > now:
        return
    spec, overlap = stored.plan.spec, stored.plan.overlap
    if spec.session and (agent := Catalogue(store).find(spec.agent)):
        # A deploy may have changed the sessions' scope, store or ttl.
        spec = replace(spec, session=session_of(agent, spec.session.id, spec.user_id, spec.tenant))
    # A session's turns are a line already.
    in_line = overlap == "skip" or (overlap == "queue" and not spec.session)
    spec = replace(spec, id=new_run_id(), in_schedule_line=in_line)
    submission = submission_for(store, spec, [stored.input], {})
    submission.line = key if in_line else None
    line = submission.line or (submission.session and overlap == "queue" and submission.session.key)
    live = (
        store.keys.session_turns(line) if line else "",
        1 if overlap == "skip" else MOST_IN_LINE,
    )
    was_read = f"{stored.revision} {stored.next_tick}"
    advance = (was_read, _new_revision(), next(stored.timing.ticks(now, stored.next_tick)))
    state, record = first_records(spec)
    run = (spec.id, state, stored.input, record)
    match reply := store.run(_TICK, key, *advance, *live, to_json(submission), *run, retry_for=0):
        case [b"ok", written_at]:
            store.set_clock(written_at)
        case [b"stale"]:
            pass
        case _:
            raise refusal_in(store, spec, reply)


def _act(store: Store, action: AuditAction, name: str, plan: Plan, **more: Any) -> str:
    spec = plan.spec
    return act_text(
        store,
        action,
        subject=name,
        tenant=spec.tenant,
        user_id=spec.user_id,
        agent=spec.agent,
        **more,
    )


def _new_revision() -> str:
    return secrets.token_hex(8)
