"""Reading finished runs out of Redis, a slice at a time."""

from collections.abc import Iterator, Sequence
from typing import Any

from stepwell_broker.history.records import RunRecord
from stepwell_broker.redis.formats import OUTCOME_ENTRY
from stepwell_broker.redis.scripts import Script
from stepwell_broker.redis.store import Store

_READ_RUNS = Script("history/copying/read_runs")
_AT_ONCE = 1000
_MESSAGES_AT_ONCE = 4


def read_runs(store: Store, run_ids: Sequence[str]) -> list[RunRecord]:
    """Return at least the first. One that is gone has no fields."""
    found = []
    for run_id, reply in zip(run_ids, store.run(_READ_RUNS, *run_ids), strict=False):
        flat, messages, entries, is_all = reply
        if not is_all:
            flat = _read_the_rest(store, run_id, flat, messages, entries)
        fields = dict(zip(map(bytes.decode, flat[::2]), flat[1::2], strict=True))
        has_ended = entries and entries[-1][0] == OUTCOME_ENTRY.encode()
        outcome = entries.pop()[1][1] if has_ended else b""
        found.append(RunRecord(fields, messages, [one[1][1] for one in entries], outcome))
    return found


def descendants_of(store: Store, root_id: str, count: int) -> list[str]:
    """Return them with each child ahead of its parent."""
    key, starts = store.keys.tree(root_id), range(0, count, _AT_ONCE)
    slices = store.pipeline([("LRANGE", key, start, start + _AT_ONCE - 1) for start in starts])
    return [*dict.fromkeys(one.decode() for some in slices for one in some)][::-1]


def scan_hash(store: Store, key: str) -> Iterator[bytes]:
    """Yield field, value, field, value..."""
    cursor = b""
    while cursor != b"0":
        cursor, page = store.call("HSCAN", key, cursor or 0, "COUNT", 200)
        yield from page


def _read_the_rest(
    store: Store, run_id: str, flat: list[bytes] | None, messages: list[bytes], entries: list[Any]
) -> list[bytes]:
    keys = store.keys
    flat = flat or [*scan_hash(store, keys.run(run_id))]
    at_once = 1
    while more := store.call(
        "LRANGE", keys.transcript(run_id), len(messages), len(messages) + at_once - 1
    ):
        messages += more
        # Sizes are known only once read, so more are asked for only after small ones.
        at_once = min(_MESSAGES_AT_ONCE * at_once, 64) if sum(map(len, more)) < 65_536 else 1
    while entries and (
        more := store.call(
            "XRANGE", keys.events(run_id), b"(" + entries[-1][0], "+", "COUNT", _AT_ONCE
        )
    ):
        entries += more
    # If it was deleted meanwhile, this is only a part of it.
    return flat if store.call("EXISTS", keys.run(run_id)) else []
