"""The one script that changes a run's state, and each thing that it can reply."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from msgspec import Struct

from stepwell_broker.admission.money.accounts import over_budget
from stepwell_broker.admission.refusals import MustWait, OverBudget
from stepwell_broker.redis.batch import Check, Write
from stepwell_broker.redis.connections import Command
from stepwell_broker.redis.formats import newer_format
from stepwell_broker.redis.scripts import Script
from stepwell_broker.redis.store import Store
from stepwell_broker.runs.records import Snapshot, decode_run
from stepwell_shared.machine.state import Run
from stepwell_shared.values import to_json

COMMIT = Script("commit/commit")


class Fence(NamedTuple):
    """A field of the run, and the value that it must still have."""

    field: str = ""
    value: str | bytes = ""


NO_FENCE = Fence()


class Written(Struct, frozen=True):
    """The commit is in Redis, with all its effects."""


class Stale(Struct, frozen=True):
    """Somebody else committed first."""

    fresh: Snapshot


class Fenced(Struct, frozen=True):
    """The run is gone, or the fence's field no longer has its value."""


class Repeated(Struct, frozen=True):
    """This lease has made its last commit already, so the reply to that must have been lost."""


class TooManyDescendants(Struct, frozen=True):
    """An ancestor has all the descendants that it may."""


class Overtaken(Struct, frozen=True):
    """A start came after the end of a run above it, or a withdrawal after the start of a write."""


Refusal = MustWait | OverBudget | TooManyDescendants | Overtaken
NotWritten = Stale | Fenced | Repeated | Refusal


class Commit(NamedTuple):
    """Store `run` and make the writes, if it is still at `revision` and no check refuses."""

    run: Run
    revision: int
    new_revision: int
    fence: Fence
    checks: Sequence[Check]
    writes: Sequence[Write]


def write_run(store: Store, commit: Commit) -> Written | NotWritten:
    return _result(store, commit.run, store.run(COMMIT, *_arguments(commit)))


def write_runs(store: Store, commits: Sequence[Commit]) -> list[bool]:
    """Make each commit by itself, in one round trip and one sync, and say which were made."""
    replies = store.run_each(COMMIT, [_arguments(commit) for commit in commits])
    return [reply[0] == b"ok" for reply in replies]


def _arguments(commit: Commit) -> Command:
    run, revision, new_revision, fence, checks, writes = commit
    batch = (to_json(run), to_json(checks), to_json(writes), new_revision)
    return run.spec.id, revision, *fence, *batch, run.branch and f":{run.branch}"


def _result(store: Store, run: Run, reply: Any) -> Written | NotWritten:
    match reply:
        case [b"ok", now]:
            store.set_clock(now)
            return Written()
        case [b"stale", now, fresh_revision, state]:
            store.set_clock(now)
            return Stale(Snapshot(int(fresh_revision), decode_run(state)))
        case [b"gone" | b"fenced"]:
            return Fenced()
        case [b"repeated"]:
            return Repeated()
        case [b"wait", key]:
            return MustWait(store.keys.waitlist_at(key.decode()))
        case [b"over budget", key, limit, spent]:
            return over_budget(store.keys, key.decode(), limit, spent)
        case [b"too many descendants"]:
            return TooManyDescendants()
        case [b"overtaken"]:
            return Overtaken()
        case [b"newer"]:
            raise newer_format(f"run {run.spec.id}, or a budget of it,")
        case _:
            raise AssertionError(reply)
