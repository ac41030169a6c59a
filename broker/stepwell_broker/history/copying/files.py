"""Copying a tree's files. Bytes in Redis go to SQL, and those in an object store stay there."""

from sqlalchemy import Connection, func, select

from stepwell_broker.history.sql.bulk import insert_rows
from stepwell_broker.history.sql.database import Database, is_sqlite
from stepwell_broker.history.sql.tables import blobs, files
from stepwell_broker.history.state import files_owner
from stepwell_broker.redis.scripts import Script
from stepwell_broker.redis.slices import scan_hash
from stepwell_broker.redis.store import Store

_KEEP_FILE = Script("history/copying/keep_file")


def copy_files(store: Store, database: Database, root_id: str) -> None:
    """Each has a transaction of its own, since a tree may have gigabytes."""
    for file_id in scan_hash(store, store.keys.files(root_id)):
        with database.writing() as connection:
            if found := store.run(_KEEP_FILE, root_id, files_owner(root_id), file_id):
                blob, _, info = found[0].decode().partition(":")
                url = found[1] and found[1].decode()
                row = {"root_id": root_id, "id": file_id, "blob": blob, "info": info}
                if insert_rows(connection, files, [row | {"url": url}], "id") and not url:
                    _copy_blob(store, connection, blob)


def _copy_blob(store: Store, connection: Connection, blob: str) -> None:
    if not is_sqlite(connection):
        # Trees share blobs, so another copier may be at this one.
        connection.execute(select(func.pg_advisory_xact_lock(func.hashtext(blob))))
    if connection.scalar(select(blobs.c.piece).where(blobs.c.blob == blob).limit(1)) is None:
        piece = 0
        while data := store.call("HGET", store.keys.blob(blob), piece):
            connection.execute(blobs.insert(), {"blob": blob, "piece": piece, "data": data})
            piece += 1
