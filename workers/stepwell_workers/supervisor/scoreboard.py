"""Memory in which a worker says what it is doing, and which its supervisor reads.

It is written before the work begins and needs no message, so it is true even of a worker whose
interpreter has stopped. Times are `time.monotonic()`, which all processes of a machine share.
"""

import itertools
import mmap
import struct
from enum import IntEnum
from typing import Any, NamedTuple

# Pages that no row has reached take no memory.
_MOST_ROWS = 65_536
_LABEL_BYTES = 127
_ROW = struct.Struct(f"=BQd112s{_LABEL_BYTES}s")
_DEADLINE = struct.Struct(f"=B8xd{112 + _LABEL_BYTES}x")
_FIRST_ROW = 512
NO_ROW = -1


class State(IntEnum):
    STARTING = 0
    SERVING = 1
    STOPPING = 2


class Kind(IntEnum):
    FREE = 0
    STEP = 1
    SYNC_CALL = 2
    ASYNC_CALL = 3


class Row(NamedTuple):
    """A step, with its lease's token as `label`, or a call of users' code that it makes."""

    number: int
    kind: int
    thread: int
    deadline: float
    step_id: str
    label: str


class Cell:
    """One value at a fixed place."""

    def __init__(self, memory: mmap.mmap, offset: int, format: str) -> None:
        self._memory, self._offset, self._struct = memory, offset, struct.Struct(format)

    def get(self) -> Any:
        return self._struct.unpack_from(self._memory, self._offset)[0]

    def set(self, value: object) -> None:
        # Not pack_into, which writes zeros first for the other process to see.
        packed = self._struct.pack(value)
        self._memory[self._offset : self._offset + len(packed)] = packed


class Scoreboard:
    """Shared with the processes that are forked after it is made."""

    def __init__(
        self, supervisor_pid: int | None = None, blamed: frozenset[str] = frozenset()
    ) -> None:
        self._memory = memory = mmap.mmap(-1, _FIRST_ROW + _MOST_ROWS * _ROW.size)
        self.supervisor_pid = supervisor_pid
        # The labels of calls that stalled this worker's predecessors.
        self.blamed = blamed
        self.state = Cell(memory, 0, "q")
        self.heartbeat = Cell(memory, 8, "d")
        # 0 until there is an event loop.
        self.loop_heartbeat = Cell(memory, 16, "d")
        # The row of the call whose code the event loop is running at this instant.
        self.on_loop = Cell(memory, 24, "q")
        self.on_loop.set(NO_ROW)
        self._rows_used = Cell(memory, 32, "q")
        # Set by the supervisor, to the thread whose stack is to come first, or to -1.
        self.stacks_wanted = Cell(memory, 40, "q")
        self._worker_id = Cell(memory, 48, "400s")
        self._free: list[int] = []
        self._unused = itertools.count()

    @property
    def worker_id(self) -> str:
        return _text(self._worker_id.get())

    def serve_as(self, worker_id: str) -> None:
        self._worker_id.set(worker_id.encode())
        self.state.set(State.SERVING)

    def add(self, kind: Kind, thread: int, step_id: str, label: str, deadline: float = 0) -> int:
        """Take a row, and return its number."""
        try:
            number = self._free.pop()
        except IndexError:
            if (number := next(self._unused)) >= _MOST_ROWS:
                return NO_ROW
            # With room to spare, since two threads may get here out of order.
            self._rows_used.set(min(number + 256, _MOST_ROWS))
        fields = (kind, thread, deadline, step_id.encode(), label.encode(errors="replace"))
        _ROW.pack_into(self._memory, _FIRST_ROW + number * _ROW.size, *fields)
        return number

    def remove(self, number: int) -> None:
        if number != NO_ROW:
            self._memory[_FIRST_ROW + number * _ROW.size] = Kind.FREE
            self._free.append(number)

    def _used(self) -> bytes:
        return self._memory[_FIRST_ROW : _FIRST_ROW + self._rows_used.get() * _ROW.size]

    def has_overdue_calls(self, now: float) -> bool:
        rows = _DEADLINE.iter_unpack(self._used())
        return any(kind != Kind.FREE and 0 < deadline < now for kind, deadline in rows if deadline)

    def rows(self) -> list[Row]:
        used = self._used()
        return [
            Row(number, kind, thread, deadline, _text(step_id), _text(label))
            for number, (kind, thread, deadline, step_id, label) in enumerate(
                _ROW.iter_unpack(used)
            )
            if kind != Kind.FREE
        ]


def tool_label(name: str) -> str:
    return f"tool {name!r}"[:_LABEL_BYTES]


def _text(field: bytes) -> str:
    return field.rstrip(b"\0").decode(errors="replace")


# This process's own. A supervisor replaces it before each fork; without one, nobody reads it.
current = Scoreboard()
