"""Reading a list of messages in slices, so that a long one holds up no other client."""

from stepwell_broker.redis.scripts import Script
from stepwell_broker.redis.store import Store

_READ_SLICE = Script("redis/read_slice")


def read_list(store: Store, key: str, start: int = 0, stop: int | None = None) -> list[bytes]:
    """Return the items from `start` to before `stop`, of a list that only grows at its end."""
    items: list[bytes] = []
    more = stop is None or start < stop
    while more:
        found, more = store.run(_READ_SLICE, key, start + len(items), stop or "")
        items += found
    return items
