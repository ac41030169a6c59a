"""A flag that one thread raises and another is woken by."""

import threading
from collections.abc import Callable
from contextlib import AbstractContextManager


class Cancellation:
    """Says that nobody waits for a piece of work any more."""

    def __init__(self) -> None:
        self.cancelled = False
        """Whether the work should stop. Once true, it stays true."""
        self._lock = threading.Lock()
        self._callbacks: list[Callable[[], object]] = []

    def cancel(self) -> None:
        with self._lock:
            if not self.cancelled:
                self.cancelled = True
                for callback in self._callbacks:
                    callback()

    def calling(self, callback: Callable[[], object]) -> AbstractContextManager[None]:
        """Have `callback`, which must not block, called on a cancel. Never after the block ends."""
        return _Calling(self, callback)


class _Calling:
    def __init__(self, cancellation: Cancellation, callback: Callable[[], object]) -> None:
        self._of, self._callback = cancellation, callback

    def __enter__(self) -> None:
        with self._of._lock:
            self._of._callbacks.append(self._callback)
            if self._of.cancelled:
                self._callback()

    def __exit__(self, *exception: object) -> None:
        with self._of._lock:
            self._of._callbacks.remove(self._callback)
