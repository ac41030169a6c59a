"""Writing finished runs to their tables. A run is written whole, and writing it again is safe."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import msgspec
from msgspec import Raw, Struct
from sqlalchemy import Connection

from stepwell_broker.history.copying.costs import split_costs, sums_of
from stepwell_broker.history.records import PART_BYTES, RunRecord
from stepwell_broker.history.sql.bulk import Row, add_to_daily_costs, among, insert_rows, time_text
from stepwell_broker.history.sql.tables import costs, records, runs, tags, to_column
from stepwell_broker.history.words import words_of_json
from stepwell_shared.machine.state import Run, Spending


class Finished(NamedTuple):
    """`own` is what it spent itself."""

    record: RunRecord
    run: Run
    own: Spending
    ended_at: int


class _Answer(Struct):
    output: Raw = Raw(b"null")


_decode_answer = msgspec.json.Decoder(_Answer).decode


def write_runs(connection: Connection, namespace: str, finished: Sequence[Finished]) -> None:
    # In order, so that two copiers of the same runs never wait for each other's rows.
    by_id = dict(sorted(((one.run.spec.id, one) for one in finished), key=lambda pair: pair[0]))
    rows = [_run_row(connection, namespace, one) for one in by_id.values()]
    new = insert_rows(connection, runs, rows, returning="id")
    added = [(row, by_id[row["id"]]) for row in rows if row["id"] in new]
    changed = [row["id"] for row in rows if row["id"] not in new and _revise(connection, row)]
    write_records(connection, {one: by_id[one].record for one in (*new, *changed)})
    if added:
        insert_rows(connection, tags, [tag for pair in added for tag in _tag_rows(*pair)])
        insert_rows(connection, costs, [cost for pair in added for cost in _cost_rows(*pair)])
        add_to_daily_costs(connection, among(connection, costs.c.run_id, new))


def _revise(connection: Connection, row: Row) -> bool:
    """Make way for a run's records if it has changed since its copy. Its cost can't have."""
    if not row["revision"]:
        return False
    older = runs.update().where(runs.c.id == row["id"], runs.c.revision < row["revision"])
    newer = older.values(revision=row["revision"], resumed_as=row["resumed_as"])
    if not connection.execute(newer).rowcount:
        return False
    connection.execute(records.delete().where(records.c.run_id == row["id"]))
    return True


def write_records(connection: Connection, by_run: Mapping[str, RunRecord]) -> None:
    rows: list[Row] = []
    size = 0
    for run_id, record in by_run.items():
        for number, part in enumerate(record.parts()):
            rows.append({"run_id": run_id, "part": number, **part})  # type: ignore[dict-item]
            if (size := size + sum(map(len, filter(None, part.values())))) > PART_BYTES:
                insert_rows(connection, records, rows)
                rows, size = [], 0
    insert_rows(connection, records, rows)


def _run_row(connection: Connection, namespace: str, finished: Finished) -> Row:
    record, run, _, ended_at = finished
    fields, spec, error = record.fields, run.spec, run.ending and run.ending.error
    output = bytes(_decode_answer(record.outcome).output)
    return {
        "id": spec.id,
        "namespace": namespace,
        "root_id": spec.root_id,
        "parent_id": spec.parent_id,
        "agent": spec.agent,
        "status": run.status,
        "error_code": error.code if error else None,
        "seq": int(fields["seq"]),
        "revision": int(fields.get("changes", 0)),
        "created_at": time_text(connection, int(fields["created"])),
        "ended_at": time_text(connection, ended_at),
        "tenant": spec.tenant and to_column(spec.tenant),
        "user_id": spec.user_id and to_column(spec.user_id),
        "session_id": spec.session and to_column(spec.session.id),
        "batch": spec.batch and to_column(spec.batch),
        "schedule": spec.schedule and to_column(spec.schedule),
        "resumed_from": spec.resumes and spec.resumes.run_id,
        "resumed_as": fields.get("resumed_as", b"").decode() or None,
        "forked_from": spec.forks and spec.forks.run_id,
        "words": words_of_json(fields.get("input:", b""), output),
        **sums_of(run.spending),
    }


def _tag_rows(row: Row, finished: Finished) -> Iterator[Row]:
    for name, value in finished.run.spec.tags.items():
        place = {"run_id": row["id"]} | {one: row[one] for one in ("namespace", "seq", "ended_at")}
        yield place | {"name": to_column(name), "value": to_column(value)}


def _cost_rows(row: Row, finished: Finished) -> Iterator[Row]:
    labels = {
        name: row[name] or "" for name in ("namespace", "tenant", "agent", "user_id", "batch")
    }
    labels |= {"run_id": row["id"], "ended_at": row["ended_at"], "day": row["ended_at"][:10]}
    for part in split_costs(finished.own, finished.record.events):
        yield labels | part | {"model": to_column(part["model"])}
