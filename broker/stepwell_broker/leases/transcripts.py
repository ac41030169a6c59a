"""The transcripts that a worker has read or written. Losing one costs a read, and nothing else."""

import threading
from collections.abc import Sequence

from msgspec import Struct

from stepwell_broker.runs.records import decode_message
from stepwell_shared.records.messages import Message

MOST_BYTES = 32 * 1024 * 1024
# What a decoded message takes beside its text, roughly.
_BYTES_OF_AN_OBJECT = 500


class Transcript(Struct, frozen=True):
    """A run's messages at one revision, which no failover can give to other messages."""

    revision: int
    messages: tuple[Message, ...] = ()
    stored_bytes: int = 0

    def at(self, revision: int, appended: Sequence[bytes]) -> "Transcript":
        messages = (*self.messages, *map(decode_message, appended)) if appended else self.messages
        return Transcript(revision, messages, self.stored_bytes + sum(map(len, appended)))

    @property
    def memory(self) -> int:
        return self.stored_bytes + _BYTES_OF_AN_OBJECT * (1 + len(self.messages))


class TranscriptCache:
    def __init__(self) -> None:
        self._by_run: dict[str, Transcript] = {}
        self._memory = 0
        self._lock = threading.Lock()

    def get(self, run_id: str) -> Transcript | None:
        return self._by_run.get(run_id)

    def put(self, run_id: str, transcript: Transcript | None) -> None:
        """Make room by forgetting those that were put longest ago."""
        with self._lock:
            self._forget(run_id)
            if transcript and (memory := transcript.memory) <= MOST_BYTES:
                while self._memory + memory > MOST_BYTES:
                    self._forget(next(iter(self._by_run)))
                self._by_run[run_id] = transcript
                self._memory += memory

    def _forget(self, run_id: str) -> None:
        if transcript := self._by_run.pop(run_id, None):
            self._memory -= transcript.memory
