"""A worker's slots. One does the step that a message names, and then the steps that it keeps."""

import threading
from collections.abc import Collection

from stepwell_broker.leases.committer import Terms
from stepwell_broker.leases.holder import Leases
from stepwell_broker.leases.lease import Lease
from stepwell_workers.supervisor import scoreboard
from stepwell_workers.supervisor.scoreboard import Kind
from stepwell_workers.telemetry.task_events import TaskEvents


class Slots:
    """They keep the steps of `queues`, which Celery may change while the worker runs."""

    def __init__(self, leases: Leases) -> None:
        self.leases, self.events = leases, TaskEvents()
        self.queues: Collection[str] = ()
        self.count = 0
        self.busy: set[Slot] = set()


class Slot:
    def __init__(self, slots: Slots) -> None:
        self._slots = slots
        self._thread = threading.current_thread().native_id or 0
        # The scoreboard's rows, by token.
        self._rows: dict[str, int] = {}
        self._held: list[Lease] = []
        slots.busy.add(self)

    def claim(self, step_id: str, lane: str, sent_at: int) -> Lease | None:
        return self._slots.leases.claim(step_id, self._new_token(step_id), lane, sent_at, self)

    def terms_for(self, step_id: str, queue: str) -> Terms | None:
        slots = self._slots
        if queue not in (queues := list(slots.queues)):
            return None
        return Terms(self._new_token(step_id), queues, max(0, slots.count - len(slots.busy)))

    def _new_token(self, step_id: str) -> str:
        token = self._slots.leases.new_token()
        # Before the claim: another thread may take the GIL and keep it at any moment.
        self._rows[token] = scoreboard.current.add(Kind.STEP, self._thread, step_id, token)
        return token

    def hold(self, lease: Lease) -> None:
        self._held.append(lease)
        self._slots.leases.hold(lease)
        self._slots.events.started(lease)
        if len(self._rows) > len(self._held):
            # Tokens under which no step was claimed.
            for token in self._rows.keys() - {one.token for one in self._held}:
                scoreboard.current.remove(self._rows.pop(token))

    def release(self, lease: Lease) -> None:
        if lease in self._held:
            self._held.remove(lease)
            self._slots.leases.release(lease)
            self._slots.events.succeeded(lease)
            scoreboard.current.remove(self._rows.pop(lease.token))

    def leave(self) -> None:
        for lease in self._held.copy():
            self.release(lease)
        for row in self._rows.values():
            scoreboard.current.remove(row)
        self._slots.busy.discard(self)
