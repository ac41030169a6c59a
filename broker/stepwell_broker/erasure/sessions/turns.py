"""Telling a person's turns from others', and which summaries may tell of them.

A turn's first message names its user. One that format 1 stored doesn't, and is known by the digest
of its run's transcript, for as long as that run is kept.
"""

import hashlib
from collections.abc import Iterator, Sequence

import msgspec
from msgspec.structs import replace

from stepwell_broker.erasure.jobs import Job, Note
from stepwell_broker.runs.records import decode_entry, decode_message
from stepwell_shared.ids import file_ids_in
from stepwell_shared.machine.history import Entry
from stepwell_shared.records.messages import Message

# The kinds of notes: a shared session that they were in, a turn of theirs, a summary from before
# their first turn, one from after it, and a file that came with a turn of theirs.
SHARED, TURN, CLEAN, TAINTED, SENT = "shared", "turn", "clean", "tainted", "sent"
ERASED = "[Erased.]"

# By index: the message to put there, or b"" to remove it.
Changes = dict[int, bytes]


class Turns:
    """What the erasure has noted, read once for each pass."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._theirs, self._clean, self._tainted, self._sent = (
            {*job.noted(kind)} for kind in (TURN, CLEAN, TAINTED, SENT)
        )

    def cut_from(self, place: str, stored: Sequence[bytes]) -> Changes:
        """Return what takes them out of a session's messages, after noting what that would lose."""
        job, entries = self._job, [*map(decode_entry, stored)]
        spans = [span for span in _spans(entries) if self._is_theirs(entries[span], stored[span])]
        summaries = {at: _digest(one.summary.text) for at, one in enumerate(entries) if one.summary}
        notes = [Note(TURN, digest_of_turn(stored[span])) for span in spans]
        notes += [Note(SENT, one) for span in spans for one in _attached_to(stored[span])]
        # Once they are out, nothing shows where their first turn was.
        if not job.noted_among("seen", [place]):
            first = spans[0].start if spans else len(entries)
            notes += [Note(CLEAN, digest) for at, digest in summaries.items() if at < first]
            notes.append(Note("seen", place, "", "turns", len(spans)))
        self._theirs |= {note.name for note in notes if note.kind == TURN}
        self._clean |= {note.name for note in notes if note.kind == CLEAN}
        tainted = {at: digest for at, digest in summaries.items() if digest not in self._clean}
        self._tainted.update(tainted.values())
        job.note([*notes, *(Note(TAINTED, digest) for digest in tainted.values())])
        changes = {at: _without_summary(entries[at]) for at in tainted}
        return changes | {at: b"" for span in spans for at in range(span.start, span.stop)}

    def blank_in(self, stored: Sequence[bytes], is_a_fork: bool) -> tuple[Changes, bool]:
        """Return what takes them out of another user's run, and whether it may have read them.

        A fork has earlier turns before its own. They keep their places, which its steps go by.
        """
        entries, changes = [*map(decode_entry, stored)], Changes()
        for span in [*_spans(entries)][:-1]:
            if digest_of_turn(stored[span]) in self._theirs:
                changes |= {at: _blank(entries[at]) for at in range(span.start, span.stop)}
        summaries = {at: one.summary.text for at, one in enumerate(entries) if one.summary}
        has_read = not is_a_fork or bool(changes) or any(one.content == ERASED for one in entries)
        has_read |= any(_digest(text) in self._tainted for text in summaries.values())
        for at, text in summaries.items():
            if has_read and self.may_tell_of_them(text):
                changes.setdefault(at, _without_summary(entries[at]))
        return changes, has_read

    def files_needed_by(self, stored: Sequence[bytes]) -> set[str]:
        """Return their ids, once the person is out. To name one of theirs is no need of it."""
        named = {file_id for one in stored for file_id in file_ids_in(one.decode())}
        return (named - self._sent) | _attached_to(stored)

    def may_tell_of_them(self, summary: str) -> bool:
        return _digest(summary) not in self._clean

    def _is_theirs(self, entries: Sequence[Entry], stored: Sequence[bytes]) -> bool:
        if user_id := entries[0].user_id:
            return user_id == self._job.whose.user_id
        return digest_of_turn(stored) in self._theirs


def digest_of_turn(stored: Sequence[bytes]) -> str:
    messages = [replace(decode_message(one), summary=None) for one in stored]
    return _digest(msgspec.json.encode(messages).decode())


def _attached_to(stored: Sequence[bytes]) -> set[str]:
    return {file.id for one in stored for file in decode_message(one).files}


def _spans(entries: Sequence[Entry]) -> Iterator[slice]:
    starts = [at for at, one in enumerate(entries) if one.opens_turn]
    return map(slice, starts, [*starts[1:], len(entries)])


def _without_summary(entry: Entry) -> bytes:
    return msgspec.json.encode(replace(entry, summary=None))


def _blank(entry: Entry) -> bytes:
    calls = tuple(replace(call, arguments={}) for call in entry.calls)
    kept = (calls, entry.call_id, entry.name, entry.is_error)
    return msgspec.json.encode(Message(entry.role, ERASED, *kept, is_steering=entry.is_steering))


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:32]
