"""The queries for runs that have left Redis."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from sqlalchemy import ColumnElement, Connection, Select, and_, exists, false, select

from stepwell_broker.history.records import PIECES, FileRecord, Piece, RunRecord
from stepwell_broker.history.sql.bulk import among
from stepwell_broker.history.sql.database import Database
from stepwell_broker.history.sql.tables import blobs, files, records, runs, tags, to_column
from stepwell_broker.history.wanted import WantedRuns
from stepwell_shared.records.outcomes import moment

_LABELS = ("tenant", "user_id", "session_id", "batch", "forked_from")


class MovedRuns:
    """One namespace's runs in SQL. Some of them may still be in Redis too."""

    def __init__(self, database: Database, namespace: str) -> None:
        self.database, self.namespace = database, namespace

    def records(self, run_ids: Sequence[str], pieces: Collection[Piece]) -> dict[str, RunRecord]:
        with self.database.reading() as connection:
            return read_records(connection, self.namespace, run_ids, pieces)

    def newest(self, wanted: WantedRuns, before: int | None, count: int) -> list[tuple[int, str]]:
        """Return the place and id of the runs that match."""
        with self.database.reading() as connection:
            return pairs(
                connection, matching(connection, self.namespace, wanted, before).limit(count)
            )

    def oldest(
        self, wanted: WantedRuns, statuses: Collection[str], after: int, count: int
    ) -> list[tuple[int, str]]:
        query = select(runs.c.seq, runs.c.id).where(*_conditions(self.namespace, wanted))
        query = query.where(runs.c.status.in_(statuses), runs.c.seq > after)
        return self._pairs(query.order_by(runs.c.seq).limit(count))

    def starting_with(self, start: str, tenant: str | None, count: int) -> list[str]:
        first = to_column(start)
        query = select(runs.c.seq, runs.c.id).where(also_in(self.namespace))
        query = query.where(runs.c.id >= first, runs.c.id < f"{first}~")
        if tenant:
            query = query.where(runs.c.tenant.concat("") == to_column(tenant))
        return [run_id for _, run_id in self._pairs(query.order_by(runs.c.id).limit(count))]

    def files(self, root_id: str) -> list[FileRecord]:
        with self.database.reading() as connection:
            return read_files(connection, root_id)

    def blob(self, blob: str) -> bytes:
        with self.database.reading() as connection:
            return b"".join(read_blob(connection, blob))

    def _pairs(self, query: Any) -> list[tuple[int, str]]:
        with self.database.reading() as connection:
            return pairs(connection, query)


def pairs(connection: Connection, query: Any) -> list[tuple[int, str]]:
    return [(row.seq, row.id) for row in connection.execute(query)]


def matching(
    connection: Connection, namespace: str, wanted: WantedRuns, before: int | None
) -> Select[Any]:
    """Select the place and id of the runs that match in all but their words, newest first."""
    query: Select[Any] = select(runs.c.seq, runs.c.id).where(*_conditions(namespace, wanted))
    seq = runs.c.seq
    is_narrowed = any(getattr(wanted, name) for name in ("error_code", *_LABELS))
    for name, value in wanted.tags.items():
        tag = tags.alias()
        has_it = is_tag_of(tag, runs.c.id, namespace, name, value)
        if is_narrowed:
            query = query.where(exists().where(has_it))
        else:
            # Its index has the runs in order, so a page reads no more of them than it needs.
            query, seq, is_narrowed = query.join(tag, has_it), tag.c.seq, True
    # Places follow the clock. As bounds on those, times far back cost no walk to get there.
    ours = select(runs.c.seq).where(runs.c.namespace == namespace).limit(1)
    if wanted.since is not None:
        is_late = runs.c.created_at >= moment(wanted.since)
        first = connection.scalar(ours.where(is_late).order_by(runs.c.created_at, runs.c.seq))
        query = query.where(is_late, false() if first is None else seq >= first)
    if wanted.until is not None:
        is_early = runs.c.created_at < moment(wanted.until)
        backwards = (runs.c.created_at.desc(), runs.c.seq.desc())
        last = connection.scalar(ours.where(is_early).order_by(*backwards))
        query = query.where(is_early, false() if last is None else seq <= last)
    return (query if before is None else query.where(seq < before)).order_by(seq.desc())


def is_tag_of(tag: Any, run_id: Any, namespace: str, name: str, value: str) -> ColumnElement[bool]:
    is_it = (tag.c.name == to_column(name), tag.c.value == to_column(value))
    return and_(tag.c.run_id == run_id, tag.c.namespace == namespace, *is_it)


def _conditions(namespace: str, wanted: WantedRuns) -> Iterator[ColumnElement[bool]]:
    yield runs.c.namespace == namespace
    for name in ("agent", "status", "error_code", *_LABELS):
        if (value := getattr(wanted, name)) is not None:
            yield runs.c[name] == to_column(value)
    # As Redis's indexes have it: a batch is its tenant's and has only roots, and a resume takes
    # its run's place.
    if wanted.batch:
        yield runs.c.parent_id.is_(None) & runs.c.resumed_as.is_(None)
        if not wanted.tenant:
            yield runs.c.tenant.is_(None)
    if wanted.forked_from:
        yield runs.c.resumed_from.is_(None)


def also_in(namespace: str) -> ColumnElement[bool]:
    """For runs that are found by id. As an expression, it leads SQLite to no worse index."""
    return runs.c.namespace.concat("") == namespace


def read_records(
    connection: Connection, namespace: str, run_ids: Collection[str], pieces: Collection[Piece]
) -> dict[str, RunRecord]:
    wanted = [one for one in PIECES if one == "head" or one in pieces]
    query = (
        select(records.c.run_id, *(records.c[one] for one in wanted))
        .join(runs, runs.c.id == records.c.run_id)
        .where(among(connection, runs.c.id, run_ids), also_in(namespace))
        .order_by(records.c.part)
    )
    found: dict[str, RunRecord] = defaultdict(RunRecord)
    for run_id, *values in connection.execute(query):
        for piece, stored in zip(wanted, values, strict=True):
            if stored is not None:
                found[run_id].add(piece, stored)
    return dict(found)


def read_descendants(connection: Connection, root_ids: Collection[str]) -> list[str]:
    """Return their ids, each after its parent's."""
    query = select(runs.c.id).where(among(connection, runs.c.root_id, root_ids))
    return [*connection.scalars(query.where(runs.c.parent_id.is_not(None)).order_by(runs.c.seq))]


def read_files(connection: Connection, root_id: str) -> list[FileRecord]:
    rows = connection.execute(select(files).where(files.c.root_id == root_id))
    return [FileRecord(row.id, f"{row.blob}:{row.info}".encode(), row.url) for row in rows]


def read_blob(connection: Connection, blob: str) -> Sequence[bytes]:
    query = select(blobs.c.data).where(blobs.c.blob == blob).order_by(blobs.c.piece)
    return connection.scalars(query).all()
