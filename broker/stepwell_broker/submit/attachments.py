"""The files of a submit: those that are attached, and those that its inputs hold."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import islice

from stepwell_broker.files import uploads
from stepwell_broker.files.owners import Stored, release_files, share_files
from stepwell_broker.redis.store import Store
from stepwell_shared import ids
from stepwell_shared.errors import StepwellError, invalid_input
from stepwell_shared.files.file import File, has_bytes, noted_id, noting_files
from stepwell_shared.machine.state import RunSpec


def attached_ids(store: Store, given: object) -> tuple[str, ...]:
    """Check `files=`, and note each file. An id is of an upload, or of a file of the session's."""
    cure = "give a list of File(data) or File.from_path(path)."
    if isinstance(given, str | bytes | Mapping) or not isinstance(given, Iterable):
        raise invalid_input("files", cure)
    files = list(islice(given, 10 * store.settings.files.max_per_message))
    if not all(isinstance(one, File) or ids.is_file_id(one) for one in files):
        raise invalid_input("files", cure)
    return tuple(dict.fromkeys(noted_id(one) if isinstance(one, File) else one for one in files))


@contextmanager
def without_files(place: str) -> Iterator[None]:
    """Refuse a value, written as JSON in the block, whose files nothing would store."""
    with noting_files() as noted:
        yield
    if any(map(has_bytes, noted.values())):
        raise invalid_input(place, "it can't hold a File. Have a tool return the file.")


@contextmanager
def stored_files(
    store: Store, spec: RunSpec, inputs: Sequence[str], noted: Mapping[str, File]
) -> Iterator[list[list[Stored]] | None]:
    """Give the files that each input's run is to own, or None if there are none."""
    if not (noted or spec.files or spec.submitter):
        yield None
        return
    named = [list(dict.fromkeys([*spec.files, *ids.file_ids_in(one)])) for one in inputs]
    for file_ids in named:
        uploads.check_count(store.settings, len(file_ids))
    wanted = {file_id for file_ids in named for file_id in file_ids}
    # One that a typed output gave is read from its run here, and stored anew.
    new = [file for file in noted.values() if file.id in wanted and _is_readable(file)]
    found = uploads.uploads_of(store, spec.submitter, wanted) if spec.submitter else {}
    for file_id in set(spec.files) - found.keys() - {file.id for file in new}:
        if not spec.session:
            problem = f"there is no upload {file_id!r}, or it has expired."
            raise invalid_input("files", f"{problem} Send the file again.")
    with uploads.uploaded(store, new) as stored:
        found |= stored
        yield [[found[one] for one in file_ids if one in found] for file_ids in named]


def give_files(store: Store, run_ids: Sequence[str], files: Sequence[Sequence[Stored]]) -> None:
    """Give runs their files before they are created, so that no step can come first."""
    if not share_files(store, zip(run_ids, files, strict=True)):
        take_files_back(store, run_ids)
        raise uploads.interrupted()


def take_files_back(store: Store, run_ids: Sequence[str]) -> None:
    """Let go at once of the files of those of these runs that were not created."""
    with suppress(StepwellError):
        for run_id in run_ids:
            release_files(store, run_id)


def _is_readable(file: File) -> bool:
    try:
        return bool(file.data)
    except StepwellError as error:
        if error.code != "NOT_FOUND":
            raise
        return False
