"""What a tree says of other things that must go, and of its calls in doubt. It is noted first."""

from collections.abc import Iterator, Mapping, Sequence

import msgspec

from stepwell_broker.erasure.jobs import Job, Note
from stepwell_broker.erasure.reports import CallInDoubt
from stepwell_broker.erasure.sessions.turns import SHARED, TURN, digest_of_turn
from stepwell_broker.history.records import RunRecord
from stepwell_broker.runs.records import decode_entry, decode_run
from stepwell_shared import ids
from stepwell_shared.machine.waits.approvals import NOBODY_KNOWS

# The kinds of notes: a tree that is erased, one that was live, and a topic that one waited on.
TREE, LIVE, TOPIC = "tree", "live", "topic"


def trees_not_noted(job: Job, root_ids: Sequence[str]) -> list[str]:
    noted = job.noted_among(TREE, root_ids)
    return [one for one in root_ids if one not in noted]


def trees_to_read(job: Job, root_ids: Sequence[str]) -> list[str]:
    """All else of a tenant's is found by its name, so only its cancelled trees say anything."""
    if job.whose.user_id is not None:
        return [*root_ids]
    were_live = job.noted_among(LIVE, root_ids)
    return [one for one in root_ids if one in were_live]


def note_clues(job: Job, records: Mapping[str, RunRecord]) -> None:
    runs = [(decode_run(one.fields["state"]), one) for one in records.values() if one.fields]
    were_live = job.noted_among(LIVE, [run.spec.root_id for run, _ in runs])
    notes, doubts = [], []
    for run, record in runs:
        spec = run.spec
        notes += [Note(TOPIC, ids.topic_id(topic)) for topic in _topics(record)]
        if spec.session and spec.session.owner is None:
            notes.append(Note(SHARED, job.store.keys.session(spec.session)))
            notes.append(Note(TURN, digest_of_turn(record.messages)))
        doubts += [
            CallInDoubt(one.call_id, one.name, one.agent or spec.agent, spec.id)
            for one in map(decode_entry, record.messages if spec.root_id in were_live else ())
            if one.role == "tool" and one.is_error and one.content == NOBODY_KNOWS
        ]
    job.note(notes)
    job.note_doubts(doubts)


def _topics(record: RunRecord) -> Iterator[str]:
    for event in record.events:
        if event.startswith(b'["wait.started"'):
            data = msgspec.json.decode(event)[1]
            if data["kind"] == "notification":
                yield data["subject"]
