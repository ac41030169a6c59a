"""Storing files. Each begins in an upload, from which its run is given it."""

import hashlib
import secrets
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress

from msgspec.structs import replace

from stepwell_broker.files import objects
from stepwell_broker.files.owners import (
    FILES_AT_ONCE,
    GRACE_MS,
    Stored,
    count_files,
    owned_files,
    release_files,
    share_files,
)
from stepwell_broker.redis.health.memory import no_room
from stepwell_broker.redis.scripts import Script
from stepwell_broker.redis.store import Store
from stepwell_broker.tenants.tied import tied_tenant
from stepwell_shared import ids
from stepwell_shared.errors import StepwellError
from stepwell_shared.files.file import File
from stepwell_shared.records.files import FileInfo
from stepwell_shared.settings import Settings
from stepwell_shared.values import to_json

# Small enough that other clients never wait long behind one command.
CHUNK_BYTES = 256 * 1024
MAX_FILES_IN_A_TREE = 10_000
UPLOAD_SECONDS = 3600
UPLOAD = "upload-"

_BEGIN_UPLOAD = Script("files/begin_upload")
_WRITE_CHUNK = Script("files/write_chunk")


def check_count(settings: Settings, count: int) -> None:
    if count > (most := settings.files.max_per_message):
        problem = f"{count:,} files are over the {most:,} that a message may have."
        raise StepwellError(
            "LIMIT_EXCEEDED", f"{problem} Send fewer, or raise files.max_per_message."
        )


def check_size(settings: Settings, info: FileInfo) -> None:
    if info.size > (most := settings.files.max_bytes):
        problem = f"file {info.name or info.id!r} is {info.size:,} bytes, and the most is {most:,}."
        raise StepwellError("LIMIT_EXCEEDED", f"{problem} Shrink it, or raise files.max_bytes.")


@contextmanager
def uploaded(store: Store, files: Collection[File]) -> Iterator[dict[str, Stored]]:
    """Store files for the length of the block. Those that no run was given then go."""
    if not files:
        yield {}
        return
    name = UPLOAD + secrets.token_hex(12)
    # A large batch may take long to write, at a megabyte a second at worst.
    kept_for = GRACE_MS + sum(file.info.size for file in files) // 1000
    try:
        yield _write(store, name, kept_for, [(file.info, file) for file in files])
    finally:
        # The upload has its own end, if Redis is away.
        with suppress(StepwellError):
            release_files(store, name)


def add_files(store: Store, root_id: str, files: Collection[File]) -> None:
    """Store files for a run's tree."""
    if count_files(store, root_id) + len(files) > MAX_FILES_IN_A_TREE:
        problem = f"a run and its descendants may have {MAX_FILES_IN_A_TREE:,} files."
        raise StepwellError("LIMIT_EXCEEDED", f"{problem} Split the work over several runs.")
    with uploaded(store, files) as stored:
        if not share_files(store, [(root_id, stored.values())]):
            raise interrupted()


def upload_for(store: Store, sender: str, file: File) -> FileInfo:
    """Keep a file, under a new id, for a submit of the same sender's that is soon to name it."""
    info = replace(file.info, id=ids.file_id(secrets.token_bytes()))
    _write(store.replicated(), _upload_name(sender, info.id), UPLOAD_SECONDS * 1000, [(info, file)])
    return info


def uploads_of(store: Store, sender: str, file_ids: Iterable[str]) -> dict[str, Stored]:
    found: dict[str, Stored] = {}
    for file_id in file_ids:
        found |= owned_files(store, _upload_name(sender, file_id), [file_id])
    return found


def interrupted() -> StepwellError:
    return StepwellError("UNAVAILABLE", "a file was let go before its run had it. Send it again.")


def _upload_name(sender: str, file_id: str) -> str:
    """Two tenants' JWTs may name the same user."""
    return start_of_uploads(tied_tenant.get(), sender) + file_id


def start_of_uploads(tenant: str | None, sender: str | None) -> str:
    """Return how the names of a sender's uploads begin, or with no sender those of a tenant's."""
    scopes = [[tenant], [tenant, sender]] if sender else [[tenant]]
    digests = (hashlib.sha256(to_json(one).encode()).hexdigest()[:24] for one in scopes)
    return f"{UPLOAD}{'-'.join(digests)}-"


def _write(
    store: Store, name: str, kept_for: int, files: list[tuple[FileInfo, File]]
) -> dict[str, Stored]:
    for info, _ in files:
        check_size(store.settings, info)
    url = objects.configured_url(store.settings)
    stored = [Stored(name, secrets.token_hex(16), info) for info, _ in files]
    room = 0 if url else sum(one.info.size for one in stored)
    for start in range(0, len(stored), FILES_AT_ONCE):
        some = stored[start : start + FILES_AT_ONCE]
        records = (part for one in some for part in (one.info.id, one.record))
        reply = store.replicated().run(_BEGIN_UPLOAD, name, kept_for, url, room, *records)
        if reply != [b"ok"]:
            raise no_room(reply[0])
    for one, (_, file) in zip(stored, files, strict=True):
        if url:
            objects.put_object(url, one.blob, file.data)
            continue
        for number, start in enumerate(range(0, one.info.size, CHUNK_BYTES)):
            chunk = file.data[start : start + CHUNK_BYTES]
            # Each waits for the replicas, or a failover could leave a gap in the middle.
            if not store.replicated().run(_WRITE_CHUNK, one.blob, number, chunk):
                raise interrupted()
    return {one.info.id: one for one in stored}
