"""An answer's text on its way out, in batches that the stream's guards have passed.

Batches are cut on the thread that hears the model, and are guarded and sent on another. So a slow
guard doesn't use up the model's timeout, and an async adapter never blocks the loop that async
guards need.
"""

import threading
from collections import deque
from contextlib import suppress
from time import monotonic
from typing import Self

from stepwell_shared.checks import MAX_SECONDS
from stepwell_shared.definitions.agent_options import Stream
from stepwell_shared.definitions.guards import Allow
from stepwell_shared.definitions.models import ModelReply
from stepwell_shared.values import printable
from stepwell_workers.providers.wrappings import bare_answer
from stepwell_workers.steps.model.field_stream import FieldStream
from stepwell_workers.steps.screening import consult, name_of
from stepwell_workers.steps.work import Halted, Work
from stepwell_workers.user_code import threads

SHORTEST_BATCH = 24
LONGEST_BATCH = 512
LOOK_BEHIND = 512
# After a batch that took longer than this, the waiting ones are joined in order to catch up.
_SLOW_SECONDS = 0.05


class Streamer:
    """One model call's stream. Leaving it waits until what was cut has gone out."""

    def __init__(self, work: Work, stream: Stream) -> None:
        self._work, self._guards = work, stream.guards or ()
        self._field = FieldStream(stream.field) if stream.field else None
        self._room = work.bounds.max_output_bytes
        self._uncut = ""
        self._batches: deque[str] = deque()
        self._changed = threading.Condition()
        self._fed = self._closed = False
        self._is_typed = work.agent.output_json_schema is not None
        # A typed answer that opens with thinking or a fence is sent once it is whole and bare.
        self._is_held = False

    def __enter__(self) -> Self:
        self._sender = threads.BackgroundCall(self._send_all, MAX_SECONDS, "")
        return self

    def __exit__(self, *exception: object) -> None:
        self._close()
        # Each guard has its own timeout, and the run's deadline takes the lease away.
        with suppress(threads.Overdue):
            self._sender.wait(self._work.lease.lost)

    def feed(self, chunk: str) -> None:
        if not isinstance(chunk, str):
            raise TypeError(f"on_text takes a str, not {type(chunk).__name__}")
        if self._is_typed and not self._fed:
            self._is_held |= chunk.lstrip()[:1] not in ("", "{", "[")
            if self._is_held or not chunk.strip():
                return
        self._add(chunk)

    def _add(self, chunk: str) -> None:
        with self._changed:
            # An adapter that has timed out may talk on.
            if self._closed:
                return
            self._fed = True
            text = printable(self._field.feed(chunk) if self._field else chunk)
            self._room -= len(text.encode())
            if self._room < 0:
                self._close()
            else:
                self._uncut += text
                self._cut(SHORTEST_BATCH)

    def finish(self, reply: ModelReply) -> None:
        if reply.calls or reply.truncated:
            return
        if not self._fed:
            self._add(bare_answer(reply.text) if self._is_typed else reply.text)
        with self._changed:
            if not self._closed:
                self._cut(1)

    def _cut(self, shortest: int) -> None:
        while len(self._uncut) >= shortest:
            self._batches.append(self._uncut[:LONGEST_BATCH])
            self._uncut = self._uncut[LONGEST_BATCH:]
            self._changed.notify()

    def _close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify()

    def _send_all(self) -> None:
        lease = self._work.lease
        sent, is_behind, objection = "", False, None
        while not lease.lost.cancelled and (batch := self._next_batch(is_behind)):
            began = monotonic()
            if objection := self._objection(sent + batch):
                break
            lease.emit("output.delta", text=batch)
            sent, is_behind = (sent + batch)[-LOOK_BEHIND:], monotonic() - began > _SLOW_SECONDS
        self._close()
        if not objection and self._room < 0:
            objection = "the answer is longer than Limits.max_output_bytes."
        if objection:
            lease.emit("output.withheld", reason=objection)

    def _next_batch(self, join: bool) -> str:
        with self._changed:
            waiting = self._batches
            self._changed.wait_for(lambda: waiting or self._closed)
            batch = waiting.popleft() if waiting else ""
            while join and waiting and len(batch) + len(waiting[0]) <= LONGEST_BATCH:
                batch += waiting.popleft()
            return batch

    def _objection(self, text: str) -> str | None:
        for guard in self._guards:
            name = f"stream guard {name_of(guard)!r}"
            try:
                if not isinstance(consult(self._work, name, guard, text), Allow):
                    return f"{name} did not allow it."
            except Halted as halted:
                return halted.message
        return None
