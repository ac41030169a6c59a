"""Their sessions, in whichever store, and their part of those that are shared.

Other users' turns go on meanwhile, and one may be about to store a summary of what it read before.
So shared sessions are passed over until a pass finds nothing to change, and nothing on its way.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from stepwell_broker.erasure.files import BLOB, erase_files, erase_noted_files
from stepwell_broker.erasure.jobs import Job, Note
from stepwell_broker.erasure.sessions import in_redis, other_runs
from stepwell_broker.erasure.sessions.turns import SHARED, Changes, Turns
from stepwell_broker.faults import fault_point
from stepwell_broker.files.owners import Stored, owned_files
from stepwell_broker.redis.store import Store
from stepwell_broker.registry.catalogue import Catalogue
from stepwell_broker.sessions.managed import RedisSessions
from stepwell_broker.sessions.opening import open_sessions
from stepwell_broker.sessions.turns import first_turn
from stepwell_shared.errors import StepwellError
from stepwell_shared.machine.state import Session
from stepwell_shared.settings import AgentSessions
from stepwell_shared.values import to_json

if TYPE_CHECKING:
    from stepwell_broker.erasure.sessions.in_dynamodb import DynamoMessages
    from stepwell_broker.history.sql.database import Database


def open_tables(store: Store, erasure_id: str = "") -> list["DynamoMessages"]:
    """Return each table that workers have named, or that this process's settings do."""
    own = store.settings.agent_sessions
    configs = {
        own,
        *(AgentSessions.model_validate(one.session_store) for one in Catalogue(store).all()),
    }
    tables = {}
    for config in configs:
        if config.store != "managed":
            config = config.model_copy(update={"auth": own.auth})
            # It says what is amiss if the table can't be had.
            open_sessions(store, config)
            from stepwell_broker.erasure.sessions.in_dynamodb import DynamoMessages

            table = DynamoMessages(store, config, erasure_id)
            tables[table.name] = table
    return [*tables.values()]


def erase_own(job: Job, tables: Sequence["DynamoMessages"]) -> None:
    """Delete the sessions that are all theirs, and note the shared ones that they were in."""
    keys, user_id = job.store.keys, job.whose.user_id
    mark = user_id and to_json({"user_id": user_id})[1:-1]
    in_redis.erase_own_sessions(job)
    found = {*in_redis.shared_sessions_with(job, mark)} if mark else set()
    for table in tables:
        for key in {*table.find(job, mark)}:
            if job.whose.has(*keys.session_owner(key)):
                job.note([in_redis.note_session(key)])
                table.erase(keys.session_at(key))
            else:
                found.add(key)
    job.note(Note(SHARED, key) for key in found if keys.session_owner(key)[1] is None)


def erase_from_shared(
    job: Job, tables: Sequence["DynamoMessages"], database: "Database | None"
) -> bool:
    """Make one pass, and say whether it was the last."""
    if job.whose.user_id is None or not (shared := job.noted(SHARED)):
        return True
    store, turns = job.store, Turns(job)
    live = [run for run in other_runs.runs_in_redis(job, shared) if run.steps]
    is_last = not any(other_runs.is_carrying(job, run) for run in live)
    for session in map(store.keys.session_at, shared):
        is_last &= _erase_turns(job, turns, session, tables)
    fault_point("erasure cut turns", ())
    found = {one.spec.id: bool(one.spec.forks) for one in other_runs.runs_in_redis(job, shared)}
    if database:
        from stepwell_broker.erasure.sessions.other_rows import OtherRows

        rows = OtherRows(job, database)
        found |= dict(rows.find(shared))
        edit: Callable[[str], bool] = partial(rows.edit, turns)
        erase_files_of: Callable[[str], None] = rows.erase_files
    else:
        edit = partial(other_runs.edit_in_redis, job, turns)
        erase_files_of = partial(erase_noted_files, job)
    has_files = bool(job.noted(BLOB))
    for run_id, is_a_fork in found.items():
        job.check()
        is_last &= edit(run_id)
        if is_a_fork and has_files:
            erase_files_of(run_id)
    return is_last


def _erase_turns(
    job: Job, turns: Turns, session: Session, tables: Sequence["DynamoMessages"]
) -> bool:
    store, key = job.store, job.store.keys.session(session)
    # Before the messages: a turn's files are given to its session with them, or after.
    files: list[Stored] = [*owned_files(store, session).values()]
    needed: set[str] = set()
    sizes: list[int] = []

    def plan(place: str, stored: Sequence[bytes]) -> Changes:
        changes = turns.cut_from(f"{place} {key}", stored)
        needed.update(turns.files_needed_by(stored))
        sizes.append(len(stored))
        return changes

    places: list[in_redis.RedisMessages | DynamoMessages] = [in_redis.RedisMessages(store), *tables]
    settled = [place.edit(session, partial(plan, place.name)) for place in places]
    if not all(settled):
        return False
    if unneeded := [one for one in files if one.info.id not in needed]:
        erase_files(job, unneeded[0].owner, unneeded)
    if not any(sizes) and not first_turn(store, session):
        with suppress(StepwellError):
            RedisSessions(store).delete(session)
    return True
