"""A commit that a thread holds back, to send it with its next. Whatever may take time sends it."""

import threading
from collections.abc import Callable


class _Unsent(threading.local):
    send: Callable[[], object] | None = None


unsent = _Unsent()


def send_unsent_commit() -> None:
    """Call this before users' code, and before anything that waits."""
    if send := unsent.send:
        send()
