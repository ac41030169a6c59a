"""Notes of the submits of files that have not come to their end.

Only such a note tells a command that is run again after a kill from one that wants new runs.
"""

import msgspec
from msgspec import Struct

from stepwell_broker.redis.store import Store
from stepwell_shared.values import to_json

# Beyond the retention, since its runs may wait for people before they end.
KEPT_DAYS = 90


class FileSubmit(Struct, frozen=True):
    """All that its runs' idempotency keys depend on, beside the file."""

    batch: str
    key_field: str | None


def begin_submit(store: Store, digest: str, wanted: FileSubmit) -> FileSubmit:
    """Note `wanted` and return it, unless the file has an unfinished submit already."""
    key, seconds = store.keys.unfinished_submit(digest), store.settings.retention
    store.require_replicas()
    _, _, stored = store.replicated().transaction(
        [
            ("SET", key, to_json(wanted), "NX"),
            ("EXPIRE", key, round(seconds) + KEPT_DAYS * 86_400),
            ("GET", key),
        ]
    )
    return msgspec.json.decode(stored, type=FileSubmit)


def end_submit(store: Store, digest: str) -> None:
    store.replicated().call("DEL", store.keys.unfinished_submit(digest))
