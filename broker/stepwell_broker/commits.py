"""Decide, then write if the run has not changed meanwhile. Every change to a run goes this way."""

from collections import deque
from collections.abc import Iterable, Sequence
from typing import Any, Literal

import msgspec
from msgspec import Struct

from stepwell_broker import scripts
from stepwell_broker.faults import fault_point
from stepwell_broker.keys import check_format, newer_format
from stepwell_broker.plans import Plan, Write
from stepwell_broker.store import Store
from stepwell_shared import ids
from stepwell_shared.errors import StepwellError
from stepwell_shared.machine import decide
from stepwell_shared.machine.facts import Fact, Signal
from stepwell_shared.machine.state import Run
from stepwell_shared.values import to_json

decode_run = msgspec.json.Decoder(Run).decode
_decode_signal = msgspec.json.Decoder(Signal).decode


class Snapshot(Struct, frozen=True):
    revision: int
    run: Run


class Stale(Struct, frozen=True):
    """Somebody else committed first."""

    fresh: Snapshot


class Refusal(Struct, frozen=True):
    """Nothing was written. `key` is the account, gate or breaker that stood in the way."""

    reason: Literal["gone", "fenced", "repeated", "exceeded", "wait", "open", "descendants"]
    key: str = ""
    limit: int = 0
    spent: int = 0


def no_such_run(run_id: object) -> StepwellError:
    return StepwellError(
        "NOT_FOUND",
        f"there is no run {run_id!r:.80}. Check the id; a run is deleted after its retention.",
    )


def load(store: Store, run_id: str, *fields: str) -> tuple[Snapshot, list[Any]]:
    """Read a run and, at the same instant, some more of its fields."""
    if not ids.is_run_id(run_id):
        raise no_such_run(run_id)
    format, revision, state, *values = store.call(
        "HMGET", store.keys.run(run_id), "v", "rev", "state", *fields
    )
    if revision is None:
        raise no_such_run(run_id)
    check_format(format, f"run {run_id}")
    return Snapshot(int(revision), decode_run(state)), values


def try_commit(
    store: Store,
    snapshot: Snapshot,
    facts: Sequence[Fact],
    fence: tuple[str, str | bytes] = ("", ""),
    checks: Sequence[Write] = (),
    writes: Sequence[Write] = (),
    signals: deque[tuple[str, str]] | None = None,
) -> Snapshot | Stale | Refusal:
    """Commit `facts`, if the run's field `fence[0]` still holds `fence[1]`.

    Signals that come of it are delivered, or added to `signals` for the caller to deliver.
    """
    run_id = snapshot.run.order.id
    # The clock is an estimate that can slip back, and no step may end before it began.
    now = max([store.now(), *(step.began for step in snapshot.run.steps.values())])
    run, effects = decide(snapshot.run, facts, now)
    plan = Plan(store.keys, store.settings, snapshot.run, run, now)
    plan.add(effects)
    verdict, *details = store.run(
        scripts.COMMIT,
        run_id,
        snapshot.revision,
        *fence,
        to_json(run),
        to_json([*checks, *plan.checks]),
        to_json([*writes, *plan.writes]),
    )
    if verdict == b"ok":
        fault_point("committed", facts)
        store.publish(*details)
        fault_point("published", facts)
        if signals is None:
            deliver(store, plan.signals)
        else:
            signals += plan.signals
        return Snapshot(snapshot.revision + 1, run)
    if verdict == b"stale":
        store.set_clock(details[0])
        return Stale(Snapshot(int(details[1]), decode_run(details[2])))
    if verdict == b"newer":
        raise newer_format(f"run {run_id}, or a budget of it,")
    return Refusal(verdict.decode(), *(key.decode() for key in details[:1]), *details[1:])


def commit(store: Store, run_id: str, fact: Fact) -> Run:
    """Commit a fact that holds whatever state the run is in."""
    snapshot, _ = load(store, run_id)
    while isinstance(result := try_commit(store, snapshot, [fact]), Stale):
        snapshot = result.fresh
    if isinstance(result, Refusal):
        raise no_such_run(run_id)
    return result.run


def deliver(store: Store, signals: Iterable[tuple[str, str]]) -> None:
    """Deliver signals, and those that they lead to. That needs no agent code, so anyone may."""
    unread = deque(signals)
    while unread:
        run_id, name = unread.popleft()
        field = f"signal:{name}"
        try:
            snapshot, (stored,) = load(store, run_id, field)
        except StepwellError as error:
            # One that a newer Stepwell stored stays on its timer, for a newer dispatcher.
            if error.code in ("NOT_FOUND", "UNSUPPORTED_FORMAT"):
                continue
            raise
        if stored is None:
            continue
        facts, consume = [_decode_signal(stored)], [("unsend", name)]
        while isinstance(
            result := try_commit(store, snapshot, facts, (field, stored), (), consume, unread),
            Stale,
        ):
            snapshot = result.fresh
