"""A file in users' code. In JSON it is its id, and its bytes travel apart.

Whoever turns values into JSON or back does so inside `noting_files`, and so learns which files
must be stored or checked.
"""

import hashlib
import os
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any, Protocol, Self

from pydantic_core import PydanticSerializationUnexpectedValue, core_schema

from stepwell_shared import ids
from stepwell_shared.errors import StepwellError, invalid_input
from stepwell_shared.files.types import BadFile, examined
from stepwell_shared.records.files import FileInfo, MediaType

MAX_FILE_BYTES = 512 * 1024 * 1024
MAX_NAME = 255


class FileSource(Protocol):
    """The files that one run or session may reach. Any other is NOT_FOUND."""

    def info(self, file_id: str) -> FileInfo: ...

    def read(self, file_id: str) -> bytes: ...


file_source: ContextVar[FileSource | None] = ContextVar("stepwell_file_source", default=None)
noted_files: "ContextVar[dict[str, File] | None]" = ContextVar("stepwell_files", default=None)


class File:
    """A PNG, JPEG, WebP or GIF image, a PDF, or UTF-8 text. Anything else raises INVALID_INPUT.

    Args:
        data: Its bytes, which alone tell its type.
        name: What models and people are told that it is called.
    """

    __slots__ = ("_data", "_id", "_info", "_source")

    def __init__(self, data: bytes, name: str | None = None) -> None:
        if name is not None and not (
            isinstance(name, str) and 0 < len(name) <= MAX_NAME and name == _cleaned(name)
        ):
            raise invalid_input("File: name", f"give one line of 1 to {MAX_NAME} characters.")
        if not isinstance(data, bytes | bytearray | memoryview):
            raise invalid_input("File", "give bytes. For a path, use File.from_path.")
        self._data: bytes | None = bytes(data)
        # From its content, so that a repeated submit or a replayed workflow names the same file.
        self._id = ids.file_id(hashlib.sha256(self._data).digest() + (name or "").encode())
        try:
            self._info: FileInfo | None = examined(self._data, self._id, name)
        except BadFile as problem:
            raise invalid_input(f"file {name!r}" if name else "the file", str(problem)) from None
        self._source: FileSource | None = None

    @classmethod
    def from_path(cls, path: str | os.PathLike[str]) -> Self:
        """Read a file from this machine now. Its name is the path's last part."""
        try:
            found = (path := Path(path)).stat()
            if not stat.S_ISREG(found.st_mode) or found.st_size > MAX_FILE_BYTES:
                raise ValueError(f"it is not an ordinary file of up to {MAX_FILE_BYTES:,} bytes")
            data = path.read_bytes()
        except (OSError, TypeError, ValueError) as error:
            why = getattr(error, "strerror", None) or error
            raise invalid_input(f"file {str(path)!r:.300}", f"{why}. Check the path.") from None
        return cls(data, _cleaned(path.name))

    @property
    def id(self) -> str:
        """What stands for it in JSON and in text. `str(file)` is the same."""
        return self._id

    @property
    def info(self) -> FileInfo:
        """Its type, size, name, and pixels or pages."""
        if self._info is None:
            self._info = self._reach().info(self._id)
        return self._info

    @property
    def data(self) -> bytes:
        """Its bytes."""
        if self._data is None:
            self._data = self._reach().read(self._id)
        return self._data

    @property
    def name(self) -> str | None:
        """What its sender called it. Don't use it as a path."""
        return self.info.name

    @property
    def media_type(self) -> MediaType:
        """Its type, such as "image/png"."""
        return self.info.media_type

    def _reach(self) -> FileSource:
        if self._source is None:
            raise no_such_file(self._id)
        return self._source

    def __str__(self) -> str:
        return self._id

    def __repr__(self) -> str:
        return f"<File {self._id}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, File) and other._id == self._id

    def __hash__(self) -> int:
        return hash(self._id)

    def __deepcopy__(self, memo: object) -> Self:
        return self

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: object) -> core_schema.CoreSchema:
        as_json = core_schema.plain_serializer_function_ser_schema(noted_id, when_used="json")
        return core_schema.no_info_plain_validator_function(_validated, serialization=as_json)

    @classmethod
    def __get_pydantic_json_schema__(cls, *_: object) -> dict[str, Any]:
        return {"type": "string", "pattern": f"^{ids.FILE_ID}$", "description": "A file's id."}


def reference(file_id: str, source: FileSource | None) -> File:
    """Return a file that is read from `source` when it is first used."""
    file = File.__new__(File)
    file._id, file._info, file._data, file._source = file_id, None, None, source
    return file


def restored(info: FileInfo, data: bytes) -> File:
    """Return a file that was examined before."""
    file = reference(info.id, None)
    file._info, file._data = info, data
    return file


def has_bytes(file: File) -> bool:
    return file._data is not None


def no_such_file(file_id: object) -> StepwellError:
    return StepwellError(
        "NOT_FOUND", f"there is no file {file_id!r:.80} in this run or session. Check the id."
    )


class noting_files:
    """Give the files, by id, that are validated or written as JSON in a `with` block."""

    def __enter__(self) -> dict[str, File]:
        noted = dict(noted_files.get() or {})
        self._before = noted_files.set(noted)
        return noted

    def __exit__(self, *exception: object) -> None:
        noted_files.reset(self._before)


@contextmanager
def reading_from(source: FileSource) -> Iterator[None]:
    before = file_source.set(source)
    try:
        yield
    finally:
        file_source.reset(before)


def noted_id(file: File) -> str:
    if not isinstance(file, File):
        # How a union learns to try its next member.
        raise PydanticSerializationUnexpectedValue("it is not a File")
    if (noted := noted_files.get()) is not None and (has_bytes(file) or file.id not in noted):
        noted[file.id] = file
    return file.id


def _validated(given: object) -> File:
    if isinstance(given, str) and ids.is_file_id(given):
        given = (noted_files.get() or {}).get(given) or reference(given, file_source.get())
    if not isinstance(given, File):
        raise ValueError("give a file's id, such as file_abc..., or in Python a File")
    noted_id(given)
    return given


def _cleaned(name: str) -> str:
    return re.sub("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]", "_", name)
