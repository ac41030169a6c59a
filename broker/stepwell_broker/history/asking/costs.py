"""Sums of what finished runs spent. Whole days come from the daily sums, where those will do."""

import operator
from collections.abc import Iterator, Sequence
from typing import Any

from sqlalchemy import BigInteger, Select, Table, and_, cast, func, select, union_all

from stepwell_broker.history.asking.freshness import fresh_database
from stepwell_broker.history.sql.database import is_sqlite
from stepwell_broker.history.sql.tables import costs, daily_costs, from_column, tags, to_column
from stepwell_broker.redis.store import Store
from stepwell_shared.errors import StepwellError
from stepwell_shared.records.costs import MOST_ROWS, TAG, CostQuestion, CostRow
from stepwell_shared.records.outcomes import moment
from stepwell_shared.records.usage import Usage

_DAY_MS = 86_400_000
# With the default 4 MB a month's groups are sorted on disk. Compiling costs more than it saves.
# The rows lie in the order of time, so reading them by that index is no random reading.
_TUNING = "SET LOCAL work_mem = '64MB'; SET LOCAL jit = off; SET LOCAL random_page_cost = 1.1"

_SUMS = ("cost_micros", "unconfirmed_micros", *Usage.__struct_fields__)


def report_costs(store: Store, asked: CostQuestion) -> list[CostRow]:
    database = fresh_database(store, "a report of costs")
    query, *others = _parts(store.settings.namespace, asked)
    if others:
        # One statement, so that its parts see the same runs.
        columns = [*union_all(query, *others).subquery().c]
        keys, sums = columns[: len(asked.by)], columns[len(asked.by) :]
        query = select(*keys, *map(_sum, sums)).group_by(*keys)
    with database.reading() as connection:
        if not is_sqlite(connection):
            connection.exec_driver_sql(_TUNING)
        found = connection.execute(query.limit(MOST_ROWS + 1)).all()
    if len(found) > MOST_ROWS:
        cure = "Group by less, or ask for a shorter time."
        raise StepwellError("LIMIT_EXCEEDED", f"the report has over {MOST_ROWS:,} rows. {cure}")
    return [_row(asked.by, row) for row in sorted(map(tuple, found))]


def _parts(namespace: str, asked: CostQuestion) -> Iterator[Select[Any]]:
    since, until = asked.since, asked.until
    first = None if since is None else -(-since // _DAY_MS) * _DAY_MS
    end = None if until is None else until // _DAY_MS * _DAY_MS
    is_daily = all(_column(one) in daily_costs.c for one in (*asked.by, *asked.labels))
    if asked.tags or not is_daily or (first is not None and end is not None and first >= end):
        yield _sums(costs, namespace, asked, since, until)
        return
    yield _sums(daily_costs, namespace, asked, first, end)
    if since != first:
        yield _sums(costs, namespace, asked, since, first)
    if until != end:
        yield _sums(costs, namespace, asked, end, until)


def _sums(
    table: Table, namespace: str, asked: CostQuestion, since: int | None, until: int | None
) -> Select[Any]:
    source: Any = table
    keys, conditions = [], [table.c.namespace == namespace]
    for name in asked.by:
        if name.startswith(TAG):
            tag = tags.alias()
            is_it = and_(tag.c.namespace == namespace, tag.c.name == to_column(name[len(TAG) :]))
            is_it = and_(is_it, tag.c.run_id == table.c.run_id, *_within(tag, since, until))
            source = source.outerjoin(tag, is_it)
            keys.append(tag.c.value)
        else:
            keys.append(table.c[_column(name)])
    conditions += [table.c[name] == to_column(value) for name, value in asked.labels.items()]
    for name, value in asked.tags.items():
        has_it = (tags.c.name == to_column(name)) & (tags.c.value == to_column(value))
        tagged = select(tags.c.run_id).where(
            tags.c.namespace == namespace, has_it, *_within(tags, since, until)
        )
        conditions.append(table.c.run_id.in_(tagged))
    conditions += _within(table, since, until)
    shown = [func.coalesce(key, "") if key.table is not table else key for key in keys]
    columns = [*shown, *(_sum(table.c[name]) for name in _SUMS), _runs(table, asked)]
    named = [column.label(f"c{place}") for place, column in enumerate(columns)]
    return select(*named).select_from(source).where(*conditions).group_by(*keys)


def _runs(table: Table, asked: CostQuestion) -> Any:
    """A run has a row for each model and tool, and must count once in each group that it is in."""
    match [one for one in ("model", "tool") if one in asked.by or one in asked.labels]:
        case []:
            return _sum(table.c.runs)
        case [one]:
            return _sum(table.c[f"runs_by_{one}"])
    return _sum(table.c.cost_rows) if table is daily_costs else func.count()


def _sum(column: Any) -> Any:
    return cast(func.coalesce(func.sum(column), 0), BigInteger)


def _within(table: Any, since: int | None, until: int | None) -> Iterator[Any]:
    is_daily = table is daily_costs
    time = table.c.day if is_daily else table.c.ended_at
    for compare, bound in ((operator.ge, since), (operator.lt, until)):
        if bound is not None:
            yield compare(time, moment(bound).date() if is_daily else moment(bound))


def _column(name: str) -> str:
    return "user_id" if name == "user" else name


def _row(by: Sequence[str], row: Sequence[Any]) -> CostRow:
    groups: dict[str, Any] = {"tags": {}}
    for name, value in zip(by, row, strict=False):
        label = value if name == "day" else from_column(value) or None
        if name.startswith(TAG):
            groups["tags"][name[len(TAG) :]] = label
        else:
            groups[name] = label
    cost, unconfirmed, *tokens, runs = row[len(by) :]
    return CostRow(
        **groups, cost_micros=cost, unconfirmed_micros=unconfirmed, usage=Usage(*tokens), runs=runs
    )
