"""Sessions in Redis, which also has the turns' line and the files of those in DynamoDB."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence

from stepwell_broker.erasure.files import erase_owners
from stepwell_broker.erasure.jobs import Job, Note, in_slices, keys_like
from stepwell_broker.erasure.sessions.turns import Changes
from stepwell_broker.redis.formats import check_format
from stepwell_broker.redis.scripts import Script
from stepwell_broker.redis.slices import read_list, scan_members
from stepwell_broker.redis.store import Store
from stepwell_broker.runs.records import decode_message
from stepwell_shared.machine.state import Session

_CHANGE_SESSION = Script("erasure/sessions/change_session")
_CHANGE_RUN = Script("erasure/sessions/change_run")
_FIND = Script("erasure/sessions/find_text")
_CHANGES_AT_ONCE = 200


def erase_own_sessions(job: Job) -> None:
    store, keys = job.store, job.store.keys

    def is_theirs(key: str) -> bool:
        return job.whose.has(*keys.session_owner(key))

    for found in keys_like(store, pattern := keys.like(job.whose.tenant, "session*")):
        theirs = [*filter(is_theirs, found)]
        heads = [key for key in theirs if keys.is_a_session(key)]
        rows = store.pipeline([("HMGET", key, "id", "files") for key in heads])
        job.note(note_session(key) for key, (id, _) in zip(heads, rows, strict=True) if id)
        erase_owners(job, [owner.decode() for _, owner in rows if owner])
        if theirs:
            store.call("UNLINK", *theirs)
    # These name a session until a dispatcher has seen to it, even one that has expired.
    indexes = [keys.recent_sessions, keys.idle_sessions, keys.file_owners]
    if job.whose.tenant is not None:
        indexes.append(keys.tenant_sessions(keys.tenant(job.whose.tenant)))
    for index in indexes:
        members = scan_members(store, index, f"*{pattern}")
        for some in in_slices(one for one in members if is_theirs(one.rpartition(" ")[2])):
            job.check()
            if index == keys.file_owners:
                erase_owners(job, [one.partition(" ")[0] for one in some])
            store.call("ZREM", index, *some)


def note_session(key: str) -> Note:
    return Note("session", key, counts="sessions")


def shared_sessions_with(job: Job, text: str) -> Iterator[str]:
    """Yield the keys of those whose messages have this text. Nothing else leads to them."""
    store, keys = job.store, job.store.keys
    ending = keys.session_messages("")
    for found in keys_like(store, keys.like(job.whose.tenant, f"session:*::*{ending}")):
        job.check()
        left = {key: 0 for key in found if keys.is_a_session(key.removesuffix(ending))}
        while left:
            replies = store.run_each(_FIND, [(key, text, start) for key, start in left.items()])
            pairs = [*zip(left, replies, strict=True)]
            yield from (key.removesuffix(ending) for key, reply in pairs if reply == b"found")
            left = {key: reply for key, reply in pairs if isinstance(reply, int)}


class RedisMessages:
    name = "redis"

    def __init__(self, store: Store) -> None:
        self._store = store

    def edit(self, session: Session, plan: Callable[[Sequence[bytes]], Changes]) -> bool:
        """Say whether it needed no change."""
        store, key = self._store, self._store.keys.session(session)
        format, copying_at = store.call("HMGET", key, "v", "copying_at")
        check_format(format, "a shared session")
        if copying_at:
            return False
        stored = read_list(store, store.keys.session_messages(key), 0, None)
        changes = plan(stored)
        for indexes in _from_the_end(stored, changes):
            if not store.run(_CHANGE_SESSION, key, *_spelt(stored, changes, indexes)):
                break
        return not changes


def change_run(
    store: Store,
    run_id: str,
    head: tuple[bytes, str, str],
    stored: Sequence[bytes],
    changes: Changes,
) -> None:
    """`head` is as the script takes it. If the run has moved on, the next pass sees that."""
    store.run(_CHANGE_RUN, run_id, *head, *_spelt(stored, changes, changes))


def _from_the_end(stored: Sequence[bytes], changes: Changes) -> Iterator[list[int]]:
    """So earlier indexes hold. A turn goes whole, or its rest would pass for the one before's."""
    some: list[int] = []
    for index in sorted(changes, reverse=True):
        some.append(index)
        is_between_turns = changes[index] or decode_message(stored[index]).opens_turn
        if len(some) >= _CHANGES_AT_ONCE and is_between_turns:
            yield some
            some = []
    if some:
        yield some


def _spelt(
    stored: Sequence[bytes], changes: Changes, indexes: Iterable[int]
) -> Iterator[int | str | bytes]:
    for at in indexes:
        yield from (at, hashlib.sha1(stored[at], usedforsecurity=False).hexdigest(), changes[at])
