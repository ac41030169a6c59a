"""Many rows in one statement. They go as one JSON text, so Python does no work for each value."""

from collections.abc import Collection, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import ColumnElement, Connection, Table, func, literal, select, text
from sqlalchemy.dialects import postgresql, sqlite

from stepwell_broker.history.sql.database import is_sqlite
from stepwell_broker.history.sql.tables import costs, daily_costs
from stepwell_shared.values import to_json

Row = Mapping[str, Any]


def insert_rows(
    connection: Connection, table: Table, rows: Sequence[Row], returning: str = ""
) -> set[str]:
    """Insert those that are not there, and return their column `returning`. All have every key."""
    if not rows:
        return set()
    names = ", ".join(f'"{name}"' for name in rows[0])
    if is_sqlite(connection):
        values = ", ".join(f"json_extract(value, '$.{name}')" for name in rows[0])
        source = f"{values} FROM json_each(:rows) WHERE true"
    else:
        source = f"{names} FROM json_populate_recordset(NULL::{table.name}, CAST(:rows AS json))"
    statement = f"INSERT INTO {table.name} ({names}) SELECT {source} ON CONFLICT DO NOTHING"
    if returning:
        statement += f" RETURNING {returning}"
    result = connection.execute(text(statement), {"rows": to_json(rows)})
    return set(result.scalars().all()) if returning else set()


def among(
    connection: Connection, column: ColumnElement[Any], values: Collection[str]
) -> ColumnElement[bool]:
    """`column IN values`, with one parameter however many there are."""
    if is_sqlite(connection):
        listed = func.json_each(to_json([*values])).table_valued("value")
        return column.in_(select(listed.c.value))
    return column == func.any(literal([*values], postgresql.ARRAY(postgresql.TEXT)))


def time_text(connection: Connection, milliseconds: int) -> str:
    """Return a time for `insert_rows`, which begins with its day. SQLite's names no zone."""
    exact = datetime.fromtimestamp(milliseconds / 1000, UTC).isoformat(" ", "microseconds")
    return exact.removesuffix("+00:00") if is_sqlite(connection) else exact


def add_to_daily_costs(connection: Connection, which: ColumnElement[bool], sign: int = 1) -> None:
    """Keep the daily sums equal to the cost rows: call it after adding some, or before deleting."""
    keys = [costs.c[one.name] for one in daily_costs.primary_key]
    names = [one.name for one in daily_costs.c if not one.primary_key]
    sums = [func.count() if name == "cost_rows" else func.sum(costs.c[name]) for name in names]
    # In order, so that two writers never wait for each other's rows.
    found = (
        select(*keys, *(one * sign for one in sums)).where(which).group_by(*keys).order_by(*keys)
    )
    dialect: Any = sqlite if is_sqlite(connection) else postgresql
    adding = dialect.insert(daily_costs).from_select([*(one.name for one in keys), *names], found)
    totals = {name: daily_costs.c[name] + adding.excluded[name] for name in names}
    connection.execute(
        adding.on_conflict_do_update(index_elements=[one.name for one in keys], set_=totals)
    )
    if sign < 0:
        connection.execute(daily_costs.delete().where(daily_costs.c.cost_rows == 0))
