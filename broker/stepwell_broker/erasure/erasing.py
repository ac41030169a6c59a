"""The order of an erasure. Each part finds its work anew, so any may be repeated, by anybody.

Submits for the user or tenant are refused throughout. So once their runs are gone nothing adds to
their sessions, and once those are gone nothing owns their files.
"""

import time
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from stepwell_broker.audit.acts import acting_as
from stepwell_broker.erasure import files, leftovers
from stepwell_broker.erasure.jobs import Job, Over
from stepwell_broker.erasure.runs.in_redis import Purge, RedisTrees
from stepwell_broker.erasure.sessions import erasing as sessions
from stepwell_broker.faults import fault_point
from stepwell_broker.history.state import require_database
from stepwell_broker.redis.store import Store
from stepwell_shared.errors import StepwellError

if TYPE_CHECKING:
    from stepwell_broker.erasure.runs.in_sql import SqlTrees
    from stepwell_broker.history.sql.database import Database

_FIRST_PAUSE, _LONGEST_PAUSE = 0.01, 1.0


class Unfinished(StepwellError):
    """A TIMEOUT: the erasure waits for a run, and goes on without its caller."""

    waits_for = ""


def check_reach(store: Store) -> None:
    """Raise if this process can't erase everywhere, while nothing has been touched."""
    _database_of(store)
    sessions.open_tables(store)


def carry_out(job: Job, purge: Purge, patience: float) -> None:
    """`patience` is for how many seconds it may wait for runs, beside the time of its own work."""
    with suppress(Over), acting_as(job.actor):
        _carry_out(job, RedisTrees(job, purge), _Waiting(patience))


def _carry_out(job: Job, trees: RedisTrees, waiting: "_Waiting") -> None:
    store = job.store
    leftovers.erase_schedules(job)
    trees.cancel()
    fault_point("erasure cancelled", ())
    waiting.until(
        lambda: trees.erase(found.copy if (found := _sql_trees(job)) else None),
        "a cancelled run to end, which takes a worker, and lets a write that has begun finish",
    )
    if sql := _sql_trees(job):
        waiting.until(lambda: sql.erase(trees), "a run to leave Redis")
    tables = sessions.open_tables(store, job.id)
    sessions.erase_own(job, tables)
    waiting.until(
        lambda: sessions.erase_from_shared(job, tables, sql.database if sql else None),
        "another user's turn in a shared session to store its summary",
    )
    fault_point("erasure past sessions", ())
    leftovers.erase_schedules(job)
    if job.whose.user_id is None:
        leftovers.erase_rest_of_tenant(job)
    else:
        leftovers.erase_rest_of_user(job)
    files.erase_uploads(job)
    files.delete_objects(job)
    if sql:
        sql.finish()
    fault_point("erasure done", ())
    job.finish()


class _Waiting:
    def __init__(self, patience: float) -> None:
        self._left = patience

    def until(self, attempt: Callable[[], bool], what: str) -> None:
        # An attempt often makes way for the next, which then needs no pause.
        pause = _FIRST_PAUSE
        while not (attempt() or attempt()):
            if self._left <= 0:
                cure = "Any worker or dispatcher finishes it. Ask again for its counts."
                error = Unfinished("TIMEOUT", f"the erasure still waits for {what}. {cure}")
                error.waits_for = what
                raise error
            time.sleep(pause)
            self._left, pause = self._left - pause, min(2 * pause, _LONGEST_PAUSE)


def _database_of(store: Store) -> "Database | None":
    if store.settings.history_url or store.call("EXISTS", store.keys.history, store.keys.acts):
        return require_database(store, "erasing from a Redis that keeps history")
    return None


def _sql_trees(job: Job) -> "SqlTrees | None":
    if database := _database_of(job.store):
        from stepwell_broker.erasure.runs.in_sql import SqlTrees

        return SqlTrees(job, database)
    return None
