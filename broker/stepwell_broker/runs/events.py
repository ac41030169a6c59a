"""A run's stream: its events in order, and last its outcome. Readers block, and don't poll."""

import time
from datetime import datetime
from typing import Any

import msgspec

from stepwell_broker.history.moved import read_moved
from stepwell_broker.history.records import Piece
from stepwell_broker.redis import Command
from stepwell_broker.redis.connections import Outage
from stepwell_broker.redis.formats import ENTRY_FIELD, OUTCOME_ENTRY, newer_format
from stepwell_broker.redis.outages import OUTAGES
from stepwell_broker.redis.store import Store
from stepwell_broker.runs.records import no_such_run
from stepwell_shared.errors import StepwellError
from stepwell_shared.records.outcomes import Event, Outcome, moment
from stepwell_shared.values import to_json

# Reading after this number skips every event, and waits for the outcome alone.
PAST_ALL_EVENTS = 2**64 - 1
# A reader comes up this often, to notice a dead connection or a deleted run.
LONGEST_BLOCK = 5.0
PAUSE_IN_AN_OUTAGE = 0.2

Entries = tuple[list[Event], Outcome[Any] | None]

_OUTCOME_ENTRY, _ENTRY_FIELD = OUTCOME_ENTRY.encode(), ENTRY_FIELD.encode()
_decode_outcome = msgspec.json.Decoder(Outcome[Any]).decode


def event_entry(type: str, data: dict[str, Any], now: int) -> str:
    return to_json((type, data, now))


def read_command(stream: str, after: int, wait: float, count: int = 1000) -> Command:
    block = ("BLOCK", max(1, round(min(wait, LONGEST_BLOCK) * 1000))) if wait > 0 else ()
    return ("XREAD", "COUNT", count, *block, "STREAMS", stream, f"0-{after}")


def parse(entries: list[Any]) -> Entries:
    events, outcome = [], None
    for entry_id, (format, stored, *_) in entries:
        if format != _ENTRY_FIELD:
            raise newer_format("this run")
        if entry_id == _OUTCOME_ENTRY:
            outcome = _decode_outcome(stored)
        else:
            type, data, at = msgspec.json.decode(stored)
            events.append(Event(int(entry_id[2:]), type, data, moment(at)))
    return events, outcome


def read(store: Store, run_id: str, after: int, wait: float) -> Entries:
    """Return what follows event `after`, waiting a while if nothing does. An outage is a wait."""
    try:
        return read_from_redis(store, run_id, after, wait)
    except StepwellError as error:
        if error.code != "NOT_FOUND":
            raise
    return read_from_history(store, run_id, after)


def read_from_redis(store: Store, run_id: str, after: int, wait: float) -> Entries:
    try:
        key = store.keys.run(run_id)
        # A run that has moved would be waited for in vain.
        if store.settings.history_url and not store.connections.send_blocking(("EXISTS", key)):
            return read_replicated(store, run_id, after)
        command = read_command(store.keys.events(run_id), after, wait)
        reply = store.connections.send_blocking(command)
        if reply and not store.waits_for_replicas:
            return parse(reply[0][1])
        if reply or not store.connections.send_blocking(("EXISTS", key)):
            return read_replicated(store, run_id, after)
    except OUTAGES as error:
        if not store.connections.is_passing(error):
            raise store.connections.explain(error) from None
        store.connections.close()
        time.sleep(max(0, min(wait, PAUSE_IN_AN_OUTAGE)))
    return [], None


def read_replicated(store: Store, run_id: str, after: int) -> Entries:
    """Return what follows event `after` if no failover can take it back, or else nothing.

    A new master would give the numbers of the events that it lacks to others.
    """
    try:
        reply, exists = store.replicated(retry_for=0).pipeline(look(store, run_id, after))
    except Outage:
        return [], None
    return found(run_id, reply, exists)


def look(store: Store, run_id: str, after: int, count: int = 1000) -> list[Command]:
    """Return two commands that don't wait, whose replies are for `found`."""
    keys = store.keys
    return [read_command(keys.events(run_id), after, 0, count), ("EXISTS", keys.run(run_id))]


def found(run_id: str, reply: Any, exists: int) -> Entries:
    if not reply and not exists:
        raise no_such_run(run_id)
    return parse(reply[0][1] if reply else [])


def read_from_history(store: Store, run_id: str, after: int) -> Entries:
    """Return what follows event `after` of a run that Redis lacks, or raise NOT_FOUND."""
    pieces: list[Piece] = ["outcome"] if after == PAST_ALL_EVENTS else ["outcome", "events"]
    return parse(read_moved(store, run_id, pieces).entries(after))


def read_end(store: Store, run_id: str) -> datetime | None:
    """Return when a run ended: its last event stands just before its outcome."""
    happened, outcome = parse(
        store.call("XREVRANGE", store.keys.events(run_id), "+", "-", "COUNT", 2)
    )
    if not happened and not store.call("EXISTS", store.keys.run(run_id)):
        happened, outcome = read_from_history(store, run_id, 0)
    return happened[-1].at if outcome and happened else None


def read_outcome(store: Store, run_id: str) -> Outcome[Any]:
    """Return the outcome of a run that has ended."""
    _, outcome = parse(store.call("XRANGE", store.keys.events(run_id), OUTCOME_ENTRY, "+"))
    if outcome is None:
        raise no_such_run(run_id)
    return outcome
