"""The calls that a workflow's code asks for, and how they are told apart in its history."""

import hashlib
from asyncio import Future
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar

import msgspec

from stepwell_shared.files.file import File
from stepwell_shared.machine.history import Entry, Unfinished
from stepwell_shared.records.waits import WaitRequest
from stepwell_shared.values import to_json

_SHOWN = 200
# Ends the path of a call that was asked for while an exception was being handled.
HANDLING = "!"


@dataclass(eq=False)
class Request:
    """`path` is its task's and its place in that. It has a `step` once it is issued.

    One that has `unfinished` was issued in an earlier run, and is to go on under that step.
    `follows` is the step of an earlier run that its task last took over.
    """

    name: str
    arguments: dict[str, Any]
    path: str
    wait: WaitRequest | None = None
    files: Sequence[File] = ()
    step: str = ""
    follows: str = ""
    unfinished: Unfinished | None = None
    is_cancelled: bool = False
    result: Entry | None = None
    waiter: "Future[None] | None" = None


class _Call(Protocol):
    name: str
    arguments: dict[str, Any]
    path: str


C = TypeVar("C", bound=_Call)


class Pool(Generic[C]):
    """Calls, in the order in which they were added, to be found by what they ask for."""

    def __init__(self) -> None:
        self._digests: dict[C, bytes] = {}
        self._alike: dict[bytes, dict[C, None]] = {}
        self._at_path: dict[str, C] = {}

    def __iter__(self) -> Iterator[C]:
        return iter(self._digests)

    def __len__(self) -> int:
        return len(self._digests)

    def __contains__(self, call: C) -> bool:
        return call in self._digests

    def add(self, call: C) -> None:
        digest = self._digests[call] = _digest(call.name, call.arguments)
        self._alike.setdefault(digest, {})[call] = None
        self._at_path[call.path] = call

    def at(self, path: str) -> C | None:
        return self._at_path.get(path)

    def take(self, name: str, arguments: object, path: str) -> C | None:
        """Of several that ask for the same, take the one at this path, or else the first."""
        if not self._digests or not (alike := self._alike.get(_digest(name, arguments))):
            return None
        there = self._at_path.get(path)
        self.remove(call := there if there is not None and there in alike else next(iter(alike)))
        return call

    def remove(self, call: C) -> None:
        digest = self._digests.pop(call)
        del self._alike[digest][call]
        if not self._alike[digest]:
            del self._alike[digest]
        if self._at_path.get(call.path) is call:
            del self._at_path[call.path]


def _digest(name: str, arguments: object) -> bytes:
    asked = msgspec.json.encode((name, arguments), order="sorted")
    return hashlib.blake2b(asked, digest_size=16).digest()


def in_words(name: str, arguments: object) -> str:
    text = to_json(arguments)
    return f"{name}({text[:_SHOWN]}{'...' if len(text) > _SHOWN else ''})"
