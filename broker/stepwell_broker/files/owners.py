"""Who owns which files.

An owner is a run's tree, named by its root, or a session, or an upload, which is nobody's yet and
goes by itself. Each has a hash from a file's id to a blob. An id is looked up only there, so it
reaches nothing of another owner's. A blob counts its owners, and goes with the last.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import msgspec

from stepwell_broker.history.moved import moved_runs
from stepwell_broker.redis.scripts import Script
from stepwell_broker.redis.slices import scan_hash
from stepwell_broker.redis.store import Store
from stepwell_shared.machine.state import Session
from stepwell_shared.records.files import FileInfo
from stepwell_shared.values import to_json

Owner = str | Session

# For how long files are kept for a submit that may yet be accepted.
GRACE_MS = 15 * 60 * 1000
FILES_AT_ONCE = 200

_SHARE = Script("files/share")
_RELEASE = Script("files/release")
_RENEW = Script("files/renew")


class Stored(NamedTuple):
    """`owner` is the name that it was found under."""

    owner: str
    blob: str
    info: FileInfo

    @property
    def record(self) -> str:
        return f"{self.blob}:{to_json(self.info)}"


def owned_files(store: Store, owner: Owner, ids: Sequence[str] | None = None) -> dict[str, Stored]:
    """Return all the files that a root run or a session owns, or those of `ids`."""
    name = owner if isinstance(owner, str) else _session_owner(store, store.keys.session(owner))
    if not name or (ids is not None and not ids):
        return {}
    key = store.keys.files(name)
    records = scan_hash(store, key).values() if ids is None else store.call("HMGET", key, *ids)
    found = (_decoded(name, record) for record in records if record)
    return {one.info.id: one for one in found}


def reachable_files(
    store: Store, owner: Owner, ids: Sequence[str] | None = None
) -> dict[str, Stored]:
    """Return what `owned_files` does and, for a turn, its session's files too."""
    found = owned_files(store, owner, ids)
    if isinstance(owner, str) and (ids is None or found.keys() != set(ids)):
        session = store.call("HGET", store.keys.run(owner), "session")
        if session and (name := _session_owner(store, session)):
            return owned_files(store, name, ids) | found
    return found


def files_in_history(store: Store, root_id: str, ids: Sequence[str]) -> dict[str, Stored]:
    """Return what `reachable_files` did before the tree moved."""
    if not (moved := moved_runs(store)) or not (root := moved.records([root_id], ()).get(root_id)):
        return {}
    name = "session" in root.fields and _session_owner(store, root.fields["session"])
    own = {one.id: _decoded(root_id, one.record) for one in moved.files(root_id) if one.id in ids}
    return (owned_files(store, name, ids) if name else {}) | own


def release_files(store: Store, owner: Owner) -> None:
    """Let an owner go. The dispatcher then deletes the files that have no other.

    A run that is still kept holds on to its files: deleting it does this.
    """
    names = (owner, "") if isinstance(owner, str) else ("", store.keys.session(owner))
    store.run(_RELEASE, *names)


def renew_files(store: Store, session: Session) -> None:
    """Keep an external session's files for as long as its messages, which were just added to."""
    store.run(_RENEW, store.keys.session(session), round((session.ttl or 0) * 1000))


def share_files(store: Store, gifts: Iterable[tuple[str, Iterable[Stored]]]) -> bool:
    """Give files to root runs, which need not exist yet. Say whether all were still there."""
    calls: list[tuple[str | int, ...]] = []
    for run_id, files in gifts:
        by_owner: dict[str, list[str]] = {}
        for one in files:
            by_owner.setdefault(one.owner, []).append(one.info.id)
        calls += [
            (owner, run_id, GRACE_MS, *ids[start : start + FILES_AT_ONCE])
            for owner, ids in by_owner.items()
            for start in range(0, len(ids), FILES_AT_ONCE)
        ]
    return not calls or not any(store.replicated().run_each(_SHARE, calls))


def count_files(store: Store, root_id: str) -> int:
    return int(store.call("HLEN", store.keys.files(root_id)))


def _session_owner(store: Store, session_key: str | bytes) -> str:
    return str((store.call("HGET", session_key, "files") or b"").decode())


def _decoded(owner: str, record: bytes) -> Stored:
    blob, _, info = record.partition(b":")
    return Stored(owner, blob.decode(), msgspec.json.decode(info, type=FileInfo))
