"""Connections and transactions, which are alike for both databases from here on."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, Engine, NullPool, create_engine, event, inspect, select
from sqlalchemy.engine import make_url
from sqlalchemy.exc import ArgumentError, DBAPIError, OperationalError, SQLAlchemyError

from stepwell_broker.history.sql import tables
from stepwell_broker.redis.formats import newer_format
from stepwell_broker.redis.private.server import DATA_FOLDER, make_data_folder
from stepwell_shared.errors import StepwellError, invalid_config
from stepwell_shared.redis_urls import without_password

_VERSION_TABLE = "stepwell_version"
_SECONDS_FOR_A_LOCK = 30
# A server that has vanished is noticed in about half a minute. The URL may say otherwise.
_LIBPQ = {"connect_timeout": 5, "keepalives_idle": 10, "tcp_user_timeout": 30_000}
# A writer that is frozen must not hold the gate for ever.
_TIMEOUTS = (
    f"SET LOCAL lock_timeout = '{_SECONDS_FOR_A_LOCK}s';"
    "SET LOCAL idle_in_transaction_session_timeout = '120s'"
)
_MIGRATION_LOCK = int.from_bytes(b"stepwell")


class BadRows(StepwellError):
    """The database works, and refused these very rows."""


class Database:
    """`place` is its address, without the password. `file` is None for PostgreSQL."""

    def __init__(self, url: str, root: Path) -> None:
        self.place = without_password(url)
        try:
            parsed = make_url(url)
        except (ArgumentError, ValueError):
            raise invalid_config("history_url", "it is not a valid URL.") from None
        self.file = root / (parsed.database or "") if parsed.drivername == "sqlite" else None
        self._engine = _sqlite(self.file) if self.file else _postgresql(parsed)
        self._id: str | None = None

    @property
    def id(self) -> str:
        """What tells it from any other. Raise unless its tables are those of this release."""
        if (known := self._id) is None:
            if self.file and not self.file.exists():
                self.migrate()
            with self._connected() as connection:
                found = _revision_of(connection)
            if found != tables.REVISION:
                self._catch_up_from(found)
            with self._connected() as connection:
                known = self._id = id_of(connection)
        return known

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        """Each statement sees a whole state, though not the same as the one before."""
        assert self.id
        with self._connected() as connection:
            yield connection

    @contextmanager
    def writing(self, *, alone: bool = False) -> Iterator[Connection]:
        """A transaction behind the gate, which many writers may pass at once, or one `alone`.

        Whoever carries data between Redis and SQL reads it only once inside. So what is deleted
        from both by a writer that is alone is in nobody's hands, and can't come back.
        """
        assert self.id
        with self._connected() as connection:
            if self.file:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            else:
                lock = (
                    f"LOCK {tables.identity.name} IN {'EXCLUSIVE' if alone else 'ROW SHARE'} MODE"
                )
                connection.exec_driver_sql(f"{_TIMEOUTS}; {lock}")
            yield connection
            connection.commit()

    def migrate(self) -> tuple[str | None, str]:
        """Make or upgrade the tables. Return the revision that they had, and the one they have."""
        from alembic import command
        from alembic.config import Config

        self._make_folder()
        with self._connected() as connection:
            if self.file:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            else:
                connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_MIGRATION_LOCK})")
            found = _revision_of(connection)
            self._refuse_newer(found)
            if found != tables.REVISION:
                config = Config(
                    attributes={"connection": connection, "version_table": _VERSION_TABLE}
                )
                config.set_main_option("script_location", f"{__package__}:migrations")
                command.upgrade(config, "head")
            connection.commit()
            if self.file:
                # Readers then never wait for the writer. The file remembers it.
                connection.exec_driver_sql("PRAGMA journal_mode = WAL")
        return found, tables.REVISION

    def wipe_deleted(self) -> None:
        """Have SQLite's files hold nothing of deleted rows. In PostgreSQL a vacuum does."""
        if self.file:
            with self.writing(alone=True) as connection:
                # Until its parts are merged, the index only notes that words were deleted.
                connection.exec_driver_sql(
                    "INSERT INTO stepwell_search (stepwell_search) VALUES ('optimize')"
                )
            with self._connected() as connection:
                connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")

    def close(self) -> None:
        self._engine.dispose()

    def _catch_up_from(self, found: str | None) -> None:
        self._refuse_newer(found)
        if not self.file:
            lacks = "the tables of an earlier release" if found else "no tables yet"
            problem = f"the history database at {self.place} has {lacks}."
            raise StepwellError("UNAVAILABLE", f"{problem} Run `stepwell history migrate`.")
        self.migrate()

    def _refuse_newer(self, found: str | None) -> None:
        if int(found or 0) > int(tables.REVISION):
            raise newer_format(f"the history at {self.place}")

    def _make_folder(self) -> None:
        try:
            if self.file and self.file.parent.name == DATA_FOLDER:
                make_data_folder(self.file.parent)
        except OSError as error:
            raise self._unavailable(str(error)) from None

    @contextmanager
    def _connected(self) -> Iterator[Connection]:
        try:
            with self._engine.connect() as connection:
                yield connection
        except SQLAlchemyError as error:
            # It may come back as another, or with other tables.
            self._id = None
            # Only the first line: those that follow may quote a row.
            cause = error.orig if isinstance(error, DBAPIError) else error
            words = str(cause).partition("\n")[0].rstrip(".")[:300]
            state = getattr(cause, "sqlstate", None) or ""
            if state[:2] in ("22", "54") or "too big" in words:
                raise BadRows("LIMIT_EXCEEDED", f"the history database refused: {words}.") from None
            raise self._unavailable(words, isinstance(error, OperationalError)) from None

    def _unavailable(self, words: str, may_pass: bool = True) -> StepwellError:
        cure = "Bring it back, or correct history_url." if may_pass else "Run `stepwell doctor`."
        problem = f"can't use the history database at {self.place} ({words})."
        return StepwellError("UNAVAILABLE", f"{problem} {cure}")


def id_of(connection: Connection) -> str:
    return str(connection.execute(select(tables.identity.c.id)).scalar_one())


def is_sqlite(connection: Connection) -> bool:
    return connection.dialect.name == "sqlite"


def _revision_of(connection: Connection) -> str | None:
    if not inspect(connection).has_table(_VERSION_TABLE):
        return None
    return connection.exec_driver_sql(f"SELECT version_num FROM {_VERSION_TABLE}").scalar()


def _sqlite(file: Path) -> Engine:
    # No connection is kept, since one must not cross a fork. `writing` begins its own transaction.
    engine = create_engine(
        URL.create("sqlite", database=str(file)),
        poolclass=NullPool,
        hide_parameters=True,
        connect_args={"timeout": _SECONDS_FOR_A_LOCK, "isolation_level": None},
    )

    @event.listens_for(engine, "connect")
    def configure(connection: Any, _: object) -> None:
        connection.executescript("PRAGMA synchronous = FULL; PRAGMA secure_delete = ON")

    return engine


def _postgresql(url: URL) -> Engine:
    options = {name: value for name, value in _LIBPQ.items() if name not in url.query}
    try:
        return create_engine(
            url.set(drivername="postgresql+psycopg"),
            pool_size=2,
            max_overflow=8,
            pool_pre_ping=True,
            hide_parameters=True,
            isolation_level="READ COMMITTED",
            # A plan made for any label is bad for most, and a pooler may not keep it.
            connect_args=options | {"prepare_threshold": None, "client_encoding": "utf8"},
        )
    except ImportError:
        cure = "Install it with: pip install 'stepwell[postgres]'"
        raise invalid_config("history_url", f"PostgreSQL needs psycopg. {cure}") from None
