"""Searches and reports over a million runs in PostgreSQL, which are written there in bulk."""

import statistics
import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from benchmarks.deployment import Deployment
from benchmarks.findings import Finding, at_most
from benchmarks.stores import Store
from benchmarks.workload import BenchmarkError

if TYPE_CHECKING:
    from stepwell import Client

_DAYS, _PAGE, _TIMES = 90, 50, 5
_START = datetime(2026, 1, 1, tzinfo=UTC)
_SUMS = (
    "cost_micros, unconfirmed_micros, input_tokens, output_tokens, cache_read_tokens, "
    "cache_write_tokens, long_cache_write_tokens"
)
# 200 tenants, each with 3 of 20 agents and 100 users. One run in 50 fails. Of a run's ten words,
# some are in every run and some in no other. Its record is that of a real run, cut to what a list
# reads.
_FILL = (
    f"""INSERT INTO stepwell_runs (id, namespace, root_id, agent, status, error_code, seq, revision,
        created_at, ended_at, tenant, user_id, session_id, {_SUMS}, words)
    SELECT id, 'stepwell', id, 'agent-' || mod(tenant + mod(n, 3), 20),
        CASE WHEN mod(n, 50) = 7 THEN 'failed' ELSE 'succeeded' END,
        CASE WHEN mod(n, 50) = 7 THEN 'TIMEOUT' END, n, 0, at, at + interval '2 s',
        'tenant-' || tenant, 'user-' || mod(n, 20000), 'session-' || n / 5,
        100 + mod(n, 900), 0, 800, 200, 0, 0, 0,
        CAST(concat_ws(' ', 'please refund my order', 'only' || n, 'half' || mod(n, 2),
            'tenth' || mod(n, 10), 'some' || mod(n, 251), 'few' || mod(n, 5003),
            'era' || 100 * n / :runs) AS tsvector)
    FROM generate_series(1, :runs) AS n, LATERAL (SELECT
        'run_' || left(md5(CAST(n AS text)), 20) AS id, mod(n, 200) AS tenant,
        :start + interval '{_DAYS} days' * n / :runs AS at) AS made""",
    """INSERT INTO stepwell_records (run_id, part, head)
    SELECT id, 0, replace(:head, :real_id, id) FROM stepwell_runs""",
    """INSERT INTO stepwell_tags (run_id, name, value, namespace, seq, ended_at)
    SELECT id, 'plan', 'plan-' || mod(seq, 7), namespace, seq, ended_at FROM stepwell_runs""",
    f"""INSERT INTO stepwell_costs (run_id, ended_at, day, namespace, tenant, agent, model, tool,
        user_id, batch, {_SUMS}, runs, runs_by_model, runs_by_tool)
    SELECT id, ended_at, CAST(ended_at AT TIME ZONE 'UTC' AS date), namespace, tenant, agent,
        'model-' || mod(ascii(right(agent, 1)), 5), '', user_id, '', {_SUMS}, 1, 1, 1
    FROM stepwell_runs""",
)


def fill(stepwell: Deployment, runs: int) -> int:
    """Put these in place of the runs that have moved. Return what February's cost."""
    from sqlalchemy import text, true
    from sqlalchemy.schema import AddConstraint

    from stepwell_broker.history.sql import tables
    from stepwell_broker.history.sql.bulk import add_to_daily_costs
    from stepwell_broker.history.state import database_for

    filled = (tables.runs, tables.records, tables.tags, tables.costs, tables.daily_costs)
    indexes = [index for table in filled for index in table.indexes]
    keyed = (tables.records, tables.tags)
    database = database_for(stepwell.client._store.settings)
    with database.writing() as connection:
        real_id, head = connection.execute(text("SELECT run_id, head FROM stepwell_records")).all()[
            0
        ]
        given = {"runs": runs, "start": _START, "head": head, "real_id": real_id}
        # Only the filling is quicker for having no log and no index yet.
        connection.execute(text("SET LOCAL maintenance_work_mem = '256MB'"))
        for table in filled:
            connection.execute(text(f"TRUNCATE {table}; ALTER TABLE {table} SET UNLOGGED"))
        for table in keyed:
            connection.execute(text(f"ALTER TABLE {table} DROP CONSTRAINT {table}_pkey"))
        for index in indexes:
            index.drop(connection)
        for statement in _FILL:
            connection.execute(text(statement), given)
        add_to_daily_costs(connection, true())
        for table in keyed:
            connection.execute(AddConstraint(table.primary_key))
        for index in indexes:
            index.create(connection)
    with database.reading() as connection:
        connection.execution_options(isolation_level="AUTOCOMMIT").execute(text("VACUUM ANALYZE"))
        in_february = "ended_at >= '2026-02-01Z' AND ended_at < '2026-03-01Z'"
        total = f"SELECT coalesce(sum(cost_micros), 0) FROM stepwell_runs WHERE {in_february}"
        return int(connection.execute(text(total)).scalar_one())


class _Taken(NamedTuple):
    """`cpu` is the client's and PostgreSQL's together, in seconds."""

    seconds: float
    cpu: float
    answer: Any


def _timed(postgres: Store, ask: Callable[[], Any]) -> _Taken:
    def cpu() -> float:
        return time.process_time() + postgres.process.cpu_seconds()

    taken, before = [], cpu()
    for _ in range(_TIMES):
        began, answer = time.monotonic(), ask()
        taken.append(time.monotonic() - began)
    return _Taken(statistics.median(taken), (cpu() - before) / _TIMES, answer)


def ask_a_full_history(client: "Client", postgres: Store, runs: int, cost: int) -> list[Finding]:
    """`cost` is what `fill` returned."""
    february: dict[str, Any] = {"since": _START + timedelta(31), "until": _START + timedelta(59)}
    searches: dict[str, dict[str, Any]] = {
        "no filter": {},
        "a user": {"user_id": "user-7"},
        "a session": {"session_id": "session-1"},
        "an error": {"error_code": "TIMEOUT"},
        "a past month": february,
        "a tag": {"tags": {"plan": "plan-0"}},
        "a tag and a tenant": {"tags": {"plan": "plan-0"}, "tenant": "tenant-7"},
        "a word of every run": {"text": "refund"},
        "a word of one run in 250": {"text": "some7"},
        "a word of one run": {"text": "only7"},
        "a word of old runs": {"text": "era10"},
        "a rare word and a tag": {"text": "only7", "tags": {"plan": "plan-0"}},
        "three words and a tenant": {"text": "refund half1 few7", "tenant": "tenant-7"},
    }
    client.runs.list().page()  # The first call imports and connects.
    pages = {
        name: _timed(postgres, partial(client.runs.list(**filters).page, limit=_PAGE))
        for name, filters in searches.items()
    }
    if empty := [name for name, taken in pages.items() if not taken.answer.items]:
        raise BenchmarkError(f"The search by {empty[0]} found no run.")
    slowest = max(pages, key=lambda name: pages[name].seconds)
    label = f"The slowest of {len(pages)} searches among {runs:,} runs in PostgreSQL, for a page"
    most_cpu = max(one.cpu for one in pages.values())
    detail = f"by {slowest}; none took over {most_cpu * 1000:.0f} ms of CPU"
    findings = [Finding(label, pages[slowest].seconds * 1000, "ms", at_most(100), detail)]
    for by in (["tenant", "model", "day"], ["user"], ["tag:plan"]):
        seconds, cpu, rows = _timed(postgres, partial(client.costs.report, by, **february))
        if sum(row.cost_micros for row in rows) != cost:
            raise BenchmarkError(f"The report by {by} doesn't add up to its runs' costs.")
        label = f"A month's costs among those, by {', '.join(by)}"
        detail = f"{len(rows):,} rows, {cpu:.2f} s of CPU"
        findings.append(Finding(label, seconds, "s", at_most(1), detail))
    return findings
