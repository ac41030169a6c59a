"""Erasing from the history database. It imports SQLAlchemy, so others import it only on demand.

Rows are deleted by a writer that is alone, and only once their trees have left Redis. So no copy
is in flight, and none can follow.
"""

from collections import Counter
from collections.abc import Iterator, Sequence

from sqlalchemy import ColumnElement, Connection, Table, select

from stepwell_broker.audit.table import copy_acts
from stepwell_broker.erasure.files import erase_owners, note_blob
from stepwell_broker.erasure.jobs import Job, Note, in_slices
from stepwell_broker.erasure.runs.clues import TREE, note_clues, trees_not_noted, trees_to_read
from stepwell_broker.erasure.runs.in_redis import RUNS_AT_ONCE, RedisTrees, still_in_redis
from stepwell_broker.faults import fault_point
from stepwell_broker.history.copying.trees import Tree, claim_history, copy_trees
from stepwell_broker.history.expiry.trees import delete_trees, let_go
from stepwell_broker.history.sql.bulk import add_to_daily_costs, among
from stepwell_broker.history.sql.database import BadRows, Database
from stepwell_broker.history.sql.queries import read_descendants, read_records
from stepwell_broker.history.sql.tables import audit, costs, files, runs, to_column
from stepwell_broker.history.state import files_owner

# Stands for the run of a cost row, within the transaction that takes its labels away.
_IN_HAND = "erasing"
_PERSONAL = ("user_id", "run_id", "root_id", "subject", "input", "details")


class SqlTrees:
    def __init__(self, job: Job, database: Database) -> None:
        self._job, self._store, self.database = job, job.store, database
        self._namespace = job.store.settings.namespace

    def copy(self, root_ids: Sequence[str]) -> None:
        """Copy the trees that are owed, without waiting for a worker to."""
        store, keys = self._store, self._store.keys
        if not root_ids or not store.call("EXISTS", keys.history):
            return
        claim_history(store, self.database)
        heads = store.pipeline([("HMGET", keys.run(r), "v", "copied", "changes") for r in root_ids])
        sizes = store.pipeline([("LLEN", keys.tree(root)) for root in root_ids])
        owed = [
            Tree(root, int(changes or 0), size, 0)
            for root, (format, copied, changes), size in zip(root_ids, heads, sizes, strict=True)
            if format and copied != self.database.id.encode()
        ]
        self._copy(owed)

    def _copy(self, trees: Sequence[Tree]) -> None:
        try:
            copy_trees(self._store, trees)
        except BadRows:
            if len(trees) > 1:
                for tree in trees:
                    self._copy([tree])
            else:
                # What the database won't take must still be erased, though its cost is lost.
                key = self._store.keys.run(trees[0].root_id)
                self._store.call("HSET", key, "copied", self.database.id)

    def erase(self, in_redis: RedisTrees) -> bool:
        """Do what can be done now, and say whether none was left."""
        job, store, is_done = self._job, self._store, True
        # A copy that began before they left Redis ends first, so that its rows are found.
        with self.database.writing(alone=True):
            job.check()
        for root_ids in self._roots():
            job.check()
            # Some may have been put back, for a resume or a fork.
            in_redis.evict(root_ids, self.copy)
            self._note(root_ids)
            with self.database.writing(alone=True) as connection:
                kept = still_in_redis(store, root_ids)
                gone = [root for root in root_ids if root not in kept]
                found = connection.execute(
                    select(files).where(among(connection, files.c.root_id, gone))
                )
                job.note([note_blob(row.blob, row.url) for row in found])
                erase_owners(job, [*map(files_owner, gone)])
                run_ids = delete_trees(store, connection, gone)
                self._unlabel(connection, among(connection, costs.c.run_id, run_ids))
                if gone and not store.call("EXISTS", store.keys.history):
                    # With history off they did not move, and have left their totals already.
                    store.call("HDEL", store.keys.leaving_history, *gone)
                fault_point("erasure deleting", ())
            fault_point("erasure deleted", ())
            let_go(store, self.database)
            is_done &= not kept
        let_go(store, self.database)
        return is_done

    def finish(self) -> None:
        """Leave only the fact of each act, and no trace of what was deleted."""
        job, store = self._job, self._store
        # Other people's acts may keep coming, so this stops at those that are there now.
        for _, last in in_slices(store.call("ZRANGE", store.keys.acts, -1, -1, "WITHSCORES"), 2):
            while store.call("ZCOUNT", store.keys.acts, "-inf", last):
                copy_acts(store)
                job.check()
        with self.database.writing(alone=True) as connection:
            job.check()
            self._anonymize_acts(connection)
            if job.whose.user_id is None:
                # Those of its users who were erased before.
                self._unlabel(connection, self._theirs(costs))
        self.database.wipe_deleted()

    def _anonymize_acts(self, connection: Connection) -> None:
        whose, blank = self._job.whose, dict.fromkeys(_PERSONAL)
        if whose.user_id is None:
            blank |= {"tenant": None, "actor": None}
        else:
            # What they decided for others, as staff, stays under their name.
            is_own = (audit.c.user_id == to_column(whose.user_id)) | (
                audit.c.action == "user.erase"
            )
            by_them = (audit.c.actor == to_column(whose.user_id)) & is_own
            by_them |= audit.c.actor == to_column(whose.end_user or "")
            connection.execute(
                audit.update().where(self._of_tenant(audit), by_them).values(actor=None)
            )
        connection.execute(audit.update().where(self._theirs(audit)).values(blank))

    def _unlabel(self, connection: Connection, which: ColumnElement[bool]) -> None:
        if self._job.whose.user_id is None:
            add_to_daily_costs(connection, which, -1)
            connection.execute(costs.update().where(which).values(tenant="", run_id=_IN_HAND))
            add_to_daily_costs(connection, which := costs.c.run_id == _IN_HAND)
        connection.execute(costs.update().where(which).values(run_id=None, user_id="", batch=""))

    def _note(self, root_ids: Sequence[str]) -> None:
        job = self._job
        new = trees_not_noted(job, root_ids)
        with self.database.reading() as connection:
            telling = trees_to_read(job, new)
            for some in in_slices([*telling, *read_descendants(connection, telling)], 20):
                note_clues(
                    job, read_records(connection, self._namespace, some, ("messages", "events"))
                )
            below = runs.c.parent_id.is_not(None) & among(connection, runs.c.root_id, new)
            sizes = Counter([*new, *connection.scalars(select(runs.c.root_id).where(below))])
        job.note(Note(TREE, root, "", "runs", size) for root, size in sizes.items())

    def _roots(self) -> Iterator[list[str]]:
        query = select(runs.c.seq, runs.c.root_id).where(self._theirs(runs))
        query = rest = query.order_by(runs.c.seq.desc()).limit(RUNS_AT_ONCE)
        while True:
            with self.database.reading() as connection:
                rows = connection.execute(rest).all()
            if not rows:
                return
            yield [*dict.fromkeys(row.root_id for row in rows)]
            rest = query.where(runs.c.seq < rows[-1].seq)

    def _theirs(self, table: Table) -> ColumnElement[bool]:
        if (user_id := self._job.whose.user_id) is None:
            return self._of_tenant(table)
        return self._of_tenant(table) & (table.c.user_id == to_column(user_id))

    def _of_tenant(self, table: Table) -> ColumnElement[bool]:
        tenant = self._job.whose.tenant
        is_its = table.c.tenant.is_(None) if tenant is None else table.c.tenant == to_column(tenant)
        return (table.c.namespace == self._namespace) & is_its
