"""A user's message for a run that is under way."""

import secrets
from collections.abc import Sequence

from stepwell_broker.commit.commits import try_commit
from stepwell_broker.commit.script import Fenced, Overtaken
from stepwell_broker.redis.batch import Check, Write
from stepwell_broker.redis.store import Store
from stepwell_broker.registry.catalogue import Catalogue
from stepwell_broker.runs.records import Snapshot, no_such_run, read_snapshot
from stepwell_shared.definitions.limits import Bounds
from stepwell_shared.errors import StepwellError, invalid_input
from stepwell_shared.machine.facts import Steered
from stepwell_shared.machine.state import MOST_STEERING, Run
from stepwell_shared.values import printable, size_of


def steer(
    store: Store,
    run_id: str,
    text: object,
    id: str = "",
    checks: Sequence[Check] = (),
    writes: Sequence[Write] = (),
) -> None:
    """Have a run's next model call be sent `text`. The same `id` counts once."""
    if not isinstance(text, str) or not text.strip() or printable(text) != text:
        raise invalid_input("text", "give valid text that is not empty.")
    store.require_replicas()
    store, id = store.replicated(), id or secrets.token_hex(8)
    while True:
        snapshot, is_there = read_snapshot(store, run_id, f"steering:{id}")
        if is_there:
            return
        _check(store, snapshot.run, text)
        match try_commit(store, snapshot, [Steered(id, text)], checks=checks, writes=writes):
            case Snapshot():
                return
            case Fenced():
                raise no_such_run(run_id)
            case Overtaken():
                raise StepwellError("CONFLICT", "a repeat of this message came first.")


def _check(store: Store, run: Run, text: str) -> None:
    if run.ending:
        state = f"has ended as {run.status}" if run.ended else "is ending"
        raise StepwellError("CONFLICT", f"run {run.spec.id} {state}. Submit a new run or turn.")
    kind = run.rules or Catalogue(store).find(run.spec.agent)
    if kind and kind.is_workflow:
        raise invalid_input("steer", "a workflow has no model to tell. Send it a notification.")
    if run.times_steered >= MOST_STEERING:
        problem = f"run {run.spec.id} has been steered {MOST_STEERING} times."
        raise StepwellError("LIMIT_EXCEEDED", f"{problem} Let it end, and submit a new turn.")
    if size_of(text) > (most := (run.rules.bounds if run.rules else Bounds()).max_input_bytes):
        raise StepwellError("LIMIT_EXCEEDED", f"text: it is over {most:,} bytes. Send less.")
