"""A namespace of real Redis, to seed, change once and compare.

Keys are written without the namespace, and spelt out, since their spelling is a stored format.
"""

import json
from contextlib import contextmanager

from stepwell_broker.redis.scripts import Script
from stepwell_shared.machine.state import RunSpec, new_run
from stepwell_shared.values import to_json

RUN, OTHER, THIRD = (f"run_{digit * 20}" for digit in "123")
GONE = None
LEASE, GRACE = 30_000, 2000
FAR = 10**13


class Scores(dict):
    """A sorted set."""


class Now:
    """Equals Redis's time at some moment of the change, plus `offset` ms."""

    window = (0, 0)

    def __init__(self, offset=0, after="", before=""):
        self._offset, self._after, self._before = offset, after, before

    def __eq__(self, stored):
        text, (first, last) = str(stored), Now.window
        if stored is GONE or not text.startswith(self._after) or not text.endswith(self._before):
            return False
        time = int(text.removeprefix(self._after).removesuffix(self._before))
        return first <= time - self._offset <= last

    def __repr__(self):
        return f"{self._after}<now{self._offset:+}>{self._before}"


def record(run_id=RUN, lane="stepwell"):
    """What is stored to publish a step."""
    return f"{lane}  {run_id}:m1 clerk:model"


def state(run_id=RUN, **fields):
    return to_json(new_run(RunSpec(run_id, "clerk", **fields)))


class Keyspace:
    def __init__(self, store, raw):
        self.store, self._raw, self._prefix = store, raw, store.keys.prefix

    def key(self, name):
        return self._prefix + name

    def now(self):
        seconds, micros = self._raw.time()
        return seconds * 1000 + micros // 1000

    def seed(self, contents):
        for name, value in contents.items():
            match value:
                case Scores():
                    self._raw.zadd(self.key(name), value)
                case dict():
                    self._raw.hset(self.key(name), mapping=value)
                case list():
                    self._raw.rpush(self.key(name), *value)
                case _:
                    self._raw.set(self.key(name), value)

    def read(self):
        keys = map(bytes.decode, self._raw.scan_iter(f"{self._prefix}*", count=10_000))
        return {key.removeprefix(self._prefix): self._value(key) for key in keys}

    def ready(self, queue="stepwell"):
        """The steps that are published or in the backlog."""
        indexes = (self.key(f"{kind}:{queue}") for kind in ("lane", "backlog"))
        return [step.decode() for index in indexes for step in self._raw.zrange(index, 0, -1)]

    def take(self, queue="stepwell"):
        """Ask for one step as a worker does, and return its id."""
        self.store.run(Script("queue/feed"), 1, queue)
        message = self._raw.rpop(self.key(f"celery:{queue}"))
        return message and json.loads(message)["headers"]["id"]

    def expires(self, name):
        return self._raw.pttl(self.key(name)) > 0

    @contextmanager
    def changing(self, expected=None):
        """Check that exactly this changes: whole keys, or the members of a hash or a sorted set."""
        before, began = self.read(), self.now()
        yield
        Now.window, after, changes = (began, self.now()), self.read(), {}
        for name in before.keys() | after.keys():
            old, new = before.get(name), after.get(name)
            if isinstance(old, dict) and new:
                differing = (one for one in {*old, *new} if old.get(one) != new.get(one))
                new = {member: new.get(member) for member in differing} or old
            if after.get(name) != old:
                changes[name] = new
        assert changes == (expected or {})

    def _value(self, key):
        raw = self._raw
        match raw.type(key):
            case b"hash":
                return {field.decode(): one.decode() for field, one in raw.hgetall(key).items()}
            case b"zset":
                scored = raw.zrange(key, 0, -1, withscores=True)
                return {member.decode(): int(score) for member, score in scored}
            case b"list" if key.startswith(self.store.keys.celery):
                return [json.loads(one)["headers"]["id"] for one in raw.lrange(key, 0, -1)]
            case b"list":
                return [one.decode() for one in raw.lrange(key, 0, -1)]
            case b"stream":
                return [(id.decode(), fields[b"e"].decode()) for id, fields in raw.xrange(key)]
        return raw.get(key).decode()


def enqueued(step_id, lane="stepwell"):
    """The changes that publish a step in an empty queue."""
    return {f"lane:{lane}": {step_id: Now()}, "lanes": {lane: 0}, f"celery:{lane}": [step_id]}


def place_kept(waitlist, step_id, score):
    """The change that keeps a place for a woken step."""
    return {f"{waitlist}:woken": {step_id: Now(1000, before=f":{score}")}}
