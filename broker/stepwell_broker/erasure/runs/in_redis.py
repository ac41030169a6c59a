"""Ending their runs, and having the trees leave Redis.

They leave as any tree does, by the dispatcher's purge. While history is on that means by way of
SQL, where their costs are to stay.
"""

import time
from collections.abc import Callable, Iterator, Sequence

from stepwell_broker.commit.cancels import cancel_run
from stepwell_broker.commit.commits import try_commit
from stepwell_broker.commit.workflows import LacksField
from stepwell_broker.erasure.files import erase_owners
from stepwell_broker.erasure.jobs import Job, Note
from stepwell_broker.erasure.runs.clues import (
    LIVE,
    TREE,
    note_clues,
    trees_not_noted,
    trees_to_read,
)
from stepwell_broker.faults import fault_point
from stepwell_broker.history.copying.reading import descendants_of, read_runs
from stepwell_broker.redis.indexes.pages import read_index
from stepwell_broker.redis.store import Store
from stepwell_broker.registry.fleet import live_workers
from stepwell_broker.runs.lists.labels import read_labelled
from stepwell_broker.runs.records import Snapshot, read_snapshots
from stepwell_shared.errors import StepwellError
from stepwell_shared.machine.facts import FollowUpDone
from stepwell_shared.machine.state import StepKind
from stepwell_shared.records.outcomes import STATUSES

Purge = Callable[[Store], bool]
# It copies these trees to SQL.
Copy = Callable[[Sequence[str]], None]

RUNS_AT_ONCE = 100
# For how many seconds workers may still do the hooks of a run that has ended.
HOOK_GRACE = 5.0
_FROZEN_FOR = 7 * 86_400


class RedisTrees:
    def __init__(self, job: Job, purge: Purge) -> None:
        self._job, self._store, self._purge = job, job.store, purge
        self._ended_at: dict[str, float] = {}

    def cancel(self) -> None:
        for page in self._pages():
            live = [one.run.spec for one in page if not (one.run.ended or one.run.spec.ancestors)]
            self._job.note(Note(LIVE, spec.id, counts="cancelled") for spec in live)
            for spec in live:
                try:
                    cancel_run(self._store, spec.id, "its data is being erased.")
                except StepwellError as error:
                    if error.code != "NOT_FOUND":
                        raise

    def erase(self, copy: Copy | None) -> bool:
        """Do what can be done now, and say whether none was left."""
        is_done = True
        for page in self._pages():
            self._job.check()
            if with_steps := [one for one in page if one.run.ended and one.run.steps]:
                has_workers = bool(live_workers(self._store))
                for snapshot in with_steps:
                    self._drop_follow_ups(snapshot, has_workers)
            live = {one.run.spec.root_id for one in page if not one.run.ended}
            roots = [*dict.fromkeys(one.run.spec.root_id for one in page)]
            left = self.evict([root for root in roots if root not in live], copy)
            is_done &= not (live or left)
        return is_done

    def evict(self, root_ids: Sequence[str], copy: Copy | None) -> list[str]:
        """Have those of the trees leave that can, and return the others."""
        job, store, keys = self._job, self._store, self._store.keys
        if not root_ids:
            return []
        times = store.call("ZMSCORE", keys.retained, *root_ids)
        retired = [root for root, due in zip(root_ids, times, strict=True) if due is not None]
        self._note(retired)
        erase_owners(job, retired)
        if copy:
            copy(retired)
        fault_point("erasure noted", ())
        for root in retired:
            store.pipeline(
                [("HDEL", keys.run(root), "held"), ("ZADD", keys.retained, "XX", 0, root)]
            )
        while retired and b"0" in store.call("ZMSCORE", keys.retained, *retired):
            self._purge(store)
        return still_in_redis(store, root_ids)

    def _note(self, root_ids: Sequence[str]) -> None:
        job, store = self._job, self._store
        new = trees_not_noted(job, root_ids)
        below = store.pipeline([("LLEN", store.keys.tree(root)) for root in new])
        sizes, unread = dict(zip(new, below, strict=True)), []
        for root in trees_to_read(job, new):
            unread += [root, *descendants_of(store, root, sizes[root])]
        done = 0
        while some := unread[done : done + RUNS_AT_ONCE]:
            records = dict(zip(some, read_runs(store, some), strict=False))
            note_clues(job, records)
            done += len(records)
        # One that moved meanwhile is read and counted in SQL.
        there = store.pipeline([("EXISTS", store.keys.run(root)) for root in new])
        kept = [root for root, is_there in zip(new, there, strict=True) if is_there]
        job.note(Note(TREE, root, "", "runs", 1 + sizes[root]) for root in kept)

    def _drop_follow_ups(self, snapshot: Snapshot, has_workers: bool) -> None:
        run = snapshot.run
        waited = time.monotonic() - self._ended_at.setdefault(run.spec.id, time.monotonic())
        for name, step in run.steps.items():
            is_a_copy = step.kind == StepKind.SAVE_TURN
            if is_a_copy or not has_workers or waited > HOOK_GRACE:
                if is_a_copy and step.lost_tries:
                    # The worker that lost it may only be frozen.
                    key = self._store.keys.unsaved_turn(run.spec.id)
                    self._store.call("SET", key, 1, "EX", _FROZEN_FOR)
                # A worker that is copying a turn can't be stopped, so it is waited for.
                checks = [LacksField([run.spec.id], f"lease:{name}")] if is_a_copy else []
                result = try_commit(self._store, snapshot, [FollowUpDone(name)], checks=checks)
                snapshot = result if isinstance(result, Snapshot) else snapshot

    def _pages(self) -> Iterator[list[Snapshot]]:
        """Newest first, since a run stays for as long as its resume or its fork."""
        store, whose, keys, cursor = self._store, self._job.whose, self._store.keys, None
        while True:
            if whose.user_id is not None:
                page = read_labelled(store, {"user": whose.user_id}, [], cursor, RUNS_AT_ONCE)
            else:
                indexes = [keys.runs_of(whose.tenant, status) for status in STATUSES]
                page = read_index(store, indexes, "newest", cursor, RUNS_AT_ONCE)
            yield [one for one in read_snapshots(store, page.items) if whose.owns(one.run.spec)]
            if (cursor := page.next) is None:
                return


def still_in_redis(store: Store, root_ids: Sequence[str]) -> list[str]:
    """Return the trees of which any part is."""
    if not root_ids:
        return []
    roots = store.pipeline([("EXISTS", store.keys.run(root)) for root in root_ids])
    times = store.call("ZMSCORE", store.keys.retained, *root_ids)
    rows = zip(root_ids, roots, times, strict=True)
    return [root for root, is_there, due in rows if is_there or due is not None]
