"""Whether finished runs reach the history database."""

from collections.abc import Iterator

from stepwell.cli.connection import is_private
from stepwell.cli.display.terminal import counted, duration
from stepwell.cli.project.checks.findings import Finding
from stepwell_broker.history.state import database_for, read_backlog, require_database
from stepwell_broker.redis.store import Store
from stepwell_broker.registry.fleet import live_workers
from stepwell_shared.errors import StepwellError

LATE_SECONDS = 60


def examine_history(store: Store) -> Iterator[Finding]:
    backlog = read_backlog(store)
    if store.settings.history_url:
        yield from _database(store)
    elif backlog:
        problem = "This Redis keeps a history, and with no history_url, moved runs can't be read."
        yield Finding("warning", "history", problem, "Set it, or run `stepwell history stop`.")
    if backlog is None:
        return
    state = f"The backlog has {counted(backlog.trees, 'finished tree')} to copy."
    if backlog.trees:
        state += f" The oldest has waited {duration(backlog.oldest_seconds)}."
    # A private Redis has a worker only while a command runs.
    is_at_rest = is_private(store) and not live_workers(store)
    if backlog.error and not is_at_rest:
        yield Finding("problem", "history", f"{state} The last try failed: {backlog.error}")
    elif backlog.oldest_seconds > LATE_SECONDS and not is_at_rest:
        cure = "Give a worker or a dispatcher history_url, and read its log."
        yield Finding("warning", "history", state, cure)
    else:
        yield Finding("ok", "history", state)


def _database(store: Store) -> Iterator[Finding]:
    try:
        database = database_for(store.settings)
        if database.file and not database.file.exists() and not read_backlog(store):
            yield Finding("ok", "history", f"The first worker will make {database.file}.")
            return
        require_database(store)
        yield Finding("ok", "history", f"{database.place} answers, and has its tables.")
    except StepwellError as error:
        yield Finding("problem", "history", error.message)
