"""How much an end user may send in an hour. Storing a file costs no money, so no budget does it."""

from stepwell_broker.redis.store import Store

SECONDS = 3600


def use_allowance(
    store: Store, sender: str, size: int, most: int, tenant: str | None = None
) -> bool:
    """Count these bytes, unless they would pass `most`. Return whether they were counted."""
    key = store.keys.file_allowance(sender, tenant)
    expire = ("EXPIRE", key, SECONDS, "NX")
    sent, _ = store.transaction([("HINCRBY", key, "bytes", size), expire])
    if sent > most:
        store.transaction([("HINCRBY", key, "bytes", -size), expire])
    return bool(sent <= most)
