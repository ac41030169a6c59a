"""Deleting, from an object store, the blobs that have no owner."""

import logging

from stepwell_broker.files.objects import delete_object
from stepwell_broker.redis.outages import Complaint
from stepwell_broker.redis.scripts import Script
from stepwell_broker.redis.store import Store
from stepwell_shared.errors import StepwellError

_SCRIPT = Script("dispatcher/retention/delete_blobs")
_LEASES_BETWEEN_TRIES = 3

_complain = Complaint(logging.getLogger(__name__), "A file is yet to be deleted")


def delete_blobs(store: Store) -> None:
    """Do one batch."""
    failing: set[str] = set()
    try:
        # Replicated, or a failover could bring back an owner whose bytes are gone.
        for entry in store.replicated().run(_SCRIPT, _LEASES_BETWEEN_TRIES * store.lease_ms):
            blob, _, url = entry.decode().partition(" ")
            if url not in failing and _deleted(url, blob):
                store.call("ZREM", store.keys.unowned_blobs, entry)
            else:
                failing.add(url)
    except StepwellError as error:
        _complain(error.message)


def _deleted(url: str, blob: str) -> bool:
    try:
        delete_object(url, blob)
    except StepwellError as error:
        _complain(error.message)
        return False
    return True
