"""A flag that one thread raises and another is woken by."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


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

    @contextmanager
    def calling(self, callback: Callable[[], object]) -> Iterator[None]:
        """Have `callback`, which must not block, called on a cancel. Never after the block ends."""
        with self._lock:
            self._callbacks.append(callback)
            if self.cancelled:
                callback()
        try:
            yield
        finally:
            with self._lock:
                self._callbacks.remove(callback)
