"""Erasing files. Their bytes go with their last owner, so another user's copy stays."""

from collections.abc import Collection, Sequence

from stepwell_broker.erasure.jobs import Job, Note, in_slices, keys_like
from stepwell_broker.files.objects import delete_object
from stepwell_broker.files.owners import Stored, owned_files
from stepwell_broker.files.uploads import UPLOAD, start_of_uploads
from stepwell_broker.redis.scripts import Script

BLOB = "blob"

_DISOWN = Script("erasure/disown")


def note_blob(blob: str, url: str | None) -> Note:
    return Note(BLOB, blob, url or "", "files")


def erase_owners(job: Job, owners: Sequence[str]) -> None:
    store = job.store
    have_some = store.pipeline([("EXISTS", store.keys.files(owner)) for owner in owners])
    for owner, has_some in zip(owners, have_some, strict=True):
        if has_some:
            erase_files(job, owner, owned_files(store, owner).values())


def erase_files(job: Job, owner: str, files: Collection[Stored]) -> None:
    store = job.store
    for some in in_slices(files):
        urls = store.pipeline([("HGET", store.keys.blob(one.blob), "url") for one in some])
        job.note(
            note_blob(one.blob, url and url.decode()) for one, url in zip(some, urls, strict=True)
        )
        store.run(_DISOWN, owner, *(one.info.id for one in some))


def erase_noted_files(job: Job, owner: str) -> None:
    """Take from an owner the very files that were erased from others."""
    files = [*owned_files(job.store, owner).values()]
    erased = job.noted_among(BLOB, [one.blob for one in files])
    erase_files(job, owner, [one for one in files if one.blob in erased])


def erase_uploads(job: Job) -> None:
    """An upload keeps its file for an hour, whether or not a run was given it."""
    keys, theirs = job.store.keys, start_of_uploads(job.whose.tenant, job.whose.end_user)
    for found in keys_like(job.store, keys.files(f"{UPLOAD}*")):
        owners = [key.removeprefix(keys.files("")) for key in found]
        erase_owners(job, [owner for owner in owners if owner.startswith(theirs)])
        for owner in owners:
            erase_noted_files(job, owner)


def delete_objects(job: Job) -> None:
    """The dispatcher would too, but only after the erasure had been reported."""
    store = job.store
    for some in in_slices(f"{blob} {url}" for blob, url in job.noted(BLOB).items() if url):
        job.check()
        for entry, due in zip(
            some, store.call("ZMSCORE", store.keys.unowned_blobs, *some), strict=True
        ):
            if due is not None:
                blob, _, url = entry.partition(" ")
                delete_object(url, blob)
                store.call("ZREM", store.keys.unowned_blobs, entry)
