"""A step that does nothing, sent the way that all steps go, to show that they get through."""

import time
from collections.abc import Iterable
from typing import Literal

from stepwell_broker.commit.commits import commit
from stepwell_broker.redis.formats import FORMAT
from stepwell_broker.redis.store import Store
from stepwell_broker.runs.records import read_snapshot
from stepwell_shared.ids import new_run_id
from stepwell_shared.machine.facts import Deferred, FollowUpDone
from stepwell_shared.machine.state import Ending, Rules, Run, RunSpec, Step, StepKind
from stepwell_shared.values import to_json

Reach = Literal["unclaimed", "claimed", "committed"]

_STEP = "probe"
# Should the prober be killed, Redis clears up after it.
_LIFE_MS = 120_000


def probe(store: Store, queues: Iterable[str], retry_for: float) -> dict[str, Reach]:
    """Send a step to each queue, and say how far each has got within `retry_for` seconds."""
    run_ids = {queue: _send(store, queue) for queue in queues}
    give_up_at = time.monotonic() + retry_for
    while True:
        reached = {queue: _reach(store, run_id) for queue, run_id in run_ids.items()}
        if set(reached.values()) <= {"committed"} or time.monotonic() > give_up_at:
            break
        time.sleep(0.02)
    for run_id in run_ids.values():
        commit(store, run_id, FollowUpDone(_STEP))
        store.pipeline([("ZREM", store.keys.retained, run_id), ("UNLINK", store.keys.run(run_id))])
    return reached


def _send(store: Store, queue: str) -> str:
    # The last step of a run that is over, and that is in no list and no metric.
    run = Run(
        RunSpec(new_run_id(), "doctor"),
        Rules(retention=_LIFE_MS / 1000),
        {_STEP: Step(StepKind.PROBE, queue=queue)},
        ending=Ending("succeeded"),
        ended=True,
    )
    key = store.keys.run(run.spec.id)
    fields = ("v", FORMAT, "rev", 0, "state", to_json(run))
    store.transaction([("HSET", key, *fields), ("PEXPIRE", key, _LIFE_MS)])
    commit(store, run.spec.id, Deferred(_STEP))
    return run.spec.id


def _reach(store: Store, run_id: str) -> Reach:
    snapshot, token = read_snapshot(store, run_id, f"lease:{_STEP}")
    if _STEP not in snapshot.run.steps:
        return "committed"
    return "claimed" if token else "unclaimed"
