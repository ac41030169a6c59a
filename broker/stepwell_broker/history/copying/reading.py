"""Reading finished runs out of Redis, a slice at a time."""

from collections.abc import Sequence

from stepwell_broker.history.records import RunRecord
from stepwell_broker.redis.formats import OUTCOME_ENTRY
from stepwell_broker.redis.scripts import Script
from stepwell_broker.redis.slices import read_list, read_stream, scan_hash
from stepwell_broker.redis.store import Store

_READ_RUNS = Script("history/copying/read_runs")
_AT_ONCE = 1000


def read_runs(store: Store, run_ids: Sequence[str]) -> list[RunRecord]:
    """Return at least the first. One that is gone has no fields."""
    keys, found = store.keys, []
    for run_id, reply in zip(run_ids, store.run(_READ_RUNS, *run_ids), strict=False):
        flat, messages, entries, is_all = reply
        if flat is None:
            fields = scan_hash(store, keys.run(run_id))
        else:
            fields = dict(zip(map(bytes.decode, flat[::2]), flat[1::2], strict=True))
        if not is_all:
            messages += read_list(store, keys.transcript(run_id), len(messages))
            entries += read_stream(store, keys.events(run_id), entries[-1][0]) if entries else ()
            if not store.call("EXISTS", keys.run(run_id)):
                # It was deleted meanwhile, so this is only a part of it.
                fields = {}
        has_ended = entries and entries[-1][0] == OUTCOME_ENTRY.encode()
        outcome = entries.pop()[1][1] if has_ended else b""
        found.append(RunRecord(fields, messages, [one[1][1] for one in entries], outcome))
    return found


def descendants_of(store: Store, root_id: str, count: int) -> list[str]:
    """Return them with each child ahead of its parent."""
    key, starts = store.keys.tree(root_id), range(0, count, _AT_ONCE)
    slices = store.pipeline([("LRANGE", key, start, start + _AT_ONCE - 1) for start in starts])
    return [*dict.fromkeys(one.decode() for some in slices for one in some)][::-1]
