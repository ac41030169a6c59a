"""An erasure that is under way. It lies in Redis, so that any process can finish it.

Whatever is found by way of something that is about to be deleted is noted there first. A note is
written once, which also keeps the counts exact however often the work is repeated.
"""

import secrets
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from stepwell_broker.audit.acts import END_USER_PREFIX, act_text
from stepwell_broker.erasure.reports import CallInDoubt, Counted, Erasure
from stepwell_broker.redis.formats import check_format, newer_format
from stepwell_broker.redis.scripts import Script
from stepwell_broker.redis.slices import scan_hash, scan_keys
from stepwell_broker.redis.store import Store
from stepwell_shared.machine.state import RunSpec
from stepwell_shared.values import to_json

AT_ONCE = 500
# For a caller who comes back after a dispatcher has finished it.
REPORT_DAYS = 30

_BEGIN = Script("erasure/begin")
_NOTE = Script("erasure/note")
_FINISH = Script("erasure/finish")
_DOUBT = "doubt "


class Whose(Struct, frozen=True):
    """A user of a tenant or of none, or with no `user_id` a whole tenant."""

    tenant: str | None
    user_id: str | None

    def has(self, tenant: str | None, user_id: str | None) -> bool:
        return tenant == self.tenant and self.user_id in (None, user_id)

    def owns(self, spec: RunSpec) -> bool:
        return self.has(spec.tenant, spec.user_id)

    @property
    def end_user(self) -> str | None:
        """The name under which the HTTP API knows them."""
        return self.user_id and END_USER_PREFIX + self.user_id


class Note(NamedTuple):
    """If it is new, `amount` is added to the report's count of `counts`."""

    kind: str
    name: str
    value: str = ""
    counts: Counted | None = None
    amount: int = 1


class Over(Exception):
    """Another process has finished the erasure, so what is there now came after it."""


class Job:
    def __init__(self, store: Store, whose: Whose, id: str, actor: str) -> None:
        self.store, self.whose, self.actor, self.id = store, whose, actor, id
        self._key = store.keys.erasure(whose.tenant, whose.user_id)
        self._report = store.keys.erasure_report(self._key)

    def check(self) -> None:
        """Raise `Over` unless it is still under way. Call it between finding and deleting."""
        self._write([])

    def note(self, notes: Iterable[Note]) -> None:
        """It checks too."""
        self._write([(f"{n.kind} {n.name}", n.value, n.counts or "", n.amount) for n in notes])

    def note_doubts(self, calls: Sequence[CallInDoubt]) -> None:
        self._write(
            [(_DOUBT + one.call_id, "", _DOUBT + one.call_id, to_json(one)) for one in calls]
        )

    def noted_among(self, kind: str, names: Sequence[str]) -> set[str]:
        fields = [f"{kind} {name}" for name in names]
        values = self.store.call("HMGET", self._key, *fields) if names else []
        return {name for name, value in zip(names, values, strict=True) if value is not None}

    def noted(self, kind: str) -> dict[str, str]:
        notes = scan_hash(self.store, self._key, f"{kind} *")
        return {field.removeprefix(f"{kind} "): value.decode() for field, value in notes.items()}

    def finish(self) -> None:
        self.store.run(_FINISH, self._key, self._report, self.id, REPORT_DAYS * 86_400)

    def report(self) -> Erasure:
        flat = self.store.call("HGETALL", self._report)
        fields = dict(sorted(zip(map(bytes.decode, flat[::2]), flat[1::2], strict=True)))
        doubts = [fields.pop(name) for name in [*fields] if name.startswith(_DOUBT)]
        in_doubt = tuple(msgspec.json.decode(one, type=CallInDoubt) for one in doubts)
        return Erasure(**{name: int(count) for name, count in fields.items()}, in_doubt=in_doubt)

    def forget_report(self) -> None:
        # With no expiry it is that of a later erasure, which is under way.
        self.store.call("EXPIRE", self._report, 0, "XX")

    def _write(self, notes: Sequence[tuple[str, str, str, str | int]]) -> None:
        head = (self._key, self._report, self.id, self.store.lease_ms)
        for start in range(0, len(notes) or 1, AT_ONCE):
            if not self.store.run(_NOTE, *head, to_json(notes[start : start + AT_ONCE])):
                raise Over


def begin_job(store: Store, whose: Whose, actor: str) -> Job:
    if whose.user_id is None:
        act = act_text(store, "tenant.erase", actor)
    else:
        act = act_text(store, "user.erase", actor, tenant=whose.tenant)
    key = store.keys.erasure(whose.tenant, whose.user_id)
    record = (secrets.token_hex(8), to_json(whose), actor, store.lease_ms)
    reply = store.run(_BEGIN, key, store.keys.erasure_report(key), *record, act)
    if reply == b"newer":
        raise newer_format("an erasure that is under way")
    return Job(store, whose, reply.decode(), actor)


def abandoned_job(store: Store) -> Job | None:
    """Take one that nobody has worked on for a lease."""
    due = store.keys.erasures
    for key in store.call("ZRANGEBYSCORE", due, "-inf", store.now(), "LIMIT", 0, 1):
        store.call("ZADD", due, "XX", store.now() + store.lease_ms, key)
        format, id, whose, actor = store.call("HMGET", key, "v", "id", "whose", "actor")
        if id:
            check_format(format, "an erasure that is under way")
            return Job(store, msgspec.json.decode(whose, type=Whose), id.decode(), actor.decode())
    return None


def ages_of_jobs(store: Store) -> list[float]:
    """Return for how many seconds each erasure has been under way."""
    keys = store.call("ZRANGE", store.keys.erasures, 0, -1)
    began, now = store.pipeline([("HGET", key, "began") for key in keys]), store.read_clock()
    return [(now - int(at)) / 1000 for at in began if at]


def keys_like(store: Store, pattern: str) -> Iterator[list[str]]:
    return in_slices(scan_keys(store, pattern))


def in_slices(items: Iterable[Any], size: int = AT_ONCE) -> Iterator[list[Any]]:
    rest = iter(items)
    while some := [*islice(rest, size)]:
        yield some
