"""A run's hash and its transcript."""

from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
from msgspec import Struct

from stepwell_broker.history.moved import find_moved, read_moved
from stepwell_broker.history.moved import no_such_run as no_such_run
from stepwell_broker.history.records import piece_with
from stepwell_broker.queue.records import step_record
from stepwell_broker.redis.formats import check_format
from stepwell_broker.redis.slices import read_list
from stepwell_broker.redis.store import Store
from stepwell_shared import ids
from stepwell_shared.machine.effects import Kept
from stepwell_shared.machine.history import Entry
from stepwell_shared.machine.state import Run, RunSpec, new_run
from stepwell_shared.records.approvals import Decision
from stepwell_shared.records.messages import Message
from stepwell_shared.records.waits import WaitRequest
from stepwell_shared.values import to_json

decode_run = msgspec.json.Decoder(Run).decode
decode_message = msgspec.json.Decoder(Message).decode
decode_entry = msgspec.json.Decoder(Entry).decode
# With the id of the request that made it.
decode_decision = msgspec.json.Decoder(tuple[Decision, str]).decode


class Snapshot(Struct, frozen=True):
    revision: int
    run: Run


def first_records(spec: RunSpec) -> tuple[str, str]:
    """Return a new run's state, and the record of its first step if it has one yet."""
    run = new_run(spec)
    if run.awaits_its_start:
        return to_json(run), ""
    return to_json(run), step_record(run, run.steps[ids.FIRST_STEP])


def read_run(store: Store, run_id: str, step: str = "") -> Run:
    """Return a run's state, or that of the branch that has this step."""
    return read_snapshot(store, run_id, "", step)[0].run


def created_at(store: Store, run_id: str) -> int:
    """Return when a run was submitted, in ms."""
    _, created = read_snapshot(store, run_id, "created")
    return int(created or 0)


def state_fields(name: str) -> tuple[str, str]:
    """Return the fields of the revision and the state that a step or a signal belongs to."""
    branch = ids.branch_of(name)
    return (f"rev:{branch}", f"state:{branch}") if branch else ("rev", "state")


def read_snapshot(
    store: Store, run_id: str, field: str = "", name: str = "", *, may_have_moved: bool = True
) -> tuple[Snapshot, bytes | None]:
    """Read a run and, at the same instant, one more of its fields.

    If `name` belongs to a branch that is not over, it is that branch's state that is read.
    """
    if not ids.is_run_id(run_id):
        raise no_such_run(run_id)
    format, revision, state, value = store.call(
        "HMGET", store.keys.run(run_id), "v", *state_fields(name), field
    )
    if state is None:
        if ids.branch_of(name):
            return read_snapshot(store, run_id, field, may_have_moved=may_have_moved)
        if not may_have_moved:
            raise no_such_run(run_id)
        fields = read_moved(store, run_id, [piece_with(field)]).fields
        revision, state, value = fields["rev"], fields["state"], fields.get(field)
    check_format(format, f"run {run_id}")
    return Snapshot(int(revision), decode_run(state)), value


def read_snapshots(store: Store, run_ids: Sequence[str]) -> Iterator[Snapshot]:
    """Read, in one round trip, those of these runs that are in Redis."""
    reads = [("HMGET", store.keys.run(one), "v", "rev", "state") for one in run_ids]
    for run_id, (format, revision, state) in zip(run_ids, store.pipeline(reads), strict=True):
        if state:
            check_format(format, f"run {run_id}")
            yield Snapshot(int(revision), decode_run(state))


def read_kept(store: Store, run_id: str, what: Kept, step: str = "") -> Any:
    """Return a value that is kept beside a run's state, or None."""
    return msgspec.json.decode(read_fields(store, [(run_id, [f"{what}:{step}"])])[0][1] or "null")


def read_fields(store: Store, asked: Sequence[tuple[str, Sequence[str]]]) -> list[list[Any]]:
    """Return each run's format and these fields, from wherever it is. What it lacks is None."""
    rows = store.pipeline([("HMGET", store.keys.run(one), "v", *names) for one, names in asked])
    missing = [pair for pair, row in zip(asked, rows, strict=True) if row[0] is None]
    pieces = {piece_with(name) for _, names in missing for name in names}
    moved = find_moved(store, [run_id for run_id, _ in missing], pieces)
    return [
        [*map(moved[run_id].fields.get, ("v", *names))] if run_id in moved else row
        for (run_id, names), row in zip(asked, rows, strict=True)
    ]


def read_wait_request(store: Store, run_id: str, step: str) -> WaitRequest | None:
    """Return what a tool asked to wait for, if that was kept."""
    stored = store.call("HGET", store.keys.run(run_id), f"wait:{step}")
    return msgspec.json.decode(stored, type=WaitRequest) if stored else None


def stored_transcript(
    store: Store, run_id: str, start: int = 0, stop: int | None = None
) -> Sequence[bytes]:
    """Return a run's messages, as JSON."""
    return read_list(store, store.keys.transcript(run_id), start, stop)


def read_transcript(store: Store, run_id: str, start: int = 0) -> Sequence[bytes]:
    """`stored_transcript` for a run that may have moved, even while it was being read."""
    messages = stored_transcript(store, run_id, start)
    if store.call("EXISTS", store.keys.run(run_id)):
        return messages
    return read_moved(store, run_id, ["messages"]).messages[start:]
