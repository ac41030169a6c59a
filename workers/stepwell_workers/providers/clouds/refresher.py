"""Asking a cloud's library for credentials, within a call's time limit.

The libraries block while they refresh, and no cancel reaches them. So one thread asks, and the
calls that need the answer meanwhile wait for it, each until its own deadline.
"""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from time import monotonic
from typing import Any

from stepwell_shared.cancellation import Cancellation
from stepwell_shared.definitions.models import ModelError


class Refresher:
    """`find` returns a function that gives the current credentials. It is retried if it fails."""

    def __init__(self, cloud: str, find: Callable[[], Callable[[], Any]]) -> None:
        self._cloud, self._find = cloud, find
        self._found: Callable[[], Any] | None = None
        self._asking: Future[Any] | None = None
        self._lock = threading.Lock()

    def current(self, deadline: float, cancellation: Cancellation) -> Any:
        with self._lock:
            if (asking := self._asking) is None or asking.done():
                asking = Future()
                name = f"stepwell-{self._cloud}-credentials"
                threading.Thread(target=self._ask, args=[asking], name=name, daemon=True).start()
                self._asking = asking
        over = threading.Event()
        asking.add_done_callback(lambda _: over.set())
        with cancellation.calling(over.set):
            over.wait(deadline - monotonic())
        if not asking.done():
            problem = f"the credentials for {self._cloud} did not come in time."
            raise ModelError("unavailable", problem, billed=False)
        if error := asking.exception():
            # The libraries don't tell an outage of their token server from a refusal.
            problem = f"there are no credentials for {self._cloud}: {error}"
            raise ModelError("authentication", problem, retryable=True, billed=False)
        return asking.result()

    def _ask(self, asking: Future[Any]) -> None:
        try:
            self._found = self._found or self._find()
            asking.set_result(self._found())
        except Exception as error:
            asking.set_exception(error)
