"""The same runs in SQL. It imports SQLAlchemy, so others import it only on demand."""

from collections.abc import Collection, Iterator

from sqlalchemy import Connection, select

from stepwell_broker.erasure.files import BLOB, erase_noted_files
from stepwell_broker.erasure.jobs import Job
from stepwell_broker.erasure.sessions.other_runs import edit_for, edit_in_redis, read_in_redis
from stepwell_broker.erasure.sessions.turns import Turns
from stepwell_broker.history.copying.rows import write_records
from stepwell_broker.history.expiry.trees import delete_files
from stepwell_broker.history.records import PIECES, RunRecord
from stepwell_broker.history.sql.bulk import among
from stepwell_broker.history.sql.database import Database
from stepwell_broker.history.sql.queries import read_records
from stepwell_broker.history.sql.tables import files, records, runs, to_column
from stepwell_broker.history.state import files_owner
from stepwell_broker.runs.records import decode_run


class OtherRows:
    def __init__(self, job: Job, database: Database) -> None:
        self._job, self._database = job, database
        self._namespace = job.store.settings.namespace

    def find(self, session_keys: Collection[str]) -> Iterator[tuple[str, bool]]:
        """Yield the turns of these sessions and their agents' forks, and whether each is a fork."""
        tenant = self._job.whose.tenant
        sessions = [*map(self._job.store.keys.session_at, session_keys)]
        wanted = [
            *((one.agent, runs.c.session_id == to_column(one.id)) for one in sessions),
            *((agent, runs.c.forked_from.is_not(None)) for agent in {s.agent for s in sessions}),
        ]
        for agent, condition in wanted:
            query = select(runs.c.id, runs.c.forked_from).where(
                runs.c.namespace == self._namespace,
                runs.c.tenant.is_not_distinct_from(tenant and to_column(tenant)),
                runs.c.agent == agent,
                condition,
            )
            with self._database.reading() as connection:
                rows = connection.execute(query).all()
            yield from ((row.id, row.forked_from is not None) for row in rows)

    def edit(self, turns: Turns, run_id: str) -> bool:
        """Change it wherever it is, with no copy in flight. Say whether it needed no change."""
        in_redis = read_in_redis(self._job, run_id)
        with self._database.reading() as connection:
            in_sql = self._read(connection, run_id)
        if not any(edit_for(turns, self._if_shared(one)) for one in (in_redis, in_sql)):
            return True
        with self._database.writing(alone=True) as connection:
            self._job.check()
            edit_in_redis(self._job, turns, run_id)
            record = self._read(connection, run_id)
            if edit := edit_for(turns, record):
                record.messages = [
                    edit.messages.get(at, one) for at, one in enumerate(record.messages)
                ]
                fields = record.fields | {name: one.encode() for name, one in edit.fields.items()}
                record.fields = {
                    name: one for name, one in fields.items() if one or name not in edit.fields
                }
                connection.execute(records.delete().where(records.c.run_id == run_id))
                write_records(connection, {run_id: record})
        return False

    def erase_files(self, fork_id: str) -> None:
        """A fork was given all the files of its source's session."""
        with self._database.writing(alone=True) as connection:
            for owner in (fork_id, files_owner(fork_id)):
                erase_noted_files(self._job, owner)
            its = files.c.root_id == fork_id
            owned = connection.scalars(select(files.c.blob).where(its)).all()
            erased = self._job.noted_among(BLOB, owned)
            delete_files(connection, its & among(connection, files.c.blob, erased))

    def _read(self, connection: Connection, run_id: str) -> RunRecord:
        return read_records(connection, self._namespace, [run_id], PIECES).get(run_id, RunRecord())

    @staticmethod
    def _if_shared(record: RunRecord) -> RunRecord:
        """A user's own session may have the id of a shared one."""
        session = record.fields and decode_run(record.fields["state"]).spec.session
        return RunRecord() if session and session.owner else record
