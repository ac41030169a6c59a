"""The first tables. docs/reference/history-tables.md says what each column means."""

import secrets
from typing import Any

from sqlalchemy import (
    BigInteger,
    Column,
    Date,
    DateTime,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    SmallInteger,
    Table,
    Text,
)
from sqlalchemy.dialects.postgresql import TSVECTOR

revision, down_revision = "1", None

metadata = MetaData()

# Ordered by bytes, which is quicker, and finds an id by its start under any locale.
_TEXT = Text().with_variant(Text(collation="C"), "postgresql")
_TIME = DateTime(timezone=True)
# Only an INTEGER key is SQLite's own row number.
_ROW_NUMBER = BigInteger().with_variant(Integer(), "sqlite")


def _required(type: Any, names: str) -> list[Column[Any]]:
    return [Column(name, type, nullable=False) for name in names.split()]


def _optional(type: Any, names: str) -> list[Column[Any]]:
    return [Column(name, type) for name in names.split()]


def _key(type: Any, names: str) -> list[Column[Any]]:
    return [Column(name, type, primary_key=True, autoincrement=False) for name in names.split()]


def _sums() -> list[Column[Any]]:
    tokens = "input_tokens output_tokens cache_read_tokens cache_write_tokens"
    return _required(BigInteger, f"cost_micros unconfirmed_micros {tokens} long_cache_write_tokens")


def _index(table: Table, name: str, columns: str, where: Any = None, **options: Any) -> Index:
    options |= {"postgresql_where": where, "sqlite_where": where}
    return Index(f"{table.name}_by_{name}", *(table.c[one] for one in columns.split()), **options)


identity = Table("stepwell_identity", metadata, *_key(_TEXT, "id"))

runs = Table(
    "stepwell_runs",
    metadata,
    Column("number", _ROW_NUMBER, primary_key=True),
    *_required(_TEXT, "id namespace root_id agent status"),
    *_required(BigInteger, "seq revision"),
    *_required(_TIME, "created_at ended_at"),
    *_optional(_TEXT, "parent_id error_code tenant user_id session_id batch schedule"),
    *_optional(_TEXT, "resumed_from resumed_as forked_from"),
    *_sums(),
    Column("words", Text().with_variant(TSVECTOR(), "postgresql"), nullable=False),
)
_index(runs, "id", "id", unique=True)
_index(runs, "seq", "namespace seq")
_index(runs, "agent", "namespace agent seq")
_index(runs, "status", "namespace status seq")
_index(runs, "creation", "namespace created_at seq")
_index(runs, "end", "namespace ended_at id", runs.c.parent_id.is_(None))
_index(runs, "root", "root_id", runs.c.parent_id.is_not(None))
for _label in ("error_code", "tenant", "user_id", "session_id", "batch", "forked_from"):
    _index(runs, _label, f"namespace {_label} seq", runs.c[_label].is_not(None))
_index(runs, "words", "words", postgresql_using="gin").ddl_if(dialect="postgresql")

tags = Table(
    "stepwell_tags",
    metadata,
    *_key(_TEXT, "run_id name"),
    *_required(_TEXT, "value namespace"),
    *_required(BigInteger, "seq"),
    *_required(_TIME, "ended_at"),
)
_index(tags, "value", "namespace name value seq")

records = Table(
    "stepwell_records",
    metadata,
    *_key(_TEXT, "run_id"),
    *_key(Integer, "part"),
    *_optional(Text, "head outcome input fields events messages"),
)

costs = Table(
    "stepwell_costs",
    metadata,
    *_optional(_TEXT, "run_id"),
    *_required(_TIME, "ended_at"),
    *_required(Date, "day"),
    *_required(_TEXT, "namespace tenant agent model tool user_id batch"),
    *_sums(),
    *_required(SmallInteger, "runs runs_by_model runs_by_tool"),
)
_index(costs, "run", "run_id")
_index(costs, "end", "namespace ended_at")
_index(costs, "tenant", "namespace tenant ended_at")

daily_costs = Table(
    "stepwell_daily_costs",
    metadata,
    *_key(_TEXT, "namespace"),
    *_key(Date, "day"),
    *_key(_TEXT, "tenant agent model tool"),
    *_sums(),
    *_required(BigInteger, "runs runs_by_model runs_by_tool cost_rows"),
)

files = Table(
    "stepwell_files",
    metadata,
    *_key(_TEXT, "root_id id"),
    *_required(_TEXT, "blob info"),
    *_optional(_TEXT, "url"),
)
_index(files, "blob", "blob")

blobs = Table(
    "stepwell_blobs",
    metadata,
    *_key(_TEXT, "blob"),
    *_key(Integer, "piece"),
    *_required(LargeBinary, "data"),
)

audit = Table(
    "stepwell_audit",
    metadata,
    *_key(_TEXT, "id"),
    *_required(BigInteger, "seq"),
    *_required(_TIME, "at"),
    *_required(_TEXT, "namespace action"),
    *_optional(_TEXT, "actor tenant user_id run_id root_id agent subject tool"),
    *_optional(Text, "input details"),
)
_index(audit, "seq", "namespace seq")
_index(audit, "time", "namespace at")
for _label in ("action", "actor", "tenant", "user_id", "run_id", "root_id", "subject", "tool"):
    _index(audit, _label, f"namespace {_label} seq", audit.c[_label].is_not(None))

# The words are split already, so the plainest tokenizer does.
_SQLITE_SEARCH = (
    """CREATE VIRTUAL TABLE stepwell_search USING fts5(
        words, content=stepwell_runs, content_rowid=number, tokenize=ascii, detail=none)""",
    """CREATE TRIGGER stepwell_search_insert AFTER INSERT ON stepwell_runs BEGIN
        INSERT INTO stepwell_search (rowid, words) VALUES (new.number, new.words); END""",
    """CREATE TRIGGER stepwell_search_delete AFTER DELETE ON stepwell_runs BEGIN
        INSERT INTO stepwell_search (stepwell_search, rowid, words)
        VALUES ('delete', old.number, old.words); END""",
)


def upgrade() -> None:
    from alembic import op

    connection = op.get_bind()
    metadata.create_all(connection)
    connection.execute(identity.insert().values(id=secrets.token_hex(4)))
    for statement in _SQLITE_SEARCH if connection.dialect.name == "sqlite" else ():
        op.execute(statement)
