"""Writing new runs."""

import hashlib
from collections.abc import Mapping, Sequence
from contextlib import suppress

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from stepwell_broker.admission.money.budgets import no_such_budget
from stepwell_broker.commit.commits import commit
from stepwell_broker.queue.messages import publish
from stepwell_broker.redis.connections import NotReplicated, out_of_memory
from stepwell_broker.redis.formats import newer_format
from stepwell_broker.redis.scripts import Script
from stepwell_broker.redis.store import Store
from stepwell_broker.runs.labels import label_indexes, labels_of
from stepwell_broker.runs.records import first_records
from stepwell_shared.errors import NoRoom, StepwellError, invalid_config
from stepwell_shared.ids import new_run_id
from stepwell_shared.machine.facts import Halt
from stepwell_shared.machine.state import RunSpec
from stepwell_shared.values import to_json

# Short enough that other clients never wait long behind one script.
RUNS_IN_A_SCRIPT = 250
BYTES_IN_A_SCRIPT = 1024 * 1024
# What a queued run takes in Redis beside its input, with its Celery message.
BYTES_FOR_A_RUN = 2500

_SUBMIT = Script("submit/submit")


class _Room(Struct):
    runs: int
    bytes: int


class _Turn(Struct, omit_defaults=True):
    """A session whose messages are in another store has no index."""

    key: str
    id: str
    index: str | None = None


class _Once(Struct):
    key: str
    digest: str


class _Batch(Struct, omit_defaults=True):
    """What the runs of one submit share. Only a single run can have `session` or `once`."""

    agent: str
    headers: str
    budgets: list[str]
    most_queued: int
    labels: list[str] | None = None
    room: _Room | None = None
    session: _Turn | None = None
    once: _Once | None = None


def submit(
    store: Store,
    spec: RunSpec,
    inputs: Sequence[str],
    headers: Mapping[str, str],
    idempotency_key: str | None = None,
) -> list[str]:
    """Create a run like `spec` for each input, given as JSON, and return their ids."""
    keys, headers_json = store.keys, to_json(headers) if headers else ""
    size = sum(len(one.encode()) + BYTES_FOR_A_RUN + len(headers_json) for one in inputs)
    batch = _Batch(
        agent=spec.agent,
        headers=headers_json,
        budgets=[keys.budget(name) for name in spec.budgets],
        most_queued=store.settings.max_queued_runs,
        labels=label_indexes(keys, labels_of(spec)) or None,
        room=_Room(len(inputs), size),
    )
    if session := spec.session:
        index = None if session.external else keys.sessions(session.agent, session.owner)
        batch.session = _Turn(keys.session(session), session.id, index)
    if idempotency_key is not None:
        asked = [msgspec.json.decode(inputs[0]), session and session.id]
        digest = hashlib.sha256(msgspec.json.encode(asked, order="sorted")).hexdigest()[:32]
        batch.once = _Once(keys.once(spec.agent, spec.user_id, idempotency_key), digest)

    store.require_replicas()
    accepted: list[str] = []
    largest = max(map(len, inputs), default=1) + len(headers_json)
    at_once = min(RUNS_IN_A_SCRIPT, BYTES_IN_A_SCRIPT // largest + 1)
    for start in range(0, len(inputs), at_once):
        try:
            accepted += _write(store, spec, batch, inputs[start : start + at_once])
        except StepwellError as error:
            if not accepted:
                raise
            progress = f"The first {len(accepted)} of {len(inputs)} inputs were accepted."
            raise StepwellError(error.code, f"{error.message} {progress}") from None
        # Room for all was checked with the first script, so that none is refused half way.
        batch.room = None
    return accepted


def _write(store: Store, spec: RunSpec, batch: _Batch, inputs: Sequence[str]) -> list[str]:
    run_ids = [new_run_id() for _ in inputs]
    args: list[str] = []
    for run_id, input in zip(run_ids, inputs, strict=True):
        state, record = first_records(replace(spec, id=run_id))
        args += (run_id, state, input, record)
    try:
        reply = store.replicated().run(_SUBMIT, to_json(batch), *args)
    except NotReplicated:
        # A repeat finds a run that has a key. Any other it would run a second time.
        if not batch.once:
            _withdraw(store, run_ids)
        raise
    match reply:
        case [b"ok", now, sent]:
            publish(store, now, sent)
            return run_ids
        case [b"exists", earlier]:
            return [earlier.decode()]
        case [b"conflict", earlier]:
            raise StepwellError(
                "CONFLICT",
                f"this idempotency key gave run {earlier.decode()}, which has another input or "
                "session. Use a new key.",
            )
        case [b"no budget", position]:
            raise no_such_budget(store, spec.budgets[position - 1])
        case [b"newer budget", position]:
            raise newer_format(f"budget {spec.budgets[position - 1]!r}")
        case [b"newer session"] if spec.session:
            raise newer_format(f"session {spec.session.id!r}")
        case [b"full", queued]:
            raise NoRoom(
                "LIMIT_EXCEEDED",
                f"{queued:,} runs are queued, and max_queued_runs is {batch.most_queued:,}. "
                "Add workers, or raise it.",
            )
        case [b"no info"]:
            raise invalid_config(
                "redis_url",
                "its user may not run INFO, so nothing would keep a submit from filling Redis. "
                "Grant it +info.",
            )
        case _:
            raise out_of_memory()


def _withdraw(store: Store, run_ids: Sequence[str]) -> None:
    """Cancel runs that were stored and never accepted. Their writes wait for replicas too."""
    halt = Halt("CANCELLED", "its submit failed, because Redis's replicas were away.")
    with suppress(StepwellError):
        for run_id in run_ids:
            commit(store, run_id, halt)
