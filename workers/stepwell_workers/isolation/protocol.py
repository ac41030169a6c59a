"""What a worker and its child say to each other: one line of JSON for each message."""

import socket
import threading
from typing import Any

import msgspec
from msgspec import Struct

from stepwell_shared.records.files import FileInfo
from stepwell_shared.records.waits import WaitRequest
from stepwell_workers.user_code.tool_calls import Raised


class Message(Struct, frozen=True, tag=True):
    pass


class Load(Message, frozen=True):
    root: str
    path: list[str]
    log_level: int


class Loaded(Message, frozen=True):
    """Each tool that the child has, as "agent tool version". `problem` is why it has none."""

    tools: frozenset[str]
    problem: str = ""


class Invoke(Message, frozen=True):
    """The times are `time.monotonic()`. `context` has the fields of the tool's Context."""

    agent: str
    tool: str
    input: Any
    context: dict[str, Any]
    start_by: float
    deadline: float
    most_bytes: int
    files: list[tuple[FileInfo, bytes]] = []


class Cancel(Message, frozen=True):
    pass


class Cost(Message, frozen=True):
    """All that a call has reported so far. A thread that it left behind may report later."""

    call_id: str
    micros: int


class Log(Message, frozen=True):
    logger: str
    level: int
    text: str


class Returned(Message, frozen=True):
    """The result, validated and as plain JSON, with the files that it holds."""

    stored: Any
    files: list[tuple[FileInfo, bytes]] = []


class Waits(Message, frozen=True):
    request: WaitRequest


class Invalid(Message, frozen=True):
    """The call returned, and its result is a BadValue."""

    problem: str
    faults: list[tuple[tuple[int | str, ...], str]]


class TooLate(Message, frozen=True):
    """The request was read after its `start_by`, so nothing was called."""


Request = Load | Invoke | Cancel
Ending = Returned | Waits | Invalid | Raised | TooLate
Reply = Loaded | Cost | Log | Ending


class Channel:
    """One end. Any thread may send, and one reads messages of the type `incoming`."""

    def __init__(self, connection: socket.socket, incoming: Any) -> None:
        self.socket = connection
        self._lines = connection.makefile("rb")
        self._decode = msgspec.json.Decoder(incoming).decode
        self._sending = threading.Lock()

    def send(self, message: Request | Reply) -> None:
        line = msgspec.json.encode(message) + b"\n"
        with self._sending:
            self.socket.sendall(line)

    def receive(self) -> Any:
        """Raise ConnectionError if the other end has gone."""
        line = self._lines.readline()
        if not line.endswith(b"\n"):
            raise ConnectionError
        return self._decode(line)

    def close(self) -> None:
        self._lines.close()
        self.socket.close()
