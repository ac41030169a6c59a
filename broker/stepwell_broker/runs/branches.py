"""Reading a workflow's history, and its calls that have no result yet."""

from collections.abc import Sequence
from typing import NamedTuple

from stepwell_broker.redis.scripts import Script
from stepwell_broker.redis.slices import read_list
from stepwell_broker.redis.store import Store
from stepwell_broker.runs.records import decode_run
from stepwell_shared import ids
from stepwell_shared.machine.facts import Branches
from stepwell_shared.machine.state import Run

_STATES_AT_ONCE = 200

_READ = Script("runs/read_branches")


class FlowNews(NamedTuple):
    """`entries` are JSON. `not_ending` are some of the open branches, if they were asked for."""

    branches: Branches
    not_ending: tuple[str, ...]
    entries: Sequence[bytes]


def read_flow_news(store: Store, run_id: str, start: int, most_named: int = 0) -> FlowNews:
    *counts, names, length, entries = store.run(_READ, run_id, start, most_named)
    entries += read_list(store, store.keys.transcript(run_id), start + len(entries), length)
    return FlowNews(Branches(*counts), tuple(name.decode() for name in names), entries)


def open_branches(store: Store, run_id: str, most: int | None = None) -> list[Run]:
    """Return them in the order of their calls. With `most`, some of the busy and of the parked."""
    key = store.keys.branches(run_id)
    ranges = [(0, -1)] if most is None else [(0, most // 2 - 1), (-(most // 2), -1)]
    found = store.pipeline([("ZRANGE", key, *ends) for ends in ranges])
    steps = sorted({name.decode() for names in found for name in names}, key=ids.place_of_call)
    states = []
    for start in range(0, len(steps), _STATES_AT_ONCE):
        fields = (f"state:{step}" for step in steps[start : start + _STATES_AT_ONCE])
        states += store.call("HMGET", store.keys.run(run_id), *fields)
    return [decode_run(state) for state in states if state]
