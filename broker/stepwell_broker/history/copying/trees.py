"""Copying the trees that are owed. Any number of processes may do it at once."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import msgspec
from sqlalchemy import func, select

from stepwell_broker.faults import fault_point
from stepwell_broker.history.copying.costs import NOTHING, added_by
from stepwell_broker.history.copying.files import copy_files
from stepwell_broker.history.copying.reading import descendants_of, read_runs
from stepwell_broker.history.copying.rows import Finished, write_runs
from stepwell_broker.history.records import RunRecord
from stepwell_broker.history.sql.database import BadRows, Database, id_of
from stepwell_broker.history.sql.tables import runs
from stepwell_broker.history.state import another_database, database_for
from stepwell_broker.redis.formats import FORMAT
from stepwell_broker.redis.scripts import Script
from stepwell_broker.redis.store import Store
from stepwell_shared.errors import StepwellError
from stepwell_shared.machine.state import Run, Spending
from stepwell_shared.values import to_json

log = logging.getLogger(__name__)

TREES_AT_ONCE = RUNS_AT_ONCE = 200
# Other copiers leave a tree alone for so many leases, or for so many ms if it wasn't ready.
_LEASES_FOR_A_COPY = 3
_SOON_MS = 1000

_CLAIM = Script("history/copying/claim_history")
_TAKE = Script("history/copying/take_owed")
_MARK = Script("history/copying/mark_copied")
_decode_run = msgspec.json.Decoder(Run).decode


class Tree(NamedTuple):
    """`changes` is its root's count of them, as it was before any of it was read."""

    root_id: str
    changes: int
    descendants: int
    files: int


def copy_owed(store: Store) -> bool:
    """Do one batch, and say whether more may be due."""
    database = database_for(store.settings)
    more, trees = _take(store, database)
    if not trees:
        return more
    try:
        _copy_apart_from_the_bad(store, trees)
    except StepwellError:
        with suppress(StepwellError):
            _put_off(store, trees, 0)
        raise
    return more


def copy_trees(store: Store, trees: Sequence[Tree]) -> list[Tree]:
    """Copy and mark them. Return those that are not ready, such as one whose hook still runs."""
    store, database = store.replicated(), database_for(store.settings)
    copied_to = database.id
    for tree in trees:
        if tree.files:
            copy_files(store, database, tree.root_id)
    ends = write_trees(store, trees, copied_to)
    fault_point("history written", ())
    marks = [_mark(store, tree, ends[tree.root_id]) for tree in trees if tree.root_id in ends]
    if marks:
        store.run(_MARK, copied_to, to_json(marks))
    return [tree for tree in trees if tree.root_id not in ends]


def write_trees(store: Store, trees: Sequence[Tree], copied_to: str) -> dict[str, int]:
    """Write their runs to the database with this id. Return when each that was ready ended."""
    # Replicated, or a failover could take back an outcome that SQL has.
    store, database, left = store.replicated(), database_for(store.settings), []
    for tree in trees:
        below = descendants_of(store, tree.root_id, tree.descendants)
        left += [(run_id, tree.root_id) for run_id in (*below, tree.root_id)]
    progress, done = _Progress(), 0
    while done < len(left):
        some = left[done : done + RUNS_AT_ONCE]
        with database.writing() as connection:
            if id_of(connection) != copied_to:
                raise another_database(database)
            records = read_runs(store, [run_id for run_id, _ in some])
            fault_point("history read", ())
            taken = map(progress.take, (root_id for _, root_id in some), records)
            write_runs(connection, store.settings.namespace, [one for one in taken if one])
        done += len(records)
    return progress.ends


class _Progress:
    """Runs come with each child ahead of its parent, so a root in SQL has its whole tree there."""

    def __init__(self) -> None:
        self.ends: dict[str, int] = {}
        self._unready: set[str] = set()
        self._of_children: dict[str | None, Spending] = defaultdict(Spending)

    def take(self, root_id: str, record: RunRecord) -> Finished | None:
        fields = record.fields
        if "retired" not in fields or int(fields["v"]) > FORMAT or not record.outcome:
            self._unready.add(root_id)
        if root_id in self._unready:
            return None
        run = _decode_run(fields["state"])
        own = added = added_by(run)
        if (below := self._of_children.pop(run.spec.id, NOTHING)) is not NOTHING:
            own += -below
        # Its last event stands just before its outcome.
        ended_at = msgspec.json.decode(record.events[-1])[2]
        if run.spec.ancestors:
            self._of_children[run.spec.parent_id] += added
        else:
            self.ends[root_id] = ended_at
        return Finished(record, run, own, ended_at)


def claim_history(store: Store, database: Database) -> None:
    """Make it the namespace's history database, unless that has one."""
    with database.reading() as connection:
        ours = runs.c.namespace == store.settings.namespace
        highest = connection.scalar(select(func.max(runs.c.seq)).where(ours))
    store.run(_CLAIM, database.id, highest or 0)


def _take(store: Store, database: Database) -> tuple[bool, list[Tree]]:
    asked = (database.id, TREES_AT_ONCE, _LEASES_FOR_A_COPY * store.lease_ms)
    while (reply := store.run(_TAKE, *asked)) == b"unclaimed":
        claim_history(store, database)
    if reply == b"another":
        raise another_database(database)
    return bool(reply[0]), [Tree(root.decode(), *counts) for root, *counts in reply[1]]


def _copy_apart_from_the_bad(store: Store, trees: Sequence[Tree]) -> None:
    """A tree that can't be copied stays owed, and holds up no other."""
    try:
        _put_off(store, copy_trees(store, trees), _SOON_MS)
    except Exception as error:
        if isinstance(error, StepwellError) and not isinstance(error, BadRows):
            raise
        if len(trees) == 1:
            log.exception("Run %s can't be copied to the history database", trees[0].root_id)
            return
        for half in (trees[: len(trees) // 2], trees[len(trees) // 2 :]):
            _copy_apart_from_the_bad(store, half)


def _put_off(store: Store, trees: Sequence[Tree], milliseconds: int) -> None:
    due = store.now() + milliseconds
    if scored := [word for tree in trees for word in (due, tree.root_id)]:
        store.call("ZADD", store.keys.uncopied, "XX", *scored)


def _mark(store: Store, tree: Tree, ended_at: int) -> tuple[str, int, str, str]:
    hot, kept = store.settings.hot_retention, store.settings.history_retention
    if hot is not None and kept is not None:
        hot = min(hot, kept)
    leaves, gone = ("" if one is None else str(ended_at + round(one * 1000)) for one in (hot, kept))
    return tree.root_id, tree.changes, leaves, gone
