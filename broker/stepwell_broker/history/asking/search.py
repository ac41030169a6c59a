"""Finding finished runs by their words, with each database's own full-text search."""

from typing import Any

from msgspec.structs import replace
from sqlalchemy import Connection, Select, cast, exists, func, literal_column, select
from sqlalchemy.dialects.postgresql import TSQUERY

from stepwell_broker.history.asking.freshness import fresh_database
from stepwell_broker.history.sql.database import is_sqlite
from stepwell_broker.history.sql.queries import is_tag_of, matching, pairs
from stepwell_broker.history.sql.tables import runs, tags
from stepwell_broker.history.wanted import WantedRuns
from stepwell_broker.redis.store import Store

# A word that fills no page among so many runs is rare enough for the index.
_NEWEST_TRIED = 5000


def search_runs(
    store: Store, wanted: WantedRuns, before: int | None, count: int
) -> list[tuple[int, str]]:
    """Return places and ids, newest first. A word has only letters and digits, so is no syntax."""
    with fresh_database(store, "a search by text").reading() as connection:
        namespace = store.settings.namespace
        others = matching(connection, namespace, wanted, before)
        if is_sqlite(connection):
            found = func.stepwell_search(" ".join(f'"{word}"' for word in wanted.words))
            numbers: Select[Any] = select(literal_column("rowid")).select_from(found)
            return pairs(connection, others.where(runs.c.number.in_(numbers)).limit(count))
        # PostgreSQL would choose between these two by a guess, and a wrong one reads every run.
        query = cast(" & ".join(f"'{word}'" for word in wanted.words), TSQUERY)
        # Words are in the row, so they are tried before tags, which each cost a look-up.
        untagged = matching(connection, namespace, replace(wanted, tags={}), before)
        newest = untagged.add_columns(runs.c.words).limit(_NEWEST_TRIED).subquery()
        has_tags = (
            exists().where(is_tag_of(tags.alias(), newest.c.id, namespace, *pair))
            for pair in wanted.tags.items()
        )
        page = _first(connection, newest, count, newest.c.words.op("@@")(query), *has_tags)
        if len(page) == count:
            return page
        every = others.where(runs.c.words.op("@@")(query)).order_by(None)
        return _first(connection, every.cte().prefix_with("MATERIALIZED"), count)


def _first(connection: Connection, rows: Any, count: int, *where: Any) -> list[tuple[int, str]]:
    query = select(rows.c.seq, rows.c.id).where(*where).order_by(rows.c.seq.desc()).limit(count)
    return pairs(connection, query)
