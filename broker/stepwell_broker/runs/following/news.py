"""What a run has gained since its reader last looked: messages and events, as of one instant."""

from typing import Any

from msgspec import Struct

from stepwell_broker.history.moved import read_moved
from stepwell_broker.redis.formats import check_format
from stepwell_broker.redis.slices import read_stream
from stepwell_broker.redis.store import Store
from stepwell_broker.runs import events
from stepwell_broker.runs.records import decode_message, decode_run, stored_transcript
from stepwell_shared.machine.state import Run
from stepwell_shared.records.messages import Message
from stepwell_shared.records.outcomes import Event, Outcome


class News(Struct, frozen=True):
    run: Run
    messages: list[Message]
    events: list[Event]
    outcome: Outcome[Any] | None


def read_news(store: Store, run_id: str, messages_seen: int, events_seen: int | None) -> News:
    """With `events_seen` None, no event is read. The lists only grow, so are read in parts."""
    if news := _read_from_redis(store, run_id, messages_seen, events_seen):
        return news
    record = read_moved(store, run_id, ["messages", "events", "outcome"])
    entries = [] if events_seen is None else record.entries()[events_seen:]
    messages = [*map(decode_message, record.messages[messages_seen:])]
    return News(decode_run(record.fields["state"]), messages, *events.parse(entries))


def _read_from_redis(
    store: Store, run_id: str, messages_seen: int, events_seen: int | None
) -> News | None:
    keys, store = store.keys, store.replicated()
    stream = keys.events(run_id)
    (format, state), message_count, entry_count = store.transaction(
        [
            ("HMGET", keys.run(run_id), "v", "state"),
            ("LLEN", keys.transcript(run_id)),
            ("XLEN", stream),
        ]
    )
    if state is None:
        return None
    check_format(format, f"run {run_id}")
    stored = stored_transcript(store, run_id, messages_seen, message_count)
    if len(stored) < message_count - messages_seen:
        return None
    entries: list[Any] = []
    if events_seen is not None:
        entries = read_stream(store, stream, b"0-%d" % events_seen, entry_count - events_seen)
        if len(entries) < entry_count - events_seen:
            return None
    return News(decode_run(state), [*map(decode_message, stored)], *events.parse(entries))
