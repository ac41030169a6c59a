"""Writing new runs."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from stepwell_broker.admission.money.budgets import no_such_budget
from stepwell_broker.audit.acts import act_on_run
from stepwell_broker.commit.commits import commit
from stepwell_broker.files.owners import Stored
from stepwell_broker.redis.connections import NotReplicated
from stepwell_broker.redis.formats import newer_format
from stepwell_broker.redis.health.memory import no_room
from stepwell_broker.redis.scripts import Script
from stepwell_broker.redis.store import Store
from stepwell_broker.runs.lists.labels import label_indexes, labels_of
from stepwell_broker.runs.records import first_records, no_such_run
from stepwell_broker.sessions.stores import has_a_live_turn
from stepwell_broker.sessions.turns import Turn, turn_of
from stepwell_broker.submit.attachments import give_files, take_files_back
from stepwell_broker.tenants.tied import tied_tenant
from stepwell_shared.errors import NoRoom, StepwellError
from stepwell_shared.ids import new_run_id
from stepwell_shared.machine.clocks import START
from stepwell_shared.machine.facts import Halt, StartDue
from stepwell_shared.machine.state import RunSpec
from stepwell_shared.values import to_json

# Short enough that other clients never wait long behind one script.
RUNS_IN_A_SCRIPT = 250
BYTES_IN_A_SCRIPT = 1024 * 1024
# What a queued run takes in Redis beside its input, with its Celery message.
BYTES_FOR_A_RUN = 2500
_KEYS_AT_ONCE = 1000

_SUBMIT = Script("submit/submit")


class _Room(Struct):
    runs: int
    bytes: int


class _Start(Struct):
    """The signal that starts a run later."""

    name: str
    signal: str
    at: str


class _Interruption(Struct):
    """The signal that cancels a session's earlier turns."""

    runs: Sequence[str]
    signal: str


class Busy(StepwellError):
    """A CONFLICT: the session has a live turn."""


class IdempotencyKey(Struct):
    key: str
    digest: str
    text: str


class _Batch(Struct):
    """The keys of its totals and of its label's index."""

    name: str
    key: str
    runs: str


class _Tenant(Struct):
    name: str
    key: str


class Submission(Struct, omit_defaults=True):
    """What the runs of one submit share. Only a single run can have a `session`.

    `labels` are the keys of their indexes. `line` is the key of a schedule whose runs take turns.
    `idempotency` has a key for each run. `acts` are for the audit log. `erasures` are the keys of
    those that would refuse it, and `source` is the run that it is a fork of. With `behind`, it is
    refused if its session's last turn is live and is another run than that.
    """

    agent: str
    headers: str
    budgets: list[str]
    most_queued: int
    labels: list[str] | None = None
    room: _Room | None = None
    session: Turn | None = None
    idempotency: list[IdempotencyKey] | None = None
    batch: _Batch | None = None
    tenant: _Tenant | None = None
    start: _Start | None = None
    line: str | None = None
    interrupt: _Interruption | None = None
    behind: str | None = None
    acts: list[str] | None = None
    erasures: list[str] | None = None
    source: str | None = None


def submit(
    store: Store,
    spec: RunSpec,
    inputs: Sequence[str],
    headers: Mapping[str, str],
    idempotency_keys: Sequence[str] = (),
    on_added: Callable[[int], object] = lambda count: None,
    interrupts: Sequence[str] = (),
    behind: str | None = None,
    files: Sequence[Sequence[Stored]] | None = None,
) -> list[str]:
    """Create a run like `spec` for each input, given as JSON, and return their ids.

    There is a key for each input, or none. `on_added` is told how many each script created.
    """
    keys = [*map(partial(idempotency_for, store, spec), idempotency_keys, inputs)]
    store.require_replicas()
    # A lone key is left to the script, which saves a round trip.
    run_ids = earlier_runs(store, keys) if len(keys) > 1 else {}
    missing = [index for index in range(len(inputs)) if index not in run_ids]
    submission = submission_for(store, spec, [inputs[index] for index in missing], headers)
    submission.behind = behind
    if interrupts:
        halt = Halt("CANCELLED", "a later turn of its session interrupted it.")
        submission.interrupt = _Interruption(interrupts, to_json(halt))
        submission.acts = [
            act_on_run(
                store, "run.cancel", replace(spec, id=turn), details={"if_busy": "interrupt"}
            )
            for turn in interrupts
        ]
    largest = max(map(len, inputs), default=1) + len(submission.headers)
    at_once = min(RUNS_IN_A_SCRIPT, BYTES_IN_A_SCRIPT // largest + 1)
    for start in range(0, len(missing), at_once):
        some = missing[start : start + at_once]
        submission.idempotency = [keys[index] for index in some] if keys else None
        owned = files and [files[index] for index in some]
        try:
            given, added = _write(store, spec, submission, [inputs[at] for at in some], owned)
        except StepwellError as error:
            if not start:
                raise
            progress = f"The first {some[0]} of {len(inputs)} inputs were accepted."
            raise StepwellError(error.code, f"{error.message} {progress}") from None
        run_ids.update(zip(some, given, strict=True))
        on_added(added)
        # Room for all was checked with the first script, so that none is refused half way.
        submission.room = None
    return [run_ids[index] for index in range(len(inputs))]


def idempotency_for(store: Store, spec: RunSpec, text: str, input: str) -> IdempotencyKey:
    asked = [msgspec.json.decode(input), spec.session and spec.session.id, *spec.files]
    digest = hashlib.sha256(msgspec.json.encode(asked, order="sorted")).hexdigest()[:32]
    key = store.keys.idempotency(spec.agent, spec.user_id, text, spec.tenant)
    return IdempotencyKey(key, digest, text)


def earlier_runs(store: Store, keys: Sequence[IdempotencyKey]) -> dict[int, str]:
    """Return the runs that keys have given, by position. Raise at a conflict."""
    found = {}
    for start in range(0, len(keys), _KEYS_AT_ONCE):
        reads = [("GET", one.key) for one in keys[start : start + _KEYS_AT_ONCE]]
        for index, stored in enumerate(store.replicated().pipeline(reads), start):
            if stored:
                found[index], digest = stored.decode().split(":")
                if digest != keys[index].digest:
                    raise _conflict(keys[index], found[index])
    return found


def _conflict(key: IdempotencyKey, earlier: str) -> StepwellError:
    problem = f"idempotency key {key.text!r:.80} gave run {earlier}, which has another input"
    return StepwellError("CONFLICT", f"{problem} or session. Use a new key.")


def submission_for(
    store: Store, spec: RunSpec, inputs: Sequence[str], headers: Mapping[str, str]
) -> Submission:
    keys, headers_json = store.keys, to_json(headers) if headers else ""
    size = sum(len(one.encode()) + BYTES_FOR_A_RUN + len(headers_json) for one in inputs)
    submission = Submission(
        agent=spec.agent,
        headers=headers_json,
        budgets=[keys.budget(name) for name in spec.budgets],
        most_queued=store.settings.max_queued_runs,
        labels=label_indexes(keys, labels_of(spec), spec.tenant) or None,
        room=_Room(len(inputs), size),
        session=turn_of(keys, spec.session) if spec.session else None,
    )
    if name := spec.batch:
        runs = keys.label("batch", name, spec.tenant)
        submission.batch = _Batch(name, keys.batch(name, spec.tenant), runs)
    if spec.tenant is not None:
        submission.tenant = _Tenant(spec.tenant, keys.tenant(spec.tenant))
    if spec.tenant is not None or spec.user_id is not None:
        users = dict.fromkeys([spec.user_id, None] if spec.tenant else [spec.user_id])
        submission.erasures = [keys.erasure(spec.tenant, user_id) for user_id in users]
    if spec.forks and not spec.resumes:
        submission.source = spec.forks.run_id
    if spec.start_at is not None:
        submission.start = _Start(START, to_json(StartDue()), str(spec.start_at))
    return submission


def _write(
    store: Store,
    spec: RunSpec,
    submission: Submission,
    inputs: Sequence[str],
    files: Sequence[Sequence[Stored]] | None,
) -> tuple[list[str], int]:
    """Return the run of each input, and how many of them are new."""
    run_ids = [new_run_id() for _ in inputs]
    if files:
        give_files(store, run_ids, files)
    args: list[str] = []
    for run_id, input in zip(run_ids, inputs, strict=True):
        state, record = first_records(replace(spec, id=run_id))
        args += (run_id, state, input, record)
    try:
        reply = store.replicated().run(_SUBMIT, to_json(submission), *args)
    except NotReplicated:
        # A repeat finds a run that has a key. Any other it would run a second time.
        if not submission.idempotency:
            _cancel_unaccepted(store, run_ids)
        raise
    if files and (reply[0] != b"ok" or submission.idempotency):
        take_files_back(store, run_ids)
    match reply:
        case [b"ok", now, by_keys]:
            store.set_clock(now)
            given = [one.decode() for one in by_keys] or run_ids
            return given, len({*given} & {*run_ids})
        case [b"conflict", position, earlier] if submission.idempotency:
            raise _conflict(submission.idempotency[position - 1], earlier.decode())
        case _:
            raise refusal_in(store, spec, reply)


def refusal_in(store: Store, spec: RunSpec, reply: Any) -> StepwellError:
    match reply:
        case [b"no budget", position]:
            return no_such_budget(store, spec.budgets[position - 1])
        case [b"newer budget", position]:
            return newer_format(f"budget {spec.budgets[position - 1]!r}")
        case [b"newer session"] if spec.session:
            return newer_format(f"session {spec.session.id!r}")
        case [b"newer batch"]:
            return newer_format(f"batch {spec.batch!r}")
        case [b"busy", turn] if spec.session:
            return Busy("CONFLICT", has_a_live_turn(spec.session, turn.decode()).message)
        case [b"erasing"]:
            problem = "the data of its user or its tenant is being erased."
            return StepwellError("CONFLICT", f"{problem} Submit it again once that is done.")
        case [b"no source"] if spec.forks:
            return no_such_run(spec.forks.run_id)
        case [b"newer tenant"]:
            return newer_format(f"tenant {spec.tenant!r}")
        case [b"tenant full", queued, most]:
            return NoRoom(
                "LIMIT_EXCEEDED",
                f"tenant {spec.tenant!r} has {queued:,} runs queued, and its max_queued is "
                f"{most:,}, which these would pass. Submit fewer or later, or raise it.",
            )
        case [b"full", _] if tied_tenant.get():
            # The count is of other tenants' runs too.
            return NoRoom("LIMIT_EXCEEDED", "the server is busy. Try again later.")
        case [b"full", queued]:
            most = store.settings.max_queued_runs
            return NoRoom(
                "LIMIT_EXCEEDED",
                f"{queued:,} runs are queued, and max_queued_runs is {most:,}. "
                "Add workers, or raise it.",
            )
    return no_room(reply[0])


def _cancel_unaccepted(store: Store, run_ids: Sequence[str]) -> None:
    """Cancel runs that were stored and never accepted. Their writes wait for replicas too."""
    halt = Halt("CANCELLED", "its submit failed, because Redis's replicas were away.")
    with suppress(StepwellError):
        for run_id in run_ids:
            commit(store, run_id, halt)
