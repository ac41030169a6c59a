"""What a browser's request comes to, in either protocol. Its history adds nothing to a session."""

import base64
import binascii
from dataclasses import dataclass, field
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

from stepwell_shared.errors import invalid_input
from stepwell_shared.files.file import File
from stepwell_shared.ids import is_file_id
from stepwell_shared.records.labels import MAX_LABEL

# It begins each id that the server gives to a message, which is thus known not to be new.
OUR_PREFIX = "stepwell-"
# What a browser is shown of an error that has no words, or none for this caller.
FAILED = "The call failed."
# A thread's id is one part of an address, after an agent's name that may have several.
THREAD_ID = "^[^/]+$"

ThreadId = Annotated[str, Field(max_length=MAX_LABEL, pattern=THREAD_ID)]
Json = dict[str, Any]


class Loose(BaseModel):
    """Front ends add fields of their own, and each release of a protocol adds some."""

    model_config = ConfigDict(extra="ignore")


@dataclass(frozen=True)
class Said:
    """The newest user message. A file is new, or the id of an upload."""

    id: str
    text: str
    files: list[File | str]
    is_asked_again: bool = False


@dataclass(frozen=True)
class Response:
    """A person's word on a request, which `id` names by its own id or by its call's."""

    id: str
    is_yes: bool
    value: Any = None
    reason: str = ""


@dataclass(frozen=True)
class Post:
    """`held` are the calls that the browser shows already, and `open` those that it can update."""

    said: Said | None = None
    responses: list[Response] = field(default_factory=list)
    held: list[str] = field(default_factory=list)
    open: frozenset[str] = frozenset()


def file_at(url: str, name: str | None) -> File | str:
    if is_file_id(url):
        return url
    head, comma, data = url.partition(",")
    if not (comma and head.startswith("data:") and head.endswith(";base64")):
        cure = "Send it as a base64 data: URL, or upload it to /v1/files and send its id."
        raise invalid_input("file", f"nothing is fetched from an address. {cure}")
    return file_of(data, name)


def file_of(data: str, name: str | None) -> File:
    try:
        return File(base64.b64decode(data, validate=True), name or None)
    except (binascii.Error, ValueError):
        raise invalid_input("file", "its data is not base64.") from None
