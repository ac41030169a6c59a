"""A namespace of Redis as a JSON file.

`python -m tests.formats.records` freezes one in the current format, unless that has its file.
A released format's file is never rewritten: users have such records.
"""

import json
import socket
import sys
import tempfile
from itertools import chain
from pathlib import Path

from stepwell_broker.redis.formats import FORMAT
from tests.formats import agents
from tests.support.agents import call, plan
from tests.support.fleet import Fleet
from tests.support.redis_server import RedisServer

FOLDER = Path(__file__).parent
NAMESPACE = "frozen"
OPTIONS = {"user_id": "u1", "budgets": ["acme"], "headers": {"tenant": "acme"}}
SUM = plan(call("add", a=1, b=2))

_READ = {
    "string": ("GET",),
    "hash": ("HGETALL",),
    "list": ("LRANGE", 0, -1),
    "zset": ("ZRANGE", 0, -1, "WITHSCORES"),
    "stream": ("XRANGE", "-", "+"),
}


def open_fleet(folder, redis, **options):
    settings = f"retention = {agents.FOR_EVER}"
    return Fleet(folder, redis, agents.__name__, settings, namespace=NAMESPACE, **options)


def restore(store, keys):
    for key, (kind, value) in keys.items():
        match kind:
            case "string":
                store.call("SET", key, value)
            case "hash":
                store.call("HSET", key, *(one.encode(errors="surrogateescape") for one in value))
            case "list":
                store.call("RPUSH", key, *value)
            case "zset":
                store.call("ZADD", key, *reversed(value))
            case "stream":
                store.pipeline([("XADD", key, entry, *fields) for entry, fields in value])


def dump(store):
    keys = {}
    for key in sorted(map(bytes.decode, store.call("KEYS", f"{store.keys.prefix}*"))):
        if not key.startswith((f"{store.keys.prefix}worker", f"{store.keys.celery}_kombu")):
            kind = store.call("TYPE", key).decode()
            command, *arguments = _READ[kind]
            value = _as_text(store.call(command, key, *arguments))
            if kind == "hash":
                # Redis gives a large hash's fields in an order that even a read can change.
                value = list(chain.from_iterable(sorted(zip(value[::2], value[1::2], strict=True))))
            keys[key] = [kind, value]
    return keys


def _as_text(reply):
    if isinstance(reply, bytes):
        return reply.decode(errors="surrogateescape")
    return [_as_text(part) for part in reply]


def write(file, frozen):
    """As JSON, with a line for each record."""

    def spell(value, depth):
        if depth == 2 or not isinstance(value, dict):
            return json.dumps(value)
        lines = (f"{json.dumps(name)}: {spell(one, depth + 1)}" for name, one in value.items())
        return "{\n" + ",\n".join(lines) + "\n}"

    file.write_text(spell(frozen, 0).replace(f"@{socket.gethostname()}", "@host") + "\n")


def _leave_runs_in_every_state(fleet):
    worker, runs = fleet.start_worker(env={agents.FREEZING: "1"}), {}
    fleet.client.budgets.set("acme", 10_000)

    def submit(name, input, **options):
        runs[name] = fleet.submit("clerk", input, **OPTIONS, **options)
        return runs[name]

    submit("finished", SUM, session_id="s1", idempotency_key="ticket-1").result(60)
    unapproved = plan(call("agent_clerk", prompt=plan(call("refund", amount=80))))
    fleet.approvals(submit("waiting", unapproved, session_id="s1"))
    submit("next turn", SUM, session_id="s1")
    fleet.wait_for_entries("ship", submit("in a write", plan(call("ship"))))
    fleet.wait_for_entries("lookup", submit("in a read", plan(call("lookup"))))
    worker.kill()
    submit("queued", SUM)
    return {name: run.id for name, run in runs.items()}


def main():
    file = FOLDER / f"format_{FORMAT}.json"
    if file.exists():
        sys.exit(f"{file.name} exists. If that format was never released, delete the file first.")
    with (
        tempfile.TemporaryDirectory() as folder,
        RedisServer(folder) as redis,
        open_fleet(Path(folder), redis) as fleet,
    ):
        frozen = {"runs": _leave_runs_in_every_state(fleet), "keys": dump(fleet.store)}
    write(file, frozen)


if __name__ == "__main__":
    main()
