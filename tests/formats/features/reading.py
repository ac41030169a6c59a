"""All that a client can read of a namespace, as plain JSON."""

import hashlib
import json
from contextlib import suppress

import msgspec

TENANTS = (None, "acme")
# These go by the clock.
FLEETING = ("oldest_wait",)


def read_everything(client):
    read = {f"run {one.id}": _read_run(client.run(one.id), one) for one in client.runs.list()}
    for part in ("agents", "approvals", "audit", "batches", "budgets", "schedules", "tenants"):
        read[part] = list(getattr(client, part).list())
    for agent in read["agents"]:
        for tenant in TENANTS if not agent.is_workflow else ():
            for session in client.sessions.list(agent.name, tenant=tenant):
                messages = list(client.sessions.messages(agent.name, session.id, tenant=tenant))
                read[f"session {session.id}"] = [session, messages]
    read["costs"] = client.costs.report(by=["tenant", "agent", "model", "tool", "day"])
    read["costs by user"] = client.costs.report(by=["user", "batch", "tag:plan"])
    filters = {"text": "stamp", "tags": {"plan": "gold"}, "user_id": "ana", "session_id": "long"}
    for name, value in filters.items():
        read[f"runs by {name}"] = [one.id for one in client.runs.list(**{name: value})]
    return json.loads(msgspec.json.encode(read), object_hook=_lasting)


def _read_run(run, summary):
    report, events = run.inspect(children=False), []
    with suppress(TimeoutError):
        events.extend(run.events(timeout=0))
    files = [info.id for message in report.messages for info in message.files]
    digests = {id: hashlib.sha256(run.file(id).data).hexdigest() for id in files}
    return {"status": summary.status, "report": report, "events": events, "files": digests}


def _lasting(record):
    return {name: value for name, value in record.items() if name not in FLEETING}


def as_far_as(frozen, today):
    """Return `today` without the fields that records have gained since."""
    match frozen, today:
        case dict(), dict():
            return {name: as_far_as(frozen[name], today[name]) for name in frozen if name in today}
        case list(), list() if len(frozen) == len(today):
            return [*map(as_far_as, frozen, today)]
    return today
