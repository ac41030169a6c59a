"""Cancelling a run because somebody asked, which the audit log is told."""

from typing import Any

from stepwell_broker.audit.acts import NoteAct, act_on_run
from stepwell_broker.commit.commits import try_commit
from stepwell_broker.commit.script import Stale
from stepwell_broker.redis.batch import Write
from stepwell_broker.redis.store import Store
from stepwell_broker.runs.records import Snapshot, no_such_run, read_snapshot
from stepwell_shared.machine.facts import Halt
from stepwell_shared.machine.state import Run


def cancel_run(store: Store, run_id: str, why: str, **details: Any) -> bool:
    """Return False if it had ended already."""
    snapshot, _ = read_snapshot(store, run_id)
    while not snapshot.run.ended:
        writes = note_cancel(store, snapshot.run, **details)
        match try_commit(store, snapshot, [Halt("CANCELLED", why)], writes=writes):
            case Stale(fresh):
                snapshot = fresh
            case Snapshot():
                return True
            case _:
                raise no_such_run(run_id)
    return False


def note_cancel(store: Store, run: Run, **details: Any) -> list[Write]:
    """To cancel a run that is ending already changes nothing, and so is no act."""
    if run.ending:
        return []
    return [NoteAct(act_on_run(store, "run.cancel", run.spec, details=details))]
