"""What Redis knows of history: whether it is on, which database has it, and what is owed to that.

This goes by Redis and not by a process's settings, so one that lacks `history_url` deletes nothing
that is owed, and one with another database takes nothing away.
"""

import threading
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct

from stepwell_broker.per_process import PerProcess
from stepwell_broker.redis.store import Store
from stepwell_shared.errors import StepwellError, invalid_config
from stepwell_shared.settings import Settings

if TYPE_CHECKING:
    from stepwell_broker.history.sql.database import Database

_OLDEST_LOOKED_AT = 100

_opened = PerProcess(lambda: (threading.Lock(), dict[tuple[str, Path], "Database"]()))


class Backlog(Struct, frozen=True):
    """The finished trees that are not in SQL yet. `error` is why the last try failed, if it did."""

    trees: int
    oldest_seconds: float
    error: str | None


def require_history_url(settings: Settings, needed_for: str) -> str:
    if (url := settings.history_url) is None:
        raise invalid_config(
            "history_url",
            f"none is set, and {needed_for} needs the history database. "
            'Add history_url = "sqlite:///.stepwell/history.db", or a postgresql:// address.',
        )
    return url.get_secret_value()


def database_for(settings: Settings, needed_for: str = "this") -> "Database":
    """Return this process's handle on the configured database, whoever's history that is."""
    url = require_history_url(settings, needed_for)
    from stepwell_broker.history.sql.database import Database

    (lock, opened), key = _opened.get(), (url, settings.root)
    with lock:
        if key not in opened:
            opened[key] = Database(*key)
        return opened[key]


def require_database(store: Store, needed_for: str = "this") -> "Database":
    """Return the database that has this namespace's history, or say which setting to mend."""
    database = database_for(store.settings, needed_for)
    if store.call("HGET", store.keys.history, "database") not in (None, database.id.encode()):
        raise another_database(database)
    return database


def close_database(store: Store) -> None:
    """Close the idle connections. Any other user in this process just makes new ones."""
    url = store.settings.history_url
    if url and (found := _opened.get()[1].get((url.get_secret_value(), store.settings.root))):
        found.close()


def another_database(database: "Database") -> StepwellError:
    return invalid_config(
        "history_url",
        f"this Redis keeps its history in another database than {database.place}. Give every "
        "process the same one, or go on with this one by `stepwell history switch`.",
    )


def turn_on(store: Store, retry_for: float | None = None) -> None:
    """From now on no tree leaves Redis before it is copied."""
    store.connections.send([("HSETNX", store.keys.history, "on", 1)], retry_for)


def switch_database(store: Store) -> None:
    """Have the configured database take what Redis holds now, and all that follows."""
    database, key = database_for(store.settings), store.keys.history
    commands = [("HSET", key, "on", 1, "database", database.id), ("HDEL", key, "scan", "error")]
    store.replicated().transaction(commands)


def turn_off(store: Store) -> int:
    """Have trees be deleted after their retention again. Return the uncopied acts that are lost."""
    keys = store.keys
    commands = [("ZCARD", keys.acts), ("UNLINK", keys.history, keys.uncopied, keys.acts)]
    return int(store.replicated().transaction(commands)[0])


def read_backlog(store: Store) -> Backlog | None:
    """Return None if history is off."""
    keys = store.keys
    (is_on, error), count, roots = store.pipeline(
        [
            ("HMGET", keys.history, "on", "error"),
            ("ZCARD", keys.uncopied),
            ("ZRANGE", keys.uncopied, 0, _OLDEST_LOOKED_AT - 1),
        ]
    )
    if not is_on:
        return None
    owed = store.pipeline([("HGET", keys.run(one.decode()), "owed") for one in roots])
    now = store.read_clock()
    age = max([0, *(now - int(at) for at in owed if at)]) / 1000
    return Backlog(count, age, error.decode() if error else None)


def some_have_moved(store: Store) -> bool:
    return bool(store.call("HGET", store.keys.history, "moved"))


def files_owner(root_id: str) -> str:
    """Return who owns a copied tree's files in an object store, until it leaves SQL."""
    return f"history-{root_id}"
