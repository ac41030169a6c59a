"""The history's schema as SQL, and its rows as JSON. Neither goes by today's tables."""

import sqlite3
from contextlib import closing, contextmanager
from pathlib import Path

import psycopg

from stepwell_broker.history.sql.database import Database

_SQLITE_SCHEMA = """
    SELECT sql FROM sqlite_master
    WHERE sql IS NOT NULL AND NOT (type = 'table' AND name LIKE 'stepwell_search_%')
    ORDER BY type != 'table', name"""
_POSTGRES_SCHEMA = """
    SELECT sql FROM (
        SELECT 1, format('CREATE SEQUENCE %s', sequencename) FROM pg_sequences
        UNION ALL
        SELECT 2, format(E'CREATE TABLE %s (\\n%s\\n)', table_name, string_agg(
            concat(
                '  ', quote_ident(column_name), ' ', data_type,
                '(' || character_maximum_length || ')', ' COLLATE ' || quote_ident(collation_name),
                ' DEFAULT ' || column_default, CASE is_nullable WHEN 'NO' THEN ' NOT NULL' END),
            E',\\n' ORDER BY ordinal_position))
        FROM information_schema.columns WHERE table_schema = 'public' GROUP BY table_name
        UNION ALL
        SELECT 3, format('ALTER TABLE %s ADD CONSTRAINT %s %s',
            conrelid::regclass, conname, pg_get_constraintdef(oid))
        FROM pg_constraint WHERE connamespace = 'public'::regnamespace AND contype != 'n'
        UNION ALL
        SELECT 4, indexdef FROM pg_indexes
        WHERE schemaname = 'public' AND indexname NOT IN (SELECT conname FROM pg_constraint)
    ) AS statements (stage, sql) ORDER BY stage, sql COLLATE "C"
"""


def _is_sqlite(url):
    return url.startswith("sqlite")


@contextmanager
def _connected(url):
    if _is_sqlite(url):
        connection = sqlite3.connect(url.removeprefix("sqlite:///"))
    else:
        connection = psycopg.connect(url, options="-c timezone=UTC")
    with closing(connection):
        yield connection
        connection.commit()


def schema_file(url, revision):
    return Path(__file__).parent / f"schema_{revision}.{url.partition(':')[0]}.sql"


def schema_of_a_new(url):
    """Have today's code make the tables, and return what the database then says they are."""
    with closing(Database(url, Path())) as database:
        database.migrate()
    with _connected(url) as connection:
        found = connection.execute(_SQLITE_SCHEMA if _is_sqlite(url) else _POSTGRES_SCHEMA)
        lines = "\n".join(f"{sql};\n" for (sql,) in found).splitlines()
    return "".join(f"{line.rstrip()}\n" for line in lines)


def dump_rows(url):
    """Of SQLite. A run's `number` is left to the database that takes them."""
    rows = {}
    with _connected(url) as connection:
        connection.row_factory = sqlite3.Row
        tables = "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE '%search%'"
        for (table,) in connection.execute(f"{tables} ORDER BY name").fetchall():
            for place, row in enumerate(map(dict, connection.execute(f"SELECT * FROM {table}"))):
                row.pop("number", None)
                if "data" in row:
                    row["data"] = row["data"].hex()
                rows[f"{table} {place}"] = row
    return rows


def restore(url, revision, rows):
    schema, mark = schema_file(url, revision).read_text(), "?" if _is_sqlite(url) else "%s"
    with _connected(url) as connection:
        (connection.executescript if _is_sqlite(url) else connection.execute)(schema)
        for name, row in rows.items():
            values = [bytes.fromhex(one) if key == "data" else one for key, one in row.items()]
            table, columns, marks = name.split()[0], ", ".join(row), ", ".join([mark] * len(row))
            connection.execute(f"INSERT INTO {table} ({columns}) VALUES ({marks})", values)
