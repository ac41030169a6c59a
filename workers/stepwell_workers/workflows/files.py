"""The files that a workflow's code reads. It never learns that their store was away."""

from collections.abc import Iterator
from contextlib import contextmanager

from stepwell_shared.errors import StepwellError
from stepwell_shared.files.file import FileSource
from stepwell_shared.records.files import FileInfo
from stepwell_workers.workflows.loop import Loop


class StoreAway(StepwellError):
    """The replay is void, and its step is to be tried again."""


class ReplayedFiles:
    def __init__(self, source: FileSource, loop: Loop) -> None:
        self._source, self._loop = source, loop

    def info(self, file_id: str) -> FileInfo:
        with self._voiding():
            return self._source.info(file_id)

    def read(self, file_id: str) -> bytes:
        with self._voiding():
            return self._source.read(file_id)

    @contextmanager
    def _voiding(self) -> Iterator[None]:
        try:
            yield
        except StepwellError as error:
            if error.code == "UNAVAILABLE":
                # Code that catches the error would take a path that no replay takes again.
                self._loop.failure = self._loop.failure or StoreAway(error.code, error.message)
            raise
