"""The one script that changes a run's state, and each thing that it can reply."""

from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import astuple

from stepwell_broker.admission.money.accounts import over_budget
from stepwell_broker.admission.refusals import MustWait, OverBudget
from stepwell_broker.redis import Command
from stepwell_broker.redis.batch import Check, Write
from stepwell_broker.redis.formats import newer_format
from stepwell_broker.redis.scripts import Script
from stepwell_broker.redis.store import Store
from stepwell_broker.runs.records import Snapshot, decode_run
from stepwell_shared.machine.state import Run

COMMIT = Script("commit/commit")


class Fence(Struct, frozen=True):
    """A field of the run, and the value that it must still have."""

    field: str = ""
    value: str | bytes = ""


NO_FENCE = Fence()


class NextClaim(Struct, frozen=True):
    """Have a commit that makes this step ready take its lease too, if it is the step's turn.

    `queues` and `free_slots` are the worker's. With `reads`, the reply has what a claim's has, less
    the transcript of revision `known`.
    """

    step_id: str
    token: str
    lease: int
    queues: Sequence[str]
    free_slots: int
    reads: bool = True
    known: str = ""


class Written(Struct, frozen=True):
    """The commit is in Redis, with all its effects. `claimed` is Lua's reply to a `NextClaim`."""

    claimed: Any = None


class Stale(Struct, frozen=True):
    """Somebody else committed first."""

    fresh: Snapshot


class Fenced(Struct, frozen=True):
    """The run is gone, or the fence's field no longer has its value."""


class Repeated(Struct, frozen=True):
    """This lease has made its last commit already, so the reply to that must have been lost."""

    claimed: Any = None


class TooManyDescendants(Struct, frozen=True):
    """An ancestor has all the descendants that it may."""


class Overtaken(Struct, frozen=True):
    """A start came after the end of a run above it, or a withdrawal after the start of a write."""


Refusal = MustWait | OverBudget | TooManyDescendants | Overtaken
NotWritten = Stale | Fenced | Repeated | Refusal


class Commit(Struct, frozen=True):
    """Store `run` and make the writes, if it is still at `revision` and no check refuses."""

    run: Run
    revision: int
    new_revision: int
    fence: Fence
    checks: Sequence[Check]
    writes: Sequence[Write]
    next_claim: NextClaim | None = None


def write_run(store: Store, commit: Commit) -> Written | NotWritten:
    return result_of(store, commit, store.run(COMMIT, *arguments_of(commit))[0])


def write_runs(store: Store, commits: Sequence[Commit]) -> list[bool]:
    """Make each commit by itself, in one round trip and one sync, and say which were made."""
    replies = store.run_each(COMMIT, [arguments_of(commit) for commit in commits])
    return [
        reply[0] != b"newer" and isinstance(result_of(store, commit, reply), Written)
        for commit, [reply] in zip(commits, replies, strict=True)
    ]


def arguments_of(commit: Commit) -> Command:
    run, revision, new_revision, fence, checks, writes, next_claim = astuple(commit)
    state = msgspec.json.encode(run)
    batch = msgspec.json.encode((checks, writes, next_claim or False))
    branch = run.branch and f":{run.branch}"
    return run.spec.id, revision, fence.field, fence.value, state, batch, new_revision, branch


def result_of(store: Store, commit: Commit, reply: Any) -> Written | NotWritten:
    match reply:
        case [b"ok", now, claimed]:
            store.set_clock(now)
            return Written(claimed)
        case [b"stale", now, fresh_revision, state]:
            store.set_clock(now)
            return Stale(Snapshot(int(fresh_revision), decode_run(state)))
        case [b"gone" | b"fenced"]:
            return Fenced()
        case [b"repeated", _, claimed]:
            return Repeated(claimed)
        case [b"wait", key]:
            return MustWait(store.keys.waitlist_at(key.decode()))
        case [b"over budget", key, limit, spent]:
            return over_budget(store.keys, key.decode(), limit, spent)
        case [b"too many descendants"]:
            return TooManyDescendants()
        case [b"overtaken"]:
            return Overtaken()
        case [b"newer"]:
            raise newer_format(f"run {commit.run.spec.id}, or a budget of it,")
        case [b"failed", words]:
            raise store.connections.failure_in_a_script(words)
        case _:
            raise AssertionError(reply)
