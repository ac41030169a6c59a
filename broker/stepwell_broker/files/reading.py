"""Reading files, through the run or session that owns them."""

from collections.abc import Iterable

from stepwell_broker.files import objects
from stepwell_broker.files.owners import Owner, Stored, files_in_history, reachable_files
from stepwell_broker.history.moved import moved_runs
from stepwell_broker.redis.store import Store
from stepwell_broker.runs.records import read_run
from stepwell_shared.files.file import File, no_such_file, restored
from stepwell_shared.ids import is_file_id
from stepwell_shared.records.files import FileInfo


class OwnedFiles:
    """The files that a session, or a root run with its session, may reach."""

    def __init__(self, store: Store, owner: Owner, may_have_moved: bool = False) -> None:
        self._store, self._owner, self._may_have_moved = store, owner, may_have_moved
        self._found: dict[str, Stored] = {}

    def find(self, file_ids: Iterable[str]) -> dict[str, FileInfo]:
        """Return those of the files that there are, in order."""
        wanted = list(file_ids)
        if unknown := [one for one in wanted if one not in self._found]:
            self._found |= reachable_files(self._store, self._owner, unknown)
            if self._may_have_moved and not self._found.keys() >= set(unknown):
                self._found |= files_in_history(self._store, str(self._owner), unknown)
        return {one: self._found[one].info for one in wanted if one in self._found}

    def forget(self, file_id: str) -> None:
        self._found.pop(file_id, None)

    def info(self, file_id: str) -> FileInfo:
        if not (is_file_id(file_id) and self.find([file_id])):
            raise no_such_file(file_id)
        return self._found[file_id].info

    def read(self, file_id: str) -> bytes:
        self.info(file_id)
        data = _read_blob(self._store, stored := self._found[file_id])
        if data is None and self._may_have_moved and (moved := moved_runs(self._store)):
            data = moved.blob(stored.blob) or None
        if data is None:
            raise no_such_file(file_id)
        return data


def files_of_run(store: Store, run_id: str) -> OwnedFiles:
    return OwnedFiles(store, read_run(store, run_id).spec.root_id, may_have_moved=True)


def read_file(files: OwnedFiles, file_id: str) -> File:
    return restored(files.info(file_id), files.read(file_id))


def _read_blob(store: Store, stored: Stored) -> bytes | None:
    key = store.keys.blob(stored.blob)
    url, chunk = store.call("HMGET", key, "url", 0)
    if url:
        return objects.get_object(url.decode(), stored.blob)
    chunks, size = [], 0
    while chunk:
        chunks.append(chunk)
        if (size := size + len(chunk)) >= stored.info.size:
            return b"".join(chunks)
        chunk = store.call("HGET", key, len(chunks))
    return None
