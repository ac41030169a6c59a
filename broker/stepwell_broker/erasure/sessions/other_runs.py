"""Other users' runs that hold something of the person's: a summary, or in a fork their turns."""

import secrets
from collections.abc import Collection, Iterator
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from stepwell_broker.erasure.jobs import Job
from stepwell_broker.erasure.sessions.in_redis import change_run
from stepwell_broker.erasure.sessions.turns import Changes, Turns
from stepwell_broker.history.copying.reading import read_runs
from stepwell_broker.history.records import RunRecord
from stepwell_broker.redis.formats import check_format
from stepwell_broker.redis.indexes.pages import walk_index
from stepwell_broker.runs.records import decode_message, decode_run
from stepwell_shared.machine.state import NewSummary, Run, RunSpec, StepKind
from stepwell_shared.records.outcomes import STATUSES
from stepwell_shared.values import to_json

_RUNS_AT_ONCE = 250


class Edit(NamedTuple):
    """A field that is empty is deleted."""

    messages: Changes
    fields: dict[str, str]

    def __bool__(self) -> bool:
        return bool(self.messages or self.fields)


def is_in_reach(job: Job, spec: RunSpec, sessions: Collection[str]) -> bool:
    """Whether it is a turn of one of these sessions, or a fork, which may be of one's."""
    is_a_turn = spec.session and job.store.keys.session(spec.session) in sessions
    return spec.tenant == job.whose.tenant and bool(is_a_turn or spec.forks)


def runs_in_redis(job: Job, sessions: Collection[str]) -> Iterator[Run]:
    store, keys = job.store, job.store.keys
    for agent in {keys.session_at(key).agent for key in sessions}:
        indexes = [keys.runs(status, agent) for status in STATUSES]
        for run_ids in walk_index(store, indexes, "oldest", _RUNS_AT_ONCE):
            job.check()
            reads = [("HMGET", keys.run(one), "v", "state") for one in run_ids]
            for format, state in store.pipeline(reads):
                check_format(format, "a run of a shared session's agent")
                if state and is_in_reach(job, (run := decode_run(state)).spec, sessions):
                    yield run


def is_carrying(job: Job, run: Run) -> bool:
    """Whether a worker may hold a summary or earlier turns, which it has yet to store."""
    takes_over = (run.spec.forks or run.spec.resumes) and not run.has_input
    reads = [
        ("HEXISTS", job.store.keys.run(run.spec.id), f"lease:{name}")
        for name, step in run.steps.items()
        if takes_over or run.has_new_summary or step.kind in (StepKind.SUMMARY, StepKind.SAVE_TURN)
    ]
    return any(job.store.pipeline(reads))


def edit_for(turns: Turns, record: RunRecord) -> Edit:
    if not record.fields:
        return Edit({}, {})
    run, fields = decode_run(record.fields["state"]), {}
    messages, has_read = turns.blank_in(record.messages, run.spec.session is None)
    if has_read and (kept := record.fields.get("reply:")):
        reply = decode_message(kept)
        if reply.summary and turns.may_tell_of_them(reply.summary.text):
            fields["reply:"] = to_json(replace(reply, summary=None))
    new = has_read and record.fields.get("summary:")
    if new and turns.may_tell_of_them(msgspec.json.decode(new, type=NewSummary).text):
        fields["summary:"] = ""
        fields["state"] = to_json(replace(run, has_new_summary=False, summarized_for=0))
    if messages or fields:
        # A worker goes on from its own copy of the transcript for as long as the revision stands.
        fields["rev"] = str(secrets.randbits(62))
    return Edit(messages, fields)


def read_in_redis(job: Job, run_id: str) -> RunRecord:
    return read_runs(job.store, [run_id])[0]


def edit_in_redis(job: Job, turns: Turns, run_id: str) -> bool:
    """Say whether it needed no change."""
    record = read_in_redis(job, run_id)
    if edit := edit_for(turns, record):
        steps = decode_run(record.fields["state"]).steps if "state" in edit.fields else ()
        leases = to_json([f"lease:{name}" for name in steps])
        head = (record.fields["rev"], leases, to_json([*edit.fields.items()]))
        change_run(job.store, run_id, head, record.messages, edit.messages)
    return not edit
