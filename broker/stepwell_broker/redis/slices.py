"""Reading what may be long in slices, so that it holds up no other client."""

from collections.abc import Iterator
from typing import Any

from stepwell_broker.redis.scripts import Script
from stepwell_broker.redis.store import Store

_READ_SLICE = Script("redis/read_slice")
ENTRIES_AT_ONCE = 1000


def read_list(store: Store, key: str, start: int = 0, stop: int | None = None) -> list[bytes]:
    """Return the items from `start` to before `stop`, of a list that only grows at its end."""
    items: list[bytes] = []
    more = stop is None or start < stop
    while more:
        found, more = store.run(_READ_SLICE, key, start + len(items), stop or "")
        items += found
    return items


def read_stream(store: Store, key: str, after: bytes, count: int | None = None) -> list[Any]:
    """Return the entries past the one with id `after`: all, or at most `count`."""
    entries: list[Any] = []
    while count is None or len(entries) < count:
        most = ENTRIES_AT_ONCE if count is None else min(count - len(entries), ENTRIES_AT_ONCE)
        if not (more := store.call("XRANGE", key, b"(" + after, "+", "COUNT", most)):
            break
        entries += more
        after = more[-1][0]
    return entries


def scan_keys(store: Store, pattern: str) -> Iterator[str]:
    """As in every scan, something may come twice."""
    for page in _scan(store, ("SCAN",), pattern, 1000):
        yield from map(bytes.decode, page)


def scan_members(store: Store, key: str, pattern: str) -> list[str]:
    """Return those of a sorted set."""
    return [
        one.decode() for page in _scan(store, ("ZSCAN", key), pattern, 1000) for one in page[::2]
    ]


def scan_hash(store: Store, key: str, pattern: str = "*") -> dict[str, bytes]:
    return {
        field.decode(): value
        for page in _scan(store, ("HSCAN", key), pattern, 200)
        for field, value in zip(page[::2], page[1::2], strict=True)
    }


def _scan(store: Store, start: tuple[str, ...], pattern: str, count: int) -> Iterator[list[bytes]]:
    cursor = b""
    while cursor != b"0":
        cursor, page = store.call(*start, cursor or 0, "MATCH", pattern, "COUNT", count)
        yield page
