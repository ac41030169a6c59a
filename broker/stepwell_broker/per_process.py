"""Values that no forked child shares with its parent."""

import os
from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")


class PerProcess(Generic[T]):
    """A value that each process makes for itself, since threads and held locks don't cross a fork.

    It goes by the pid: a server that forks in C, such as uWSGI, may run none of Python's hooks.
    """

    def __init__(self, make: Callable[[], T]) -> None:
        self._make = make
        self._values: dict[int, T] = {}

    def get(self) -> T:
        if (value := self._values.get(pid := os.getpid())) is None:
            value = self._values.setdefault(pid, self._make())
        return value
