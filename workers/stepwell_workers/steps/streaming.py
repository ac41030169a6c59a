"""An answer's text on its way out, in batches that the stream's guards have passed."""

from stepwell_shared.agent_options import Stream
from stepwell_shared.guards import Allow
from stepwell_shared.models import ModelReply
from stepwell_shared.values import printable
from stepwell_workers.field_stream import FieldStream
from stepwell_workers.steps.screening import consult, name_of
from stepwell_workers.steps.work import Halted, Work

SHORTEST_BATCH = 24
LONGEST_BATCH = 512
LOOK_BEHIND = 512


class Streamer:
    """One model call's stream."""

    def __init__(self, work: Work, stream: Stream) -> None:
        self._work, self._guards = work, stream.guards or ()
        self._field = FieldStream(stream.field) if stream.field else None
        self._unsent = self._sent = ""
        self._room = work.bounds.max_output_bytes
        self._fed = self._silenced = False

    def feed(self, chunk: str) -> None:
        self._fed = True
        if not self._silenced:
            self._unsent += self._field.feed(chunk) if self._field else chunk
            self._send(SHORTEST_BATCH)

    def finish(self, reply: ModelReply) -> None:
        if reply.calls or reply.truncated:
            return
        if not self._fed:
            self.feed(reply.text)
        self._send(1)

    def _send(self, shortest: int) -> None:
        while len(self._unsent) >= shortest and not self._silenced:
            batch = printable(self._unsent[:LONGEST_BATCH])
            self._unsent = self._unsent[LONGEST_BATCH:]
            self._room -= len(batch)
            if objection := self._objection(self._sent + batch):
                self._silenced = True
                self._work.lease.emit("output.withheld", reason=objection)
            else:
                self._sent = (self._sent + batch)[-LOOK_BEHIND:]
                self._work.lease.emit("output.delta", text=batch)

    def _objection(self, text: str) -> str | None:
        if self._room < 0:
            return "the answer is longer than Limits.max_output_bytes."
        for guard in self._guards:
            name = f"stream guard {name_of(guard)!r}"
            try:
                if not isinstance(consult(self._work, name, guard, text), Allow):
                    return f"{name} did not allow it."
            except Halted as halted:
                return halted.message
        return None
